"""Whole runs on compiled envs: the one-call rollout, faults, resume, and when a preset gives way."""

import json
import os
import signal
import time

import gymnasium as gym
import lightning
import numpy as np
import pytest
import torch
import yaml
from gymnasium.envs.classic_control import CartPoleEnv

import rlrun
from rlrun.collect.step_collector import StepCollector
from rlrun.config.compose import compose
from rlrun.training.tasks import compiled, evaluator
from tests.conftest import ROOT
from tests.kernels.test_runs import weights

WALKERS = ROOT / "tests" / "envs" / "compiled" / "walkers.py"
WALKER = [f"env.id={WALKERS}:Walker", "env.vectorization=compiled"]
FAR = [f"env.id={WALKERS}:Far", "env.vectorization=compiled"]
SMALL = ["env.num_envs=3", "algo.rollout_steps=100", "algo.epochs=1", "optim.schedule=constant", "total_steps=600"]


@pytest.fixture
def stepwise_rollouts(monkeypatch):
    """The sizes of the rollouts that were collected one step at a time."""
    sizes, usual = [], StepCollector._rollout

    def noted(self, name, builder, lengths):
        sizes.append(sum(lengths))
        return usual(self, name, builder, lengths)

    monkeypatch.setattr(StepCollector, "_rollout", noted)
    return sizes


