"""SAC, DQN and the TD3 example through the whole loop."""

import json
import shutil
import signal
import time

import numpy as np
import onnxruntime
import pytest
import torch

import rlrun
from rlrun.runs import checkpoints
from tests import toys
from tests.algos.replay_toys import HERE, assembled, env
from tests.conftest import QUIET, ROOT

SMALL = ["algo.learning_starts=16", "algo.minibatch_size=8", "algo.buffer_size=50", "optim.schedule=constant"]
BRIEF = ["eval.max_episode_steps=5", "eval.final_episodes=1"]
SAC, DQN = ["algo=sac", "env.id=Pendulum-v1", *SMALL, *BRIEF], ["algo=dqn", "algo.target_every=5", *SMALL, *BRIEF]
CUSTOM = ["model=custom", f"model.id={HERE}:Actor"]
TD3 = ["algo=custom", f"algo.id={ROOT}/examples/td3.py:TD3", "env.num_envs=1", "algo.rollout_steps=4"]
TD3 += ["algo.kwargs={learning_starts:16,minibatch_size:32}", "optim.schedule=constant"]
AGENTS = ["env=pettingzoo", "env.id=mpe2.simple_spread_v4:parallel_env"]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("rlrun.training.run._draw", lambda *_: None)


def codes(run):
    return [warning["code"] for warning in run.record["warnings"]]


@pytest.mark.parametrize(
    "case",
    [
        [*SAC, "model.normalize_obs=true"],
        [*SAC, *env("Aim", "pixels=true"), "model=cnn", "model.channels=[2]", "model.hidden_sizes=[4]", "optim=hybrid"],
        [*SAC, *CUSTOM, "model.kwargs.deviations=true", f"model.q_network={HERE}:Critic", "optim=lion"],
        [*DQN, "env.num_envs=3", "algo.rollout_steps=1", "optim=lion"],
        [*DQN, *CUSTOM, "optim=hybrid"],
        [*DQN, *AGENTS, "algo.rollout_steps=4"],
        [*TD3, *BRIEF, "env.id=Pendulum-v1"],
    ],
    ids=["sac", "sac cnn", "sac custom", "dqn", "dqn custom", "dqn agents", "td3"],
)
def test_stopped_and_resumed_equals_uninterrupted(train, cli, case):
    whole, halves = train(*case, "total_steps=96"), train(*case, "total_steps=62")
    before = toys.weights(halves)
    assert cli("resume", halves.dir, "total_steps=96").returncode == 0
    torch.testing.assert_close(toys.weights(halves), toys.weights(whole), rtol=0, atol=0)
    assert any(not before[name].equal(value) for name, value in toys.weights(whole).items())
    assert "state_not_saved" not in codes(whole)


@pytest.mark.slow
def test_after_a_kill_either_checkpoint_resumes_exactly(train, cli, spawn, tmp_path):
    case = [*DQN, "trainer.backend=torch", "trainer.checkpoint_seconds=0", "trainer.log_every=16"]
    folder = tmp_path / "killed"
    process = spawn(*QUIET, *case, "total_steps=10000000", f"hydra.run.dir={folder}")
    while not (folder / "run.json").exists() or json.loads((folder / "run.json").read_text()).get("steps", 0) < 150:
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.wait()
    steps = checkpoints.load(folder / "checkpoints/last.ckpt")["steps"] + 32
    expected = toys.weights(train(*case, "trainer.checkpoint_seconds=99", f"total_steps={steps}"))
    for damaged in (False, True):
        copy = tmp_path / f"copy{damaged}"
        shutil.copytree(folder, copy)
        if damaged:
            (copy / "checkpoints/last.ckpt").write_bytes(b"cut short")
        result = cli("resume", copy, f"total_steps={steps}")
        assert result.returncode == 0 and ("previous.ckpt" in result.stdout) == damaged, result.stderr
        last, previous = (checkpoints.load(copy / f"checkpoints/{name}.ckpt") for name in ("last", "previous"))
        torch.testing.assert_close(last["state_dict"], expected, rtol=0, atol=0)
        present = {file.name for file in copy.glob("checkpoints/arrays/*")}
        assert present == {*last["side_files"], *previous["side_files"]}


