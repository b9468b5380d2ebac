"""Whole runs with memory."""

import json

import numpy as np
import onnxruntime
import pytest

import rlrun
from rlrun.runs.metrics import read_metrics
from tests import toys
from tests.conftest import ROOT
from tests.cues import DelayedCue

slow = pytest.mark.slow
SMALL = ["env.num_envs=2", "algo.rollout_steps=12", "total_steps=72", "optim.schedule=constant", "optim.lr=0.01"]
PASSES = ["algo.epochs=2", "algo.minibatch_size=16"]
CUE = ["env.id=tests.cues:DelayedCue", "env.kwargs.delay=4"]
LSTM, GRU = ([f"model.memory={kind}", "model.memory_size=8"] for kind in ("lstm", "gru"))
CNN = ["model=cnn", "env.kwargs.frames=true", "model.channels=[2]", "model.hidden_sizes=[8]"]
EXAMPLE = ["model=custom", f"model.id={ROOT}/examples/recurrent.py:Recurrent"]
COUNTER = ["model=custom", "model.id=tests.memory_toys:Counter"]
NIM = ["env=pettingzoo", "env.id=tests.envs.turn_envs:Nim"]
TORCH = ["trainer.backend=torch"]


def rows(run):
    return [{k: v for k, v in row.items() if "speed/" not in k} for row in read_metrics(run.dir / "metrics.jsonl")]


@pytest.mark.parametrize(
    "settings",
    [
        [*CUE, *LSTM, "model.normalize_obs=true", "model.sequence_length=3"],
        [*CUE, *CNN, *GRU],
        [*CUE, *EXAMPLE],
    ],
)
def test_the_first_ratio_is_one(train, settings):
    run = train(*settings, *SMALL, "algo=custom", "algo.id=tests.memory_toys:FirstRatio")
    assert run.status == "finished"
    assert max(row["train/error"] for row in rows(run) if "train/error" in row) < 1e-5


def test_the_first_ratio_is_one_in_the_kernels(train):
    run = train("env=pendulum_novel", *LSTM, *SMALL, "algo.epochs=1", "algo.minibatch_size=null")
    assert run.record["hardware"]["backend"] == "numba"
    first, *later = (abs(row["loss/kl"]) for row in rows(run) if "loss/kl" in row)
    assert first < 1e-7  # torch scores the first rollout again, and rounds in its own way
    assert max(later) < 1e-9


@pytest.mark.parametrize(
    "settings",
    [
        ["env=pendulum_novel", *LSTM, *PASSES],
        ["env.vectorization=native", *GRU, *PASSES, "total_steps=120"],
        [*CUE, *GRU, "algo=a2c", "optim=lion", *TORCH],
        [*NIM, *GRU, *PASSES, "algo.baseline=central_critic", "eval.final_episodes=4"],
        pytest.param([*CUE, *CNN, *LSTM, "algo=reinforce", "optim=hybrid", "total_steps=150"], marks=slow),
        pytest.param([*CUE, *EXAMPLE, *PASSES], marks=slow),
        pytest.param([*CUE, *LSTM, *PASSES, "env.vectorization=async"], marks=slow),
        pytest.param([*CUE, *LSTM, *PASSES, "trainer.devices=2", "total_steps=144"], marks=slow),
    ],
)
def test_resumed_in_mid_episode_equals_uninterrupted(train, cli, settings):
    whole = train(*SMALL, *settings)
    halves = train(*SMALL, *settings, "total_steps=24")
    assert cli("resume", halves.dir, f"total_steps={whole.record['steps']}").returncode == 0
    assert whole.status == "finished" and toys.same_weights(whole, halves)
    assert json.loads(cli("eval", halves.dir, "--json").stdout)["mean_return"] == whole.record["eval"]["mean_return"]


def test_an_objective_of_ones_own_gets_each_rows_outputs(train):
    run = train(*CUE, *COUNTER, *SMALL, "algo.epochs=1", "algo.objective=tests.memory_toys:counted")
    assert {(row["loss/longest"], row["loss/odd"]) for row in rows(run) if "loss/odd" in row} == {(4, 0)}