def rows(run):
    lines = (run.dir / "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if "speed" not in key} for line in lines]


class Curriculum(lightning.Callback):
    def on_train_batch_end(self, trainer, pl_module, *_):
        pl_module.envs.set_attr("gain", [0.5, 0.7, pl_module.iterations])


@pytest.mark.parametrize(
    "env",
    [
        ["env=pendulum", "model.normalize_obs=true"],
        [*WALKER, "trainer.callbacks=[tests.envs.compiled.test_runs:Curriculum]"],
        FAR,
    ],
    ids=["box", "discrete", "past float32"],
)
def test_one_call_gives_what_single_steps_give_and_resumes_exactly(train, cli, monkeypatch, stepwise_rollouts, env):
    at_once, resumed = train(*env, *SMALL, "total_steps=900"), train(*env, *SMALL, "total_steps=300")
    assert cli("resume", resumed.dir, "total_steps=900").returncode == 0
    assert 300 not in stepwise_rollouts
    monkeypatch.setattr("rlrun.kernels.envs.collector.can_play_at_once", lambda _: False)
    stepwise = train(*env, *SMALL, "total_steps=900")
    assert stepwise_rollouts.count(300) == 3
    assert torch.equal(weights(at_once), weights(stepwise))
    assert torch.equal(weights(at_once), weights(resumed))
    assert rows(at_once) == rows(stepwise)


def test_a_preset_learns_as_on_gymnasiums_env_and_is_evaluated_on_that(train, monkeypatch):
    own, theirs = train("env=cartpole", *SMALL), train("env=cartpole", "env.vectorization=sync", *SMALL)
    torch.testing.assert_close(weights(own), weights(theirs), rtol=1e-4, atol=1e-5)
    assert [run.record["vectorization"] for run in (own, theirs)] == ["compiled", "sync"]
    assert yaml.safe_load((own.dir / "config.yaml").read_text())["env"]["vectorization"] == "compiled"
    built, usual = [], gym.make
    monkeypatch.setattr(gym, "make", lambda *args, **kwargs: built.append(args) or usual(*args, **kwargs))
    train("env=cartpole", *SMALL, "eval.final_episodes=2")
    assert built == [("CartPole-v1",)] * 2


@pytest.mark.parametrize(
    ("flaw", "code", "words"),
    [
        (1, "obs_not_finite", "NaN in obs[2]"),
        pytest.param(2, "reward_not_finite", "NaN in reward", marks=pytest.mark.slow),
        (3, "obs_shape", "step() (walkers.py, line 18) returned an observation of shape (2,)"),
        (4, "env_raised", "state[3] = 1"),
        pytest.param(5, "env_raised", "too far", marks=pytest.mark.slow),
    ],
)
def test_a_fault_is_placed_as_in_plain_python_and_replayed(train, cli, flaw, code, words):
    flawed = [*WALKER, *SMALL, f"env.kwargs.flaw={flaw}"]
    run, plain = train(*flawed), train(*flawed, "env.vectorization=sync")
    fault = run.record["fault"]
    assert fault["code"] == code and words in fault["message"] + fault.get("details", "")
    assert "phase" not in fault and fault["episode"] > 1
    assert fault | {"details": ""} == plain.record["fault"] | {"details": ""}
    assert "the same fault came at step 6" in cli("explain", run.dir).stdout


def test_a_faulty_copy_is_restarted_if_asked(train):
    flawed = [*WALKER, *SMALL, "env.kwargs.flaw=1", "guards.on_env_fault=reset"]
    run, plain = train(*flawed), train(*flawed, "env.vectorization=sync")
    assert run.status == "finished" and run.metrics["guards/env_resets"] > 0
    assert torch.equal(weights(run), weights(plain))


@pytest.mark.parametrize(
    "setting",
    [
        ["env=cartpole", "algo=dqn", "algo.learning_starts=0"],
        ["env=pendulum", "algo=sac", "algo.learning_starts=0", "trainer.backend=torch"],
        [*WALKER, "algo=reinforce"],
        [*WALKER, "model.memory=gru", "trainer.backend=torch"],
        pytest.param([f"env.id={WALKERS}:Grid", "env.vectorization=compiled"], marks=pytest.mark.slow),
    ],
    ids=["dqn", "sac", "reinforce", "memory", "other spaces"],
)
def test_any_model_and_algorithm_trains_on_one(train, setting):
    run = train(*setting, "env.num_envs=2", "algo.rollout_steps=4", "total_steps=16", "eval.max_episode_steps=5")
    assert (run.status, run.record["vectorization"]) == ("finished", "compiled")


@pytest.mark.parametrize(
    "change",
    ["env.wrappers=[ClipReward]", "env.kwargs.render_mode=rgb_array", "env.id=Acrobot-v1", "trainer.callbacks=[a:B]"],
)
def test_a_preset_gives_way_to_what_needs_gymnasiums_env(change):
    composed = compose(["env=cartpole", change])
    assert composed.config.env.vectorization == "sync"
    assert [notice for notice in composed.notices if change.partition("=")[0].removesuffix(".render_mode") in notice]


def test_a_preset_gives_way_to_a_patched_env(monkeypatch):
    assert compose(["env=cartpole"]).config.env.vectorization == "compiled"
    assert compose(["env.id=CartPole-v1"]).config.env.vectorization == "sync"
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: None)
    assert compose(["env=cartpole"]).config.env.vectorization == "sync"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("env.wrappers=[ClipReward]", "cannot honour env.wrappers"),
        ("env.kwargs.render_mode=rgb_array", "cannot honour env.kwargs.render_mode"),
        ("env.id=FrozenLake-v1", "is no compiled env"),
    ],
)
def test_what_was_asked_for_is_refused_and_never_replaced(train, change, words):
    with pytest.raises(rlrun.UsageError, match=words):
        train("env=cartpole", "env.vectorization=compiled", change)


def test_a_stored_run_is_evaluated_with_wrappers(train, cli):
    run = train("env=cartpole", "env.vectorization=compiled", "env.kwargs.max_episode_steps=5", *SMALL)
    assert run.metrics["train/episode_length"] == run.record["eval"]["mean_return"] == 5
    halved = "env.wrappers=[{id:ClipReward,kwargs:{max_reward:0.5}}]"
    assert json.loads(cli("eval", run.dir, halved, "env.score=wrapped", "--json").stdout)["mean_return"] == 2.5


