import json
import os
import random
import resource
import signal
import time

import pytest
import torch

import rlrun
from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import read_metrics
from rlrun.training.module import RLModule
from tests import toys
from tests.conftest import QUIET

STEPWISE = ["env.num_envs=2", "algo.rollout_steps=24", "algo.minibatch_size=16", "algo.epochs=2", "total_steps=480"]
ENVS = {
    "cartpole": ["env=cartpole", *STEPWISE],
    "hopper": ["env=hopper", "model.normalize_obs=true", "algo.normalize_returns=true", *STEPWISE],
    "lunarlander": ["env=lunarlander", *STEPWISE, "total_steps=900"],
    "tsp": ["model=graph_attn", "env.num_nodes=6", "env.num_envs=4", "env.num_starts=3", "total_steps=720"],
}
LONG = [*QUIET, "algo=a2c", "total_steps=300000", "trainer.checkpoint_seconds=0.05"]


@pytest.fixture
def interrupted(train, monkeypatch):
    """interrupted(n, *overrides) is a run that got a SIGTERM in its iteration n."""

    def call(iteration, *overrides):
        iterate = RLModule.iterate

        def signalling(self):
            if self.iterations + 1 == iteration:
                os.kill(os.getpid(), signal.SIGTERM)
            iterate(self)

        with monkeypatch.context() as patch:
            patch.setattr(RLModule, "iterate", signalling)
            patch.setattr("rlrun.training.module.STEP_SECONDS", 0)
            run = train(*overrides)
        assert (run.status, run.exit_code) == ("interrupted", 143)
        return run

    return call


def rows(folder):
    return [{k: v for k, v in row.items() if "speed/" not in k} for row in read_metrics(folder / "metrics.jsonl")]


def record(folder):
    return json.loads((folder / "run.json").read_text())


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
        time.sleep(0.01)


def pairings():
    for e, env in enumerate(ENVS):
        for a, algo in enumerate(["reinforce", "a2c", "ppo"]):
            for o, optim in enumerate(["adamw", "lion", "hybrid"]):
                yield pytest.param(env, algo, optim, marks=[pytest.mark.slow] if (e + a + o) % 3 else [])


@pytest.mark.parametrize(("env", "algo", "optim"), list(pairings()))
def test_stopped_and_resumed_equals_uninterrupted(train, interrupted, cli, env, algo, optim):
    overrides = [
        *ENVS[env],
        f"algo={algo}",
        f"optim={optim}",
        "eval.every=300",
        "eval.episodes=1",
        "eval.final_episodes=1",
    ]
    whole, halves = train(*overrides), interrupted(2, *overrides)
    assert cli("resume", halves.dir).returncode == 0
    assert toys.same_weights(whole, halves)
    assert rows(whole.dir) == rows(halves.dir)
    assert [record(halves.dir)[key] for key in ("eval", "best")] == [whole.record["eval"], whole.record["best"]]


def test_an_optimizer_built_from_two_resumes_exactly(train, interrupted, cli):
    overrides = [*STEPWISE, *toys.optim("Pair"), *toys.model("Net")]
    whole, halves = train(*overrides), interrupted(5, *overrides)
    cli("resume", halves.dir)
    assert toys.same_weights(whole, halves)


def test_five_iterations_and_five_more_equal_ten(train, cli):
    ten, five = (train(*STEPWISE, "optim.schedule=constant", f"total_steps={steps}") for steps in (480, 240))
    assert "already finished" in cli("resume", five.dir).stdout
    assert "schedule is recomputed" in cli("resume", five.dir, "total_steps=480").stdout
    assert toys.same_weights(ten, five)


def test_a_timed_out_run_is_evaluated_and_resumes_exactly(train, cli):
    overrides = [*STEPWISE, "total_steps=4800", "eval.episodes=1"]
    whole, late = train(*overrides), train(*overrides, "trainer.max_time=1e-6")
    assert (late.status, late.exit_code) == ("timed_out", 0) and late.record["eval"]["episodes"] == 2
    cli("resume", late.dir, "trainer.max_time=null")
    assert toys.same_weights(whole, late) and rows(whole.dir) == rows(late.dir)


def test_an_env_that_cannot_be_restored_continues_and_says_so(interrupted, cli):
    result = cli("resume", interrupted(2, *toys.env("Unseeded"), *STEPWISE).dir)
    assert result.returncode == 0 and "2 of its copies continue from fresh episodes" in result.stdout


