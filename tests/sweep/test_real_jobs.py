"""Sweeps of real runs, with the real wandb client offline."""

import json
import os
import signal
from pathlib import Path

import pytest

import rlrun
from tests.runs.wandb_mock import read_offline

TINY = (
    "total_steps=256",
    "env.num_envs=2",
    "algo.rollout_steps=64",
    "eval.episodes=0",
    "eval.final_episodes=2",
)
FAULTY = f"env.id={Path(__file__).with_name('faulty_env.py')}:Faulty"


def same_weights(*run_dirs):
    import torch

    first, second = (torch.load(Path(d, "checkpoints/last.ckpt"), weights_only=True)["state_dict"] for d in run_dirs)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.slow
def test_two_jobs_fail_and_the_other_finishes_as_it_would_alone(real, capsys):
    assert real.run(FAULTY, "env.kwargs.fault=reward,kill,none", *TINY) == 1
    assert [real.run_json(job)["status"] for job in range(3)] == real.statuses() == ["failed", "failed", "finished"]
    output = capsys.readouterr().out
    assert "job 0 (env.kwargs.fault=reward) failed: " + real.run_json(0)["fault"]["message"] in output
    assert "job 1 (env.kwargs.fault=kill) failed: Its process was killed by SIGKILL" in output
    assert output.count("wandb sync s/wandb") == 1

    runs = read_offline(real.folder)
    assert {run.info["display_name"]: run.exit_code != 0 for run in runs} == {
        "env.kwargs.fault=reward": True,
        "env.kwargs.fault=kill": True,
        "env.kwargs.fault=none": False,
    }
    assert all(run.exit_code is not None for run in runs)
    assert len({run.info["run_group"] for run in runs}) == 1

    alone = rlrun.train([FAULTY, *TINY, "trainer.threads=1", "logger=none"])
    assert same_weights(alone.dir, real.folder / "2")


def test_a_sweep_outlasts_the_wandb_client_of_a_killed_job(bench):
    assert bench.run("env.kwargs.do=kill_tracked") == 1
    (run,) = read_offline(bench.folder)
    assert run.exit_code == 1


def test_a_sweep_asks_to_upload_only_what_wandb_lacks(bench, capsys):
    run = bench.folder / "wandb/offline-run-1-a"
    run.mkdir(parents=True)
    (run / "run-a.wandb").touch()
    assert bench.run() == 0 and "wandb sync s/wandb" in capsys.readouterr().out
    (run / "run-a.wandb.synced").touch()
    assert bench.resume() == 0 and "wandb sync" not in capsys.readouterr().out


def test_a_sweep_says_once_that_wandb_lacks_some_runs(bench, capsys):
    assert bench.run("env.kwargs.do=unsent", "seed=0,1") == 0
    assert capsys.readouterr().out.count("wandb did not get all of the run") == 1


@pytest.mark.slow
def test_two_seeds_with_two_ranks_each_are_two_jobs_and_two_wandb_runs(real):
    assert real.run("seed=0,1", "trainer.devices=2", *TINY) == 0
    assert sorted(path.parent.name for path in real.root.rglob("run.json")) == ["0", "1"]
    assert sorted(run.info["display_name"] for run in read_offline(real.folder)) == ["seed=0", "seed=1"]


@pytest.mark.slow
def test_failing_jobs_with_async_envs_leave_no_worker_behind(real):
    faults = "env.kwargs.fault=kill,kill_job"
    assert real.run(FAULTY, faults, "env.vectorization=async", *TINY, "logger=none") == 1
    assert ["SIGKILL. The system" in job["cause"] for job in real.jobs()] == [False, True]
    real.wait_until(lambda: not real.survivors(), 20)


@pytest.mark.slow
def test_ctrl_c_and_resume_give_the_weights_of_an_unbroken_run(real):
    settings = (
        "total_steps=16000",
        "env.vectorization=async",
        "env.num_envs=2",
        "eval.episodes=0",
        "logger=none",
    )
    sweep = real.spawn("seed=0,1", "sweep.devices=1", *settings)
    metrics = real.folder / "0/metrics.jsonl"
    real.wait_until(lambda: metrics.exists() and metrics.stat().st_size)
    os.killpg(sweep.pid, signal.SIGINT)
    assert (sweep.wait(), real.statuses()) == (130, ["interrupted", "queued"])
    assert (real.folder / "0/checkpoints/last.ckpt").exists()
    assert not real.survivors()
    assert real.resume() == 0
    assert same_weights(rlrun.train([*settings, "trainer.threads=1"]).dir, real.folder / "0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "overrides"),
    [
        ("submitit", ["hydra/launcher=submitit_local", "seed=0,1"]),
        ("optuna", ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "optim.lr=interval(1e-4,1e-3)"]),
    ],
)
def test_real_runs_through_an_extra(real, module, overrides):
    pytest.importorskip(module)
    assert real.run(*overrides, *TINY, "logger=none") == 0
    returns = [json.loads(path.read_text())["eval"]["mean_return"] for path in sorted(real.folder.glob("*/run.json"))]
    assert [job["mean_return"] for job in real.jobs()] == returns
    assert len(returns) == 2


def test_a_resumed_sweep_gives_its_runs_the_secrets_of_its_files_in_a_folder_of_any_name(real, monkeypatch):
    real.folder = real.root / r"${x} \${y}" / "s"
    real.folder.parent.mkdir()
    monkeypatch.chdir(real.folder.parent)
    secret = "zq7Planted41x"
    Path("mine.yaml").write_text(f"hydra: {{job: {{env_set: {{OPENAI_KEY: {secret}}}}}}}")
    assert real.run("--config", "mine.yaml", *TINY, "logger=none", "trainer.backend=torch") == 0
    assert real.resume("total_steps=384") == 0
    assert real.run_json(0)["steps"] == 384
    assert not any(secret.encode() in path.read_bytes() for path in real.folder.rglob("*") if path.is_file())