def test_without_its_buffer_a_run_evaluates_but_does_not_resume(train, cli):
    run = train(*DQN, "total_steps=32")
    for file in run.dir.glob("checkpoints/arrays/*"):
        file.write_bytes(file.read_bytes()[:100])
    result = cli("resume", run.dir, "total_steps=64")
    assert result.returncode == 2 and "init_from=" in result.stderr
    record = json.loads((run.dir / "run.json").read_text())
    assert (record["status"], record["error"]) == ("finished", None)
    assert cli("eval", run.dir).returncode == 0
    (run.dir / "checkpoints/last.ckpt").replace(run.dir / "checkpoints/previous.ckpt")
    result = cli("resume", run.dir, "total_steps=64")
    assert result.returncode == 2 and "last.ckpt is missing" in result.stderr and "init_from=" in result.stderr


def test_without_its_newest_file_a_run_resumes_from_the_checkpoint_before(train, cli):
    run = train(*DQN, "total_steps=32")
    earlier = (run.dir / "checkpoints/last.ckpt").read_bytes()
    assert cli("resume", run.dir, "total_steps=48").returncode == 0
    (run.dir / "checkpoints/previous.ckpt").write_bytes(earlier)
    newest = checkpoints.load(run.dir / "checkpoints/last.ckpt")["side_files"][-1]
    (run.dir / "checkpoints/arrays" / newest).unlink()
    result = cli("resume", run.dir, "total_steps=64")
    assert f"{newest}, which is missing or damaged. Using previous.ckpt, from step 32." in result.stdout
    torch.testing.assert_close(toys.weights(run), toys.weights(train(*DQN, "total_steps=64")), rtol=0, atol=0)


def test_a_custom_models_means_are_squashed_before_they_are_scaled_to_the_bounds():
    with assembled("algo=sac", *env("Aim", "high=2.5"), *CUSTOM) as module:
        policy = module.policy()
    policy.network.model.outputs.bias.data[:] = np.arctanh(0.5)
    action = policy({"obs": torch.zeros(1, 1)}, None).distribution.sample(None).detach().numpy()
    assert policy.spec.actions.for_env(action).item() == pytest.approx(2.375)


def test_self_play_with_dqn_speaks_of_no_key_that_dqn_lacks(train, capfd):
    run = train(*DQN, "env=pettingzoo", "env.id=pettingzoo.classic.tictactoe_v3:env", "total_steps=48")
    said = capfd.readouterr().err
    assert run.status == "finished" and "by self-play" in said and "entropy" not in said


@pytest.mark.parametrize(("final", "value"), [(False, 2.0), (True, 1.6)])
def test_dqn_bootstraps_time_limits_and_only_legal_actions(final, value):
    """One state pays 1 at a discount of 0.5. If a quarter of the steps end it, Q = 1 + 0.75 × 0.5 Q."""
    settings = ["algo.gamma=0.5", "algo.n_steps=1", "algo.target_every=20", "algo.updates_per_step=1", "optim.lr=0.02"]
    settings += ["model.hidden_sizes=[]", "model.normalize_obs=false", "algo.learning_starts=100", "total_steps=640"]
    with assembled("algo=dqn", *env("Steady", f"final={final}"), *settings) as module:
        layer = module.policy().network.actor[0]
        layer.bias.data[2] = 50
        module.algorithm().target.follow()
        for _ in range(40):
            module.iterate()
    units = module.algorithm().units
    values = units.center + units.scale * (layer.weight[:2, 0] + layer.bias[:2])
    assert [*values.tolist(), module.learnt["policy"]["train/q"]] == pytest.approx([value] * 3, abs=0.07)


@pytest.mark.slow
def test_sac_learns_and_its_policy_is_loaded_evaluated_and_exported(train, cli, tmp_path):
    settings = ["algo.learning_starts=100", "algo.minibatch_size=32", "optim.lr=5e-3", "algo.temperature=0.1"]
    run = train("algo=sac", *env("Aim"), *settings, "model.hidden_sizes=[32,32]", "total_steps=800")
    assert codes(run) == []
    assert json.loads(cli("eval", run.dir, "--json").stdout)["mean_return"] == run.record["eval"]["mean_return"]
    cues = np.array([[-0.7], [0.0], [0.7]], np.float32)
    actions = np.array([rlrun.load_policy(run.dir).act(cue) for cue in cues])
    np.testing.assert_allclose(actions, 10 + 4 * cues, atol=0.8)
    assert cli("export", run.dir, "--out", tmp_path / "sac.onnx").returncode == 0
    session = onnxruntime.InferenceSession(tmp_path / "sac.onnx")
    np.testing.assert_allclose(session.run(None, {"obs": cues})[0], actions, atol=1e-4)


