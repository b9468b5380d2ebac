import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rlrun.cli import study as command
from rlrun.errors import UsageError
from rlrun.sweep import study

STUDY = {
    "methods": {"PPO": {"algo": "ppo"}, "A <2> & ${C}": {"algo": "a2c"}},
    "envs": {"CartPole": {"env.id": "CartPole-v1", "total_steps": 500}},
    "seeds": 2,
}


@pytest.fixture
def run(bench, capsys, monkeypatch):
    """Runs a study of stand-ins, which leave too little for a report."""
    monkeypatch.setattr(study, "_report", lambda sweep, cases: sweep.folder / "report")

    def run(*arguments, code=0, **changes):
        Path("study.yaml").write_text(yaml.safe_dump(STUDY | changes, sort_keys=False))
        capsys.readouterr()
        assert command.main(["study.yaml", "--out=s", "--json", *arguments]) == code
        return json.loads(capsys.readouterr().out)

    return run


def runs_in(folder):
    return sorted(str(file.parent.relative_to(folder)) for file in folder.rglob("run.json"))


def test_only_what_is_missing_or_stale_runs_and_nothing_is_lost(bench, run):
    assert len(run("--dry-run")["planned"]) == 4
    assert not bench.folder.exists()
    assert run()["ran"] == 4
    assert run("logger=none", seeds=3)["ran"] == 2
    assert run(seeds=2)["ran"] == 0
    methods = STUDY["methods"] | {"PPO": {"algo": "ppo", "algo.epochs": 3}}
    assert [job["reason"] for job in run("--dry-run", methods=methods)["planned"]] == ["stale"] * 2
    assert run(methods=methods)["ran"] == 2
    assert runs_in(bench.folder / ".replaced") == ["1/runs/PPO/CartPole/0", "1/runs/PPO/CartPole/1"]
    assert len(runs_in(bench.folder / "runs")) == len(bench.jobs()) == 6
    assert len({start["settings"]["logger.group"] for start in bench.notes()}) == 1


def test_an_edit_of_code_reruns_the_runs_that_use_it_and_a_comment_none(bench, run):
    Path("maze.py").write_text("import walls\nclass Maze: ...\n")
    Path("walls.py").write_text("HEIGHT = 1\n")
    settings = {"envs": STUDY["envs"] | {"Maze": {"env.id": "./maze.py:Maze"}}, "seeds": 1}
    assert run(**settings)["ran"] == 4
    Path("walls.py").write_text("HEIGHT = 1  # metres\n")
    assert run(**settings)["ran"] == 0
    Path("walls.py").write_text("HEIGHT = 2\n")
    assert run(**settings)["ran"] == 2
    assert [start["settings"]["logger.labels.env"] for start in bench.notes()[4:]] == ["Maze"] * 2


def test_each_method_has_the_same_budget_and_final_runs_have_its_winner(bench, run):
    """The stand-in's return peaks at a rate of 1e-3."""
    pytest.importorskip("optuna")
    tune = {"runs": 6, "space": {"optim.lr": [1e-5, 1e-2]}}
    assert run(tune=tune)["ran"] == 16
    settings = [start["settings"] for start in bench.notes()]
    trials = [one for one in settings if one["logger.labels.phase"] == "tuning"]
    assert [one["logger.labels.method"] for one in trials].count("PPO") == 6
    finals = [one for one in settings if one not in trials]
    assert {one["optim.lr"] for one in finals} == {"0.01"}
    assert not {one["seed"] for one in finals} & {one["seed"] for one in trials}
    assert run(tune=tune, seeds=3)["ran"] == 2
    assert run(tune=tune | {"runs": 7}, seeds=3)["ran"] == 2


@pytest.mark.slow
def test_a_launcher_carries_the_trials_and_the_final_runs(bench, run):
    pytest.importorskip("submitit")
    assert run("hydra/launcher=submitit_local", methods={"PPO": {}}, seeds=1, tune={"runs": 2})["ran"] == 3
    assert bench.statuses() == ["finished"] * 3
    assert not any(start["forked"] for start in bench.notes())


def test_a_crashed_trial_does_not_count_towards_the_reported_budget(bench, run, monkeypatch):
    pytest.importorskip("optuna")
    spent = []
    monkeypatch.setattr(study, "_report", lambda sweep, cases: spent.append(cases[0].tuner.spent))
    run(methods={"PPO": {}}, seeds=1, tune={"runs": 6, "space": {"env.kwargs.do": ["raise", "finish"]}})
    crashed = bench.statuses().count("failed")
    assert crashed and spent == [6 - crashed]


