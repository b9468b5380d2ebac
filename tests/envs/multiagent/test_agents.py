import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rlrun
from rlrun.algos.estimators import Gae
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.group import FaultPolicy
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.multiagent.seats import assign_policies
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from tests.envs.parallel_envs import Mixed, Relay

FILE = Path(__file__).parents[1] / "parallel_envs.py"
SMALL = ["env=pettingzoo", "env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=1", "total_steps=128"]


def small(name, *overrides):
    return [*SMALL, f"env.id={FILE}:{name}", *overrides]


def record(run):
    return json.loads((run.dir / "run.json").read_text())


def rows(run):
    return [json.loads(line) for line in (run.dir / "metrics.jsonl").read_text().splitlines()]


def weights(run):
    return torch.load(run.dir / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


class ValuesOfTen:
    policy = SimpleNamespace(memory_size=0)

    def refresh(self):
        pass

    def act(self, obs, mask, noise):
        count = len(obs["obs"])
        return np.zeros((count, 1), np.int64), np.zeros(count, np.float32), np.full(count, 10, np.float32)


@pytest.mark.parametrize("lingers", [False, True])
def test_leaving_and_joining_give_hand_worked_targets(lingers):
    envs = MultiAgentGroup(lambda: Relay(lingers), 1, lambda *_: 0, FaultPolicy(), "shared")
    collector = StepCollector(envs, {"shared": ValuesOfTen()}, Horizon(10, False, 10), np.random.default_rng(0))
    collector.start()
    collected = collector.collect()
    assert collected.agent_returns == {"early": [-9, -9], "steady": [5, 5], "late": [2, 2]}

    rollout = collected.rollouts["shared"]
    targets = Gae(0.5, 1.0).estimate(rollout).values
    # Leaving bootstraps nothing; the time limit adds half of the critic's 10 to the last reward.
    for slot, expected in enumerate([[-4, -10], [2.25, 2.5, 3, 4, 6], [4, 6]]):
        assert targets[:, 0, slot][rollout.valid[:, 0, slot]].tolist() == expected * 2


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce"])
def test_metrics_and_evaluation_give_each_agents_return(train, algo):
    run = train(*small("Relay", f"algo={algo}"))
    result, last = record(run)["eval"], rows(run)[-1]
    assert result["mean_return"] == pytest.approx((-9 + 5 + 2) / 3)
    for agent, total in {"early": -9, "steady": 5, "late": 2}.items():
        assert result[f"return/{agent}"] == last[f"train/return/{agent}"] == total
        assert f"loss/entropy/{agent}" in last


@pytest.mark.parametrize("masks", ["info", "obs", "method", "method_by_agent"])
def test_unlike_spaces_and_masks_train(train, masks):
    """The env itself asserts that each action is legal and in its space."""
    run = train(*small("Mixed", f"env.kwargs.masks={masks}", "env.policies=shared"))
    assert run.status == "finished"
    assert {"loss/policy/shared", "loss/policy/slider.v2", "loss/policy/7"} <= rows(run)[-1].keys()


def test_a_loaded_policy_acts_by_mapping_and_has_learned(train):
    run = train(*small("Mixed", "total_steps=1500", "optim.lr=0.01", "algo.gamma=0", "env.policies={picker_*:pickers}"))
    policy, env = rlrun.load_policy(run.dir), Mixed()
    obs, infos = env.reset(seed=0)
    while env.agents:
        masks = {agent: info["action_mask"] for agent, info in infos.items() if info}
        actions = policy.act({agent: obs[agent] for agent in env.agents}, mask=masks)
        assert actions["picker_1"] == 1 + np.flatnonzero(env.legal)[-1]
        obs, *_, infos = env.step(actions)
    with pytest.raises(ValueError, match="picker_0, picker_1"):
        policy.act({"nobody": np.zeros(2)})
    with pytest.raises(ValueError, match="picker_1"):
        policy.act({"picker_0": np.zeros(2), "picker_1": np.zeros(3)})


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_resuming_in_mid_episode_is_exact(train, cli, algo):
    settings = small("Mixed", f"algo={algo}", "optim.schedule=constant", "model.normalize_obs=true")
    whole, half = train(*settings, "total_steps=256"), train(*settings)
    assert cli("resume", half.dir, "total_steps=256").returncode == 0
    torch.testing.assert_close(weights(half), weights(whole), rtol=0, atol=0)
    assert json.loads(cli("eval", half.dir, "--json").stdout).items() >= record(whole)["eval"].items()


def test_async_copies_give_the_same_weights(train):
    settings = small("Mixed", "env.kwargs.masks=method_by_agent", "eval.final_episodes=1")
    sync, remote = train(*settings), train(*settings, "env.vectorization=async", "env.workers=1")
    torch.testing.assert_close(weights(sync), weights(remote), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "code", "field", "agent"),
    [
        ("nan_obs", "obs_not_finite", "obs[1]", "picker_1"),
        ("short_obs", "obs_shape", "obs", "picker_1"),
        ("no_obs", "agent_missing", "obs", "picker_1"),
        ("inf_reward", "reward_not_finite", "reward", "picker_1"),
        ("no_reward", "agent_missing", "reward", "picker_1"),
        ("flag", "flag_invalid", "terminated", "picker_1"),
        ("mask", "no_legal_action", "action_mask", "picker_1"),
        ("stranger", "agent_unknown", None, "stranger"),
    ],
)
def test_a_fault_names_the_agent_of_a_shared_policy_and_replays(train, cli, fault, code, field, agent):
    run = train(*small("Mixed", f"env.kwargs.fault={fault}", "env.policies=shared"))
    found = record(run)["fault"]
    assert (found["code"], found.get("field"), found["agent"]) == (code, field, agent)
    assert json.loads(cli("explain", run.dir, "--json").stdout)["reproduced"]


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_a_run_can_survive_an_agents_faults(train, algo):
    run = train(*small("Mixed", f"algo={algo}", "env.kwargs.fault=nan_obs", "guards.on_env_fault=reset"))
    assert run.status == "finished" and rows(run)[-1]["guards/env_resets"] > 0
    assert [(w["code"], w["agent"]) for w in record(run)["warnings"]] == [("env_restarted", "picker_1")]
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_results_that_are_not_by_agent_are_a_fault():
    class SumsRewards(Relay):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, sum(rewards.values()), *rest

    envs = MultiAgentGroup(SumsRewards, 1, lambda *_: 0, FaultPolicy(), "shared")
    envs.start()
    with pytest.raises(Fault, match="0 as its rewards, not a dict by agent"):
        envs.step({"shared": np.zeros((3, 1), np.int64)}, [0])