@pytest.mark.parametrize(
    ("case", "text"),
    [
        (["algo=sac", "env=cartpole"], "algo=dqn"),
        (["algo=dqn", "env=pendulum"], "algo=sac"),
        (["algo=dqn", "env=tsp"], "ppo"),
        (["algo=dqn", "model=graph_attn", "env=gym"], "model=mlp"),
        (["algo=sac", *env("Aim", "high=inf")], "bounds"),
        ([*SAC, "algo.target_entropy=1"], "cannot be reached"),
        ([*SAC, "algo.buffer_size=1000000000000"], "algo.buffer_size"),
        ([*DQN, "env.num_envs=26"], "cannot hold one step"),
    ],
)
def test_what_cannot_work_says_what_would(train, case, text):
    with pytest.raises(rlrun.UsageError, match=text):
        train(*case)


def test_the_buffers_memory_is_stated_or_refused(train, capfd, monkeypatch):
    monkeypatch.setattr("rlrun.config.memory.total_memory", lambda: 500_000_000)
    pixels = [*SAC, *env("Aim", "pixels=true"), "total_steps=1"]
    train(*pixels, "algo.buffer_size=1000000")
    # 36 bytes of image, 4 of action, 4 of reward, two links and two flags.
    assert "62 MB of memory" in capfd.readouterr().out
    with pytest.raises(rlrun.UsageError, match=r"algo\.buffer_size=10,000,000, needs at least 620 MB"):
        train(*pixels, "algo.buffer_size=10000000")


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ([*DQN, "algo.learning_starts=1000", "total_steps=16"], "no_updates"),
        ([*DQN, "algo.updates_per_step=0.001", "total_steps=64"], "no_updates"),
        (
            [*DQN, "algo.target_every=1", "algo.updates_per_step=4", "optim.lr=0.03", "algo.n_steps=1"],
            "q_diverged",
        ),
        ([*SAC, *env("Aim"), "algo.target_entropy=0.69", "optim=lion", "optim.lr=0.03"], "temperature_runaway"),
    ],
)
def test_the_guards_know_these_failures(train, case, code):
    assert code in codes(train("total_steps=600", *case))


def test_a_q_network_of_the_wrong_shape_is_named_before_training(train):
    run = train(*SAC, *CUSTOM, f"model.q_network={{id:{HERE}:Critic,kwargs:{{outputs:2}}}}")
    assert run.record["fault"]["code"] == "output_shape" and "model.q_network" in run.record["fault"]["message"]


def test_a_ruined_optimizer_stops_the_run_and_leaves_a_checkpoint_that_resumes(train, cli):
    run = train(*SAC, "optim.lr=1e30", "total_steps=64")
    assert (run.status, run.record["fault"]["source"]) == ("failed", "optimizer")
    assert cli("explain", run.dir).returncode == 0
    assert cli("resume", run.dir, "optim.lr=1e-3").returncode == 0


def test_check_tries_an_update(cli):
    result = cli("check", *SAC, "algo.learning_starts=5000", "optim.lr=1e30")
    assert result.returncode == 3 and "optim.lr" in result.stdout + result.stderr


@pytest.mark.slow
def test_two_ranks_resume_exactly(train, cli):
    case = [*SAC, "trainer.devices=2", "trainer.backend=torch"]
    whole, halves = train(*case, "total_steps=160"), train(*case, "total_steps=120")
    assert cli("resume", halves.dir, "total_steps=160").returncode == 0
    torch.testing.assert_close(toys.weights(halves), toys.weights(whole), rtol=0, atol=0)


@pytest.mark.parametrize("case", [SAC, DQN], ids=["sac", "dqn"])
def test_resuming_takes_new_settings_but_no_other_buffer_size(train, cli, case):
    run = train(*case, "total_steps=32")
    result = cli("resume", run.dir, "total_steps=48", "algo.buffer_size=60")
    assert result.returncode == 2 and "algo.buffer_size cannot change" in result.stderr
    before = toys.parameters(run)
    assert cli("resume", run.dir, "total_steps=48", "algo.learning_starts=48", "algo.rollout_steps=2").returncode == 0
    torch.testing.assert_close(toys.parameters(run), before, rtol=0, atol=0)
    assert cli("resume", run.dir, "total_steps=64", "algo.minibatch_size=21").returncode == 0
    assert any(not before[name].equal(value) for name, value in toys.parameters(run).items())
