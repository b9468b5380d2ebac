"""The kinds of run that format 2 added, as its release wrote them. stored/make_format2_project.py says how."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from tests import toys

STORED = Path(__file__).parent / "stored" / "format2_project"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS = [name for name in EXPECTED if "/" not in name]
FINISHED = [name for name in RUNS if name != "interrupted"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A moved copy of the project, whose runs are trusted."""
    moved = shutil.copytree(STORED, tmp_path / "moved")
    monkeypatch.chdir(moved)
    monkeypatch.setenv("RLRUN_TRUST", "1")
    return moved


@pytest.fixture
def answer(cli):
    def call(*arguments):
        done = cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        assert "has changed" not in done.stderr
        return json.loads(done.stdout)

    return call


def record(name):
    return json.loads(Path(name, "run.json").read_text())


def pointers(name):
    """A run follows the files that its keys name, but not a model's folder, a command's words or a Python object."""
    return {
        "external": ["env.command=[python3,program.py]"],
        "text": ["model.id=./tiny_gpt2"],
        "from_python": [f"env.id={__name__}:short_cartpole"],
    }.get(name, [])


def short_cartpole():
    return gym.make("CartPole-v1", max_episode_steps=30)


def assert_ends_as_released(name):
    expected, weights = EXPECTED[name]["resumed"], toys.weights(Path(name))
    assert (record(name)["status"], record(name)["steps"]) == ("finished", expected["steps"])
    assert record(name)["eval"]["mean_return"] == pytest.approx(expected["mean_return"], rel=1e-3)
    sizes = {key: weights[key].double().abs().sum().item() for key in expected["sizes"]}
    assert sizes == pytest.approx(expected["sizes"], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", FINISHED)
def test_it_evaluates_to_its_recorded_figure_and_resumes_to_that_of_the_released_code(answer, name):
    final = record(name)["eval"]["mean_return"]
    assert answer("eval", name, *pointers(name))["mean_return"] == pytest.approx(final, rel=1e-4)
    answer("resume", name, *pointers(name), "total_steps=256")
    assert_ends_as_released(name)


@pytest.mark.parametrize("name", [name for name in RUNS if "obs" in EXPECTED[name]])
def test_its_policy_acts_as_it_did(name):
    action = rlrun.load_policy(name).act(EXPECTED[name]["obs"], deterministic=True)
    expected = EXPECTED[name]["action"]
    for agent in expected if isinstance(expected, dict) else [None]:
        ours, theirs = (action[agent], expected[agent]) if agent else (action, expected)
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_its_interrupted_run_and_grid_are_finished_and_form_one_group(answer):
    answer("resume", "interrupted")
    answer("resume", "grid")
    for name in ("interrupted", "grid/1", "grid/2"):
        assert_ends_as_released(name)
    assert [group["seeds"] for group in answer("compare", "grid")["groups"]] == [[0, 1, 2]]


def test_all_of_it_is_compared(project, answer):
    compared = {Path(run).resolve() for group in answer("compare", project)["groups"] for run in group["runs"]}
    assert compared == {project / name for name in (*FINISHED, "grid/0", "search/0", "search/1")}