def test_the_agent_whose_std_runs_away_is_named(train, capfd):
    settings = ["algo=a2c", "algo.entropy_coef=0.055", "algo.rollout_steps=4", "optim.lr=0.01"]
    run = train(*small("OneIdle", *settings, "env.num_envs=4", "total_steps=6000"))
    (warning,) = [w for w in record(run)["warnings"] if w["code"] == "entropy_exploding"]
    assert warning["agent"] == "idle"
    assert "idle" in warning["message"] and "algo.entropy_coef=0.055" in warning["message"]
    assert warning["message"] in "".join(capfd.readouterr())
    assert rows(run)[-1]["guards/std_max/keen_0"] < 1 < rows(run)[-1]["guards/std_max/idle"]


SPACES = {"red_0": (1, 1), "red_1": (1, 1), "red_boss": (2, 1), "blue[0]": (1, 1)}


@pytest.mark.parametrize(
    ("policies", "teams"),
    [
        ("separate", {agent: [agent] for agent in SPACES}),
        ("shared", {"shared": ["red_0", "red_1", "blue[0]"], "red_boss": ["red_boss"]}),
        ({"*": "all", "red_b*": "boss"}, {"all": ["red_0", "red_1", "blue[0]"], "boss": ["red_boss"]}),
        ({"blue[0]": "red_0"}, {"red_0": ["red_0", "blue[0]"], "red_1": ["red_1"], "red_boss": ["red_boss"]}),
    ],
)
def test_agents_map_to_policies(policies, teams):
    assert assign_policies(SPACES, policies) == teams


@pytest.mark.parametrize(
    ("policies", "message"),
    [({"red_*": "red"}, "red_0 and red_boss cannot share"), ({"red_bos": "x"}, "Did you mean red_boss")],
)
def test_impossible_mappings_are_refused(policies, message):
    with pytest.raises(UsageError, match=message):
        assign_policies(SPACES, policies)


@pytest.mark.parametrize("override", ["env.policies=share", "env.policies={team:[a,b]}", "env.policies=[a]"])
def test_a_malformed_mapping_is_a_config_error(cli, override):
    result = cli(*small("Relay", override))
    assert result.returncode == 2 and "env.policies" in result.stderr