def test_a_changed_setting_is_applied_and_recorded_or_refused(interrupted, cli):
    run = interrupted(5, *STEPWISE, "optim.schedule=constant")
    for change, words in {
        "seed=4": "from 0 to 4",
        "model.hidden_sizes=[8]": "from [64, 64] to [8]",
        "algo=a2c": "algo=ppo, which cannot become algo=a2c",
        "total_steps=100": "from 480 to 100",
        "optim.lrr=1": "Did you mean optim.lr",
    }.items():
        refused = cli("resume", run.dir, change)
        assert refused.returncode == 2 and words in refused.stderr
    assert cli("resume", run.dir, "optim.lr=0.01", "seed=0").returncode == 0
    assert list(record(run.dir)["resumes"][0]["changes"]) == ["optim.lr"]
    assert rows(run.dir)[-1]["train/lr"] == pytest.approx(0.01)
    assert RunFolder.open(run.dir).read_config()["optim"]["lr"] == 0.01


@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: data[:9000] + b"\xff" * 8 + data[9008:]])
def test_a_damaged_checkpoint_is_named_and_the_previous_one_used(train, interrupted, cli, damage):
    overrides = [*STEPWISE, "trainer.checkpoint_seconds=0"]
    whole, halves = train(*overrides), interrupted(5, *overrides)
    last = halves.dir / "checkpoints/last.ckpt"
    last.write_bytes(damage(last.read_bytes()))
    assert "last.ckpt is damaged" in cli("resume", halves.dir).stdout
    assert toys.same_weights(whole, halves) and rows(whole.dir) == rows(halves.dir)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint was unpickled",)


def test_a_checkpoint_is_never_unpickled(train):
    run = train("total_steps=1")
    torch.save({"format": 1, "state_dict": Trap()}, run.dir / "checkpoints/last.ckpt")
    with pytest.raises(rlrun.UsageError, match="damaged"):
        rlrun.load_policy(run.dir)


def test_a_newer_format_is_refused(train, cli):
    run = train("total_steps=1")
    RunFolder.open(run.dir).update(format=99)
    for command in ("resume", "eval", "explain"):
        result = cli(command, run.dir)
        assert result.returncode == 2 and "newer rlrun" in result.stderr


def test_a_full_disk_loses_only_the_time_since_the_last_checkpoint(train, interrupted, cli):
    whole, halves = train(*STEPWISE), interrupted(5, *STEPWISE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        result = cli("resume", halves.dir)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.returncode == 1 and "cannot write" in result.stderr and "Traceback" not in result.stderr
    assert cli("resume", halves.dir).returncode == 0
    assert toys.same_weights(whole, halves) and rows(whole.dir) == rows(halves.dir)


@pytest.mark.slow
def test_a_run_survives_an_early_kill_a_ctrl_c_and_a_late_kill(train, spawn, cli, tmp_path):
    folder = tmp_path / "run"
    process = spawn(*LONG, f"hydra.run.dir={folder}")
    wait_for((folder / "run.json").exists, process)
    process.kill()
    process.wait()
    for number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        reached = record(folder)["steps"]
        process = spawn("resume", folder)
        wait_for(lambda: record(folder)["steps"] > reached, process)  # noqa: B023
        process.send_signal(signal.SIGSTOP)
        assert "in use" in cli("resume", folder).stderr
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == code
    assert cli("resume", folder).returncode == 0
    whole = train(*LONG)
    assert toys.same_weights(whole, folder) and rows(whole.dir) == rows(folder)


def test_a_second_ctrl_c_leaves_at_once(spawn, tmp_path):
    log = tmp_path / "resets"
    stuck = toys.env("Faulty", fault="hangs", at=21, log=log)
    process = spawn(*QUIET, *stuck, "env.num_envs=1", "guards.enabled=false", "hydra.run.dir=run")
    wait_for(lambda: log.exists() and len(log.read_text().split()) == 3, process)
    for _ in range(2):
        process.send_signal(signal.SIGINT)
        time.sleep(0.5)
    assert (process.wait(60), record(tmp_path / "run")["status"]) == (130, "interrupted")


@pytest.mark.slow
def test_twenty_kills_at_random_moments_each_resume_to_the_same_weights(train, spawn, cli, tmp_path):
    overrides = [*QUIET, "total_steps=60000", "trainer.checkpoint_seconds=0.02", "eval.episodes=2"]
    whole, moments = train(*overrides), random.Random(0)
    for attempt in range(20):
        folder, step = tmp_path / f"killed{attempt}", moments.randrange(-5_000, 50_000)
        process = spawn(*overrides, f"hydra.run.dir={folder}")
        wait_for(lambda: (folder / "run.json").exists() and record(folder)["steps"] > step, process)  # noqa: B023
        time.sleep(moments.uniform(0, 0.05))
        process.kill()
        process.wait()
        assert cli("resume", folder).returncode == 0
        assert toys.same_weights(whole, folder) and rows(whole.dir) == rows(folder)