@pytest.mark.parametrize(
    "settings", [LSTM, pytest.param([*CNN, *GRU], marks=slow), pytest.param(EXAMPLE, marks=slow)], ids=str
)
def test_a_trained_policy_remembers_in_python_and_in_onnx(train, cli, settings):
    env = DelayedCue(2, frames="model=cnn" in settings)
    quick = ["algo.rollout_steps=24", "algo.epochs=4", "algo.minibatch_size=48", "optim.lr=0.01", "total_steps=1920"]
    run = train(*CUE, *settings, "env.kwargs.delay=2", *quick, "eval.final_episodes=16")
    assert (run.record["eval"]["mean_return"], run.record["warnings"]) == (1, [])
    assert cli("export", run.dir, "--out", run.dir / "policy.onnx", "--probabilities").returncode == 0
    session = onnxruntime.InferenceSession(run.dir / "policy.onnx")
    assert [port.name for port in session.get_outputs()] == ["action", "probabilities", "next_memory"]

    episodes, cues = [], []
    for seed in range(4):
        seen = [env.reset(seed=seed)] + [env.step(0)[::4] for _ in range(2)]
        episodes.append([(obs, info["action_mask"]) for obs, info in seen])
        cues.append(env.cue)
    assert set(cues) == {1, 2}
    batches = [tuple(map(np.array, zip(*step, strict=True))) for step in zip(*episodes, strict=True)]

    policy = rlrun.load_policy(run.dir)
    for episode, cue in zip(episodes, cues, strict=True):
        policy.reset()
        assert [policy.act(*step) for step in episode] == [0, 0, cue]
    with pytest.raises(ValueError, match="call reset"):
        policy.act_batch(*batches[0])
    policy.reset()
    assert [policy.act_batch(*batch) for batch in batches][-1].tolist() == cues
    for ended, remembered in (([], True), (np.zeros(4, bool), True), ([0, 1, 2, 3], False)):
        policy.reset()
        policy.act_batch(*batches[0])
        policy.reset(ended)
        answers = [policy.act_batch(*batch) for batch in batches[1:]][-1].tolist()
        assert answers == cues if remembered else len(set(answers)) == 1

    memory = np.zeros((4, session.get_inputs()[-1].shape[1]), np.float32)
    for obs, mask in batches:
        actions, _, memory = session.run(None, {"obs": obs, "action_mask": mask, "memory": memory})
    assert actions.tolist() == cues


def test_a_nan_in_the_state_is_placed_and_replayed(train, cli):
    run = train(*CUE, *COUNTER, *SMALL, "env.kwargs.delay=20", "model.kwargs.quirk=root")
    fault = run.record["fault"]
    assert (fault["code"], fault["field"], fault["env_step"]) == ("model_not_finite", "memory", 18)
    found = json.loads(cli("explain", run.dir, "--json").stdout)
    assert found["reproduced"] and found["layer"] == "root (Root)"


@pytest.mark.parametrize(
    ("settings", "code", "advice"),
    [
        ([*COUNTER, "model.kwargs.quirk=pair"], "output_shape", "(outputs, value, memory)"),
        ([*COUNTER, "model.kwargs.quirk=tuple"], "output_shape", "torch.cat([h, c], 1)"),
        ([*LSTM, "algo=custom", "algo.id=tests.memory_toys:Forgetful"], "memory_missing", "all four"),
    ],
)
def test_a_lost_state_is_named(train, settings, code, advice):
    fault = train(*CUE, *SMALL, *settings).record["fault"]
    assert fault["code"] == code and advice in fault["hint"]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (["algo=dqn", *LSTM], "algo=ppo, a2c or reinforce"),
        (["algo=sac", "env=pendulum", *GRU], "FrameStackObservation"),
        (["algo=dqn", *EXAMPLE], "algo=ppo, a2c or reinforce"),
        (["model=graph_attn", *LSTM], "model=mlp and model=cnn"),
        (["env=tsp", "model=mlp", *LSTM], "nothing to remember"),
        (["env=preference", *LSTM], "nothing to remember"),
        ([*EXAMPLE, *LSTM], "forward(obs, memory)"),
        (["env=pendulum", "algo=custom", f"algo.id={ROOT}/examples/td3.py:TD3", *LSTM], "without memory"),
        (["model.memory=lstm", "model.memory_size=100000"], "model.memory_size=100,000"),
    ],
)
def test_a_pairing_that_cannot_work_says_which_would(train, settings, advice):
    with pytest.raises(rlrun.UsageError) as refusal:
        train(*settings)
    assert advice in str(refusal.value)


@slow
@pytest.mark.parametrize(("memory", "low", "high"), [("lstm", 1, 1), ("gru", 1, 1), ("none", 0.4, 0.6)])
def test_a_cue_is_remembered_for_twenty_steps_on_general_defaults(train, memory, low, high):
    run = train(
        "env.id=tests.cues:DelayedCue", f"model.memory={memory}", "total_steps=25000", "eval.final_episodes=200"
    )
    assert low <= run.record["eval"]["mean_return"] <= high
    assert bool(run.record["warnings"]) == (memory == "none")


def test_a_loaded_policy_keeps_each_agents_state_apart(train):
    turns = ["env=pettingzoo", "env.id=tests.envs.turn_envs:TakingTurns", "env.policies=shared"]
    policy = rlrun.load_policy(train(*turns, *COUNTER, *SMALL, "model.kwargs.quirk=alternates", "algo.epochs=1").dir)
    assert [policy.act({"controller": 0}) for _ in range(3)] == [{"controller": bit} for bit in (0, 1, 0)]
    with pytest.raises(ValueError, match="Agent trader"):
        policy.act({"controller": 0, "trader": 7})
    assert policy.act({"controller": 0, "trader": 0}) == {"controller": 1, "trader": 0}
    policy.act({"controller": 0})
    policy.reset(agent="trader")
    assert policy.act({"controller": 0, "trader": 0}) == {"controller": 1, "trader": 0}


@slow
def test_the_documented_model_trains_and_exports(train, cli, tmp_path):
    run = train(*EXAMPLE, *SMALL, *PASSES)
    assert (run.status, run.record["warnings"]) == ("finished", [])
    assert "next_memory: float [batch, 32]" in cli("export", run.dir, "--out", tmp_path / "net.onnx").stdout