def test_a_stored_preset_gives_way_too(train, cli):
    run = train("env=cartpole", *SMALL, "total_steps=300")
    assert cli("eval", run.dir, "env.id=gymnasium.envs.classic_control:CartPoleEnv").returncode == 0
    changes = {"seed=1": "compiled", "env.id=CartPole-v0": "sync", "env.wrappers=[ClipReward]": "sync"}
    for change, expected in changes.items():
        assert compose([change], primary=run.dir / "config.yaml").config.env.vectorization == expected


def test_a_registered_one_keeps_its_time_limit(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Walker-v0", "tests.envs.compiled.walkers:Walker", max_episode_steps=4)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    env = compiled.CompiledFactory(compiled.EnvFactory(spec.id))()
    assert env.code and env.max_episode_steps == 4


def test_a_second_ctrl_c_ends_a_run_whose_env_loops_forever(spawn, tmp_path):
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = spawn(*FAR, "env.kwargs.hangs=true", "logger=none", "hydra.run.dir=run", env=unbuffered)
    assert "looping\n" in process.stdout
    for _ in range(2):
        process.send_signal(signal.SIGINT)
        time.sleep(0.2)
    assert process.wait(60) == 130
    assert "NUMBA_DISABLE_JIT=1" in process.stderr.read()
    assert json.loads((tmp_path / "run" / "run.json").read_text())["status"] == "interrupted"


@pytest.mark.parametrize("env", [["env=cartpole", "env.vectorization=compiled"], ["env=pendulum"], WALKER], ids=str)
def test_evaluation_takes_no_single_steps_and_gives_their_figures(train, monkeypatch, env):
    settings = [*env, *SMALL, "eval.episodes=7", "eval.every=300"]
    played, usual = [], evaluator.play_episodes
    monkeypatch.setattr(
        evaluator, "play_episodes", lambda *args, **named: played.append(args[2]) or usual(*args, **named)
    )
    fast = train(*settings)
    assert 7 not in played
    monkeypatch.setattr(evaluator.Evaluator, "_fast_collector", lambda *_: None)
    slow = train(*settings)
    assert 7 in played
    assert all(fast.record[key] == slow.record[key] for key in ("validation", "best", "eval"))


@pytest.mark.parametrize("env", [["env=cartpole", "env.vectorization=compiled"], ["env=pendulum"]], ids=str)
def test_the_verdict_takes_no_single_steps_and_its_random_play_is_uniform(train, monkeypatch, env):
    played, usual = [], evaluator.play_episodes
    monkeypatch.setattr(evaluator, "play_episodes", lambda *args, **named: played.append(1) or usual(*args, **named))
    monkeypatch.setattr("rlrun.diagnosis.verdict.LEAST_STEPS", 0)
    noted, collect = [], evaluator.collect_episodes

    def noting(collector, count):
        if hasattr(collector.actors["policy"], "replaced"):
            collector.start()
            noted.append(collector.collect().rollouts["policy"].actions.ravel())
        return collect(collector, count)

    monkeypatch.setattr(evaluator, "collect_episodes", noting)
    run = train(*env, "optim.lr=0.01", "total_steps=2048")
    assert len(played) == 1 and run.record["diagnosis"]["sampled"]  # the final evaluation alone
    monkeypatch.setattr(evaluator.Evaluator, "_fast_collector", lambda *_: None)
    stepped = train(*env, "optim.lr=0.01", "total_steps=2048").record["diagnosis"]["constant"]
    constant = run.record["diagnosis"]["constant"]
    assert constant["action"] == stepped["action"]
    assert constant["mean_return"] == pytest.approx(stepped["mean_return"], rel=0.2)  # over more or fewer episodes
    span = (-1, 1) if env == ["env=pendulum"] else (0, 2)
    counts = np.histogram(noted[0], 4 if span[0] else 2, span)[0]
    assert counts / len(noted[0]) == pytest.approx(1 / len(counts), abs=0.06)
