"""Runs and sweeps of every kind of env, as the first release wrote them. stored/make_format1_project.py says how."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import rlrun
from tests import toys

STORED = Path(__file__).parent / "stored" / "format1_project"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS = [name for name in EXPECTED if "/" not in name]
FINISHED = [name for name in RUNS if name not in ("interrupted", "fault")]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A moved copy of the project, used from another working directory. Its runs are trusted."""
    monkeypatch.setenv("RLRUN_TRUST", "1")
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED, tmp_path / "moved")


@pytest.fixture
def answer(cli):
    def call(*arguments):
        done = cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        assert "has changed" not in done.stderr and "fresh episode" not in done.stderr
        return json.loads(done.stdout)

    return call


def record(run):
    return json.loads((run / "run.json").read_text())


def pointers(project, name):
    """A run of this format follows the files that its keys name, but not those among the words of a command."""
    return [f"env.command=[python3,'{project}/program.py']"] if name == "external" else []


def assert_ends_as_released(run, name):
    expected, weights = EXPECTED[name]["resumed"], toys.weights(run)
    assert (record(run)["status"], record(run)["steps"]) == ("finished", expected["steps"])
    assert record(run)["eval"]["mean_return"] == pytest.approx(expected["mean_return"], rel=1e-3)
    sizes = {key: weights[key].double().abs().sum().item() for key in expected["sizes"]}
    assert sizes == pytest.approx(expected["sizes"], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", FINISHED)
def test_it_evaluates_to_its_recorded_figure(project, answer, name):
    command = ["eval", project / name, *pointers(project, name)]
    final = record(project / name)["eval"]["mean_return"]
    assert answer(*command)["mean_return"] == pytest.approx(final, rel=1e-4)
    assert answer(*command, "--checkpoint", "best")["steps"] == record(project / name)["best"]["step"]
    assert answer("explain", project / name)["status"] == "finished"


@pytest.mark.parametrize("name", RUNS)
def test_its_policy_acts_as_it_did(project, name):
    seed = yaml.safe_load((project / name / "config.yaml").read_text())["seed"]  # a mixed strategy drew with it
    action = rlrun.load_policy(project / name, overrides=[f"seed={seed}"]).act(EXPECTED[name]["obs"])
    expected = EXPECTED[name]["action"]
    for agent in expected if isinstance(expected, dict) else [None]:
        ours, theirs = (action[agent], expected[agent]) if agent else (action, expected)
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("name", [*FINISHED, "interrupted"])
def test_it_resumes_to_the_result_of_the_released_code(project, answer, name):
    answer("resume", project / name, *pointers(project, name), *(["total_steps=256"] if name in FINISHED else []))
    assert_ends_as_released(project / name, name)


@pytest.mark.parametrize("command", ["python3,mine.py", "python3,program.py,--hard", "python,program.py"])
def test_another_command_does_not_pass_for_a_moved_one(project, cli, monkeypatch, command):
    monkeypatch.chdir(project)
    done = cli("resume", "external", "total_steps=256", f"env.command=[{command}]")
    assert done.returncode == 2 and "env.command cannot change" in done.stderr


def test_its_fault_is_reproduced_and_the_mended_run_goes_on(project, answer, cli):
    explained = answer("explain", project / "fault")
    assert explained["reproduced"] and explained["fault"]["field"] == "obs[1]"
    source = project / "mine.py"
    source.write_text(source.read_text().replace("else np.nan", "else 0"))
    assert cli("resume", project / "fault", f"env.id={source}:Drain").returncode == 0
    assert (record(project / "fault")["status"], record(project / "fault")["steps"]) == ("finished", 128)


def test_all_of_it_is_compared(project, answer):
    result = answer("compare", project)
    values = {Path(run): v for group in result["groups"] for run, v in zip(group["runs"], group["values"], strict=True)}
    finished = [project / name for name in (*FINISHED, "grid/0", "search/0", "search/1")]
    scores = {run: record(run)["eval"] for run in finished}
    assert values == {run: score.get("validation_return", score["mean_return"]) for run, score in scores.items()}
    excluded = {Path(item["run"]) for item in result["excluded"]}
    assert excluded == {project / name for name in ("interrupted", "fault", "grid/1", "grid/2")}


def test_its_grid_is_finished_and_forms_one_group_with_the_new_jobs(project, answer, monkeypatch):
    monkeypatch.chdir(project)
    jobs = json.loads(Path("grid/sweep.json").read_text())["jobs"]
    assert [job["status"] for job in jobs] == ["finished", "interrupted", "queued"]
    answer("resume", "grid")
    for name in ("grid/1", "grid/2"):
        assert_ends_as_released(project / name, name)
    assert [group["seeds"] for group in answer("compare", "grid")["groups"]] == [[0, 1, 2]]


@pytest.mark.slow
def test_its_search_takes_another_trial(project, answer):
    pytest.importorskip("optuna")
    before = json.loads((project / "search/sweep.json").read_text())["jobs"]
    jobs = answer("resume", project / "search", "hydra.sweeper.n_trials=3")["jobs"]
    assert [job["status"] for job in jobs] == ["finished"] * 3
    assert [job["mean_return"] for job in jobs[:2]] == [job["mean_return"] for job in before]
    assert len({str(job["overrides"]) for job in jobs}) == 3