def test_a_failed_job_runs_again_and_the_others_stay(bench, run):
    methods = {"good": {}, "bad": {"env.kwargs.do": "raise"}}
    assert run(methods=methods, code=1)["ran"] == 4
    assert run(methods=methods)["ran"] == 2
    assert not (bench.folder / ".replaced").exists()


def test_after_ctrl_c_a_job_resumes_and_no_secret_is_stored(bench, run):
    settings = {"methods": {"PPO": {"env.kwargs": {"do": "wait", "api_key": "hunter2-hunter2"}}}, "seeds": 1}
    Path("study.yaml").write_text(yaml.safe_dump(STUDY | settings))
    arguments = [sys.executable, "-c", "from rlrun.cli.main import run; run()", "study", "study.yaml", "--out=s"]
    with subprocess.Popen(arguments, start_new_session=True) as process:
        bench.wait_until(lambda: bench.notes() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)
    assert (process.returncode, bench.statuses()) == (130, ["interrupted"])
    assert bench.resume() == 0
    assert [start["resumed"] for start in bench.notes()] == [False, True]
    files = [file for file in bench.folder.rglob("*") if file.is_file() and file.name != "run.json"]  # the stand-in's
    assert [file for file in files if "hunter2" in file.read_text()] == []


def test_a_strangers_study_resumes_only_once_it_is_trusted(bench, run, monkeypatch):
    run(seeds=1)
    (bench.folder / ".configs.json").unlink()
    monkeypatch.delenv("RLRUN_TRUST", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(bench.root / "other"))
    with pytest.raises(UsageError, match="rlrun trust"):
        bench.resume()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 3}, "unknown key, seed. Did you mean seeds"),
        ({"seeds": [1, 1]}, "seeds must be"),
        ({"seeds": True}, "seeds must be"),
        ({"methods": []}, "methods must map"),
        ({"methods": {"A": "ppo"}}, r"methods\.A must be a mapping"),
        ({"methods": {"A": {}, "B": {"algo.gama": 0.9}}}, r"methods\.B on envs\.CartPole: .*algo\.gama"),
        ({"methods": {"A": {"seed": 1}}}, r"methods\.A sets seed"),
        ({"methods": {"A": {"total_steps": 9}}}, "both set total_steps"),
        ({"methods": {"A": {"sweep.devices": 1}}}, "whole study"),
        ({"methods": {"a b": {}, "A-b": {}}}, "share a folder"),
        ({"envs": {"E": {"env.id": "Nope-v0"}}}, r"envs\.E: .*Nope"),
        ({"tune": False}, "tune must be a mapping"),
        ({"tune": {"run": 4}}, "tune has an unknown key, run"),
        ({"tune": {"runs": "many"}}, r"tune\.runs"),
        ({"tune": {"space": {"optim.lr": 0.1}}}, r"tune\.space\.optim\.lr"),
    ],
)
def test_a_bad_file_is_refused_with_the_key_before_any_job_starts(bench, run, changes, message):
    with pytest.raises(UsageError, match=message):
        run(**changes)
    assert not bench.folder.exists()


@pytest.mark.slow
def test_a_real_study_ends_in_its_report(real, capsys):
    Path("study.yaml").write_text(yaml.safe_dump(STUDY | {"tune": {"runs": 2}, "settings": {"logger": "none"}}))
    assert command.main(["study.yaml", "--out=s", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["ran"] == 8
    assert "A &lt;2&gt; &amp; " in Path(result["report"]).read_text()


@pytest.mark.slow
def test_a_real_run_goes_on_with_the_secret_that_it_did_not_store(real, monkeypatch):
    monkeypatch.setattr(study, "_report", lambda sweep, cases: sweep.folder / "report")
    method = {"trainer.env_set": {"OPENAI_KEY": "zq7Planted41x"}, "trainer.max_time": 1e-6, "logger": "none"}
    envs = {"CartPole": {"total_steps": 10**7}}
    Path("study.yaml").write_text(yaml.safe_dump({"methods": {"PPO": method}, "envs": envs, "seeds": 1}))
    for _ in range(2):
        assert command.main(["study.yaml", "--out=s"]) == 0
    assert len(real.run_json("runs/PPO/CartPole/0")["resumes"]) == 1
    assert not any(b"zq7Planted41x" in path.read_bytes() for path in real.folder.rglob("*") if path.is_file())
