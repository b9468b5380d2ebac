"""Training does not undo a start from `pretrain` or `init_from`."""

import importlib

import numpy as np
import pytest
import torch

import rlrun
from rlrun.algos.warm_start import OffPolicyStart, OnPolicyStart
from rlrun.config.compose import compose
from rlrun.pretrain.logs import Logs
from tests import toys
from tests.algos.replay_toys import assembled
from tests.conftest import ROOT
from tests.pretrain import envs
from tests.pretrain.test_logs import SLIDER

QUICK = ["trainer.backend=torch", "env.num_envs=2", "model.hidden_sizes=[16]", "eval.final_episodes=1"]
STATES = np.float32([[position, 0] for position in range(-48, 49, 12)])


@pytest.fixture(autouse=True)
def short_critic_fit(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(OffPolicyStart, "CRITIC_UPDATES", 60)


@pytest.fixture
def cloning(tmp_path):
    def settings(discrete=False):
        np.savez(
            tmp_path / "logs.npz", **envs.record(envs.Slider(discrete), envs.roughly if discrete else envs.gently, 20)
        )
        logs = [f"pretrain.data={tmp_path}/logs.npz", "pretrain.epochs=50", "pretrain.lr=0.03"]
        return [*envs.named("Slider", discrete=discrete), *logs, *QUICK]

    return settings


def actions(run, states=STATES):
    policy = rlrun.load_policy(run.dir)
    return np.ravel([policy.act(obs) for obs in states])


def part(run, name):
    return {key: value for key, value in toys.weights(run).items() if f".{name}." in key}


def test_the_critic_is_fitted_before_the_actor_moves(train, cloning):
    settings = [*cloning(), "env.num_envs=8", "model.hidden_sizes=[64,64]", "algo.rollout_steps=40", "algo.epochs=2"]
    start, held, moved = (train(*settings, "algo.gamma=0.9", f"total_steps={steps}") for steps in (0, 320, 960))
    torch.testing.assert_close(part(held, "actor"), part(start, "actor"), rtol=0, atol=0)
    assert not np.allclose(actions(moved), actions(start), atol=1e-3)
    unfitted = train(*settings, "algo.gamma=0.9", "total_steps=960", "pretrain.protect=false")
    assert moved.metrics["train/explained_variance"] > unfitted.metrics["train/explained_variance"] + 0.3
    np.testing.assert_allclose(actions(held), actions(start), atol=0.01)  # the normaliser has seen those steps too


def test_fitting_the_critic_leaves_an_actor_with_shared_layers_its_choices(train):
    settings = [*envs.named("Doors"), envs.expert("best_door"), "pretrain.expert_steps=250", "pretrain.epochs=40"]
    settings += ["model=cnn", "model.channels=[2]", "pretrain.lr=0.02", *QUICK, "eval.final_episodes=60"]
    start, held = (train(*settings, "algo.rollout_steps=64", f"total_steps={steps}") for steps in (0, 128))
    before, after = (run.record["eval"]["mean_return"] for run in (start, held))
    assert after == pytest.approx(before, abs=0.04) and before > 0.85


@pytest.mark.parametrize("algo", ["sac", "dqn"])
def test_an_off_policy_start_replays_the_logs_and_keeps_its_actions(train, cloning, tmp_path, algo, monkeypatch):
    if algo == "dqn":  # the weight of its tie needs more to settle
        monkeypatch.setattr(OffPolicyStart, "CRITIC_UPDATES", 200)
    settings = [*cloning(discrete=algo == "dqn"), f"algo={algo}", "algo.learning_starts=16", "algo.rollout_steps=8"]
    start = train(*settings, "total_steps=0")
    run = train(*settings, "total_steps=64", "algo.minibatch_size=32", *["optim.lr=0.03"] * (algo == "sac"))
    assert run.record["pretrain"]["replayed_rows"] == 20 * 19 and run.metrics["train/buffer_transitions"] == 380 + 64
    assert run.metrics["train/updates"] > OffPolicyStart.CRITIC_UPDATES
    visited = np.load(tmp_path / "logs.npz")["obs"]
    assert np.abs(actions(run, visited) - actions(start, visited)).mean() < (0.6 if algo == "sac" else 0.07)
    assert run.metrics.get("train/epsilon", 0) <= 0.1 and toys.codes(run) == []


def test_logs_become_the_transitions_that_were_played():
    obs = np.arange(14, dtype=np.float32).reshape(7, 2)
    starts, terminated = (np.isin(np.arange(7), rows) for rows in ([0, 3, 5], [4]))
    logs = Logs({"obs": obs}, np.zeros((7, 1), np.float32), None, starts, np.arange(7, dtype=np.float32), terminated)
    (rollout,) = logs.rollouts(SLIDER, most=6)
    assert rollout.flattened(rollout.rewards).tolist() == [1, 3, 4, 5]
    assert rollout.flattened(rollout.terminated()).tolist() == [False, False, True, False]
    assert rollout.flattened(rollout.next_obs()["obs"])[[0, 1, 3], 0].tolist() == [4, 8, 12]


def test_keys_that_the_user_sets_are_kept():
    def gentle(*overrides):
        config = compose(["algo=dqn", "pretrain.expert=a.py:b", *overrides]).config
        return config.algo.epsilon_start, config.algo.learning_starts, config.model.init_log_std

    assert gentle() == (0.1, 0, -1.2)
    assert gentle("algo.epsilon_start=1", "algo.learning_starts=1000", "model.init_log_std=0") == (1, 1000, 0)
    assert gentle("pretrain.protect=false")[:2] == (1, 1000)
    for asked, expected in (([], 0.02), (["algo.target_kl=null"], None), (["algo.target_kl=0.1"], 0.1)):
        assert compose(["algo=ppo", "pretrain.expert=a.py:b", *asked]).config.algo.target_kl == expected


def test_noise_moves_the_actor_less_the_further_the_returns_have_fallen(train, cloning, monkeypatch):
    start = train(*cloning(), "total_steps=0")
    settings = [*envs.named("Lottery"), *QUICK, f"init_from={start.dir}", "total_steps=2048", "optim.lr=0.01"]
    moved = []
    for leeway in (16, 1 / 64):
        monkeypatch.setattr(OnPolicyStart, "leeway", leeway)
        moved.append(
            np.abs(actions(train(*settings, "algo.rollout_steps=64", "algo.target_kl=null")) - actions(start)).mean()
        )
    assert moved[1] < moved[0] / 2


@pytest.mark.parametrize("algo", ["dqn", "sac", "ppo"])
def test_a_start_from_stored_weights_is_evaluated_and_resumes_exactly(train, cli, algo, monkeypatch):
    monkeypatch.setattr(OnPolicyStart, "CRITIC_STEPS", 16)
    monkeypatch.setattr("rlrun.algos.return_trend.EPISODES", 2)
    settings = [*envs.named("Slider", discrete=algo == "dqn"), f"algo={algo}", *QUICK, "algo.rollout_steps=8"]
    settings += ["algo.minibatch_size=8", "optim.schedule=constant", "optim.lr=0.01"]
    settings += ["algo.learning_starts=16"] * (algo != "ppo")
    settings += [f"init_from={train(*settings, 'total_steps=32').dir}", "eval.episodes=1", "eval.every=16"]
    whole, run = train(*settings, "total_steps=128"), train(*settings, "total_steps=16")
    for steps in (96, 128):
        assert cli("resume", run.dir, f"total_steps={steps}").returncode == 0
    assert toys.same_weights(run, whole)
    assert rlrun.load_metrics(run.dir)["step"].tolist() == list(range(0, 129, 16))


def test_a_users_algorithm_starts_from_a_clone(train, cloning):
    own = [
        "algo=custom",
        f"algo.id={ROOT}/examples/td3.py:TD3",
        "algo.kwargs.learning_starts=16",
        "algo.rollout_steps=8",
    ]
    np.testing.assert_allclose(actions(train(*cloning(), *own, "total_steps=48")), -0.1 * STATES[:, 0], atol=1.5)


@pytest.mark.slow
def test_sac_keeps_its_return_after_init_from(train):
    source = train("env=pendulum", "algo=sac", "total_steps=12000")
    evaluations = ["eval.episodes=10", "eval.every=500"]
    run = train("env.id=Pendulum-v1", "algo=sac", f"init_from={source.dir}", "total_steps=5000", *evaluations)
    assert rlrun.load_metrics(run.dir)["eval/return"].min() > -350


def test_the_cut_weight_lowers_only_the_value_of_an_episodes_last_state():
    with assembled(*envs.named("Slider", discrete=True), "algo=dqn", *QUICK) as module:
        dqn = module.algorithm()
        for rollout in Logs(
            {"obs": STATES}, np.zeros((9, 1), np.int64), None, np.arange(9) == 0, np.ones(9, np.float32)
        ).rollouts(dqn.policy.spec, most=9):
            dqn.remember(rollout)
        dqn.cut_weight = 0.25
        batch = dqn.sample()
    is_last = batch.next_obs["obs"][:, 0] == 48
    assert is_last.any() and torch.allclose(batch.discounts, torch.where(is_last, 0.25, 1.0) * dqn.setup.gamma)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_controller_that_goes_by_the_clock_is_kept_and_then_beaten(monkeypatch, algo):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    found, record = importlib.import_module("warm_start").train("Battery", algo, 1, "logs")
    shares = list(found["shares"].values())
    assert min(shares) > 0.8 and shares[-1] > 1.2 and record["eval"]["baseline"]["verdict"] == "better"
