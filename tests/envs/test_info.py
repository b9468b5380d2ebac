import json

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlrun.envs.info import NO_AGENT, EpisodeInfo, InfoReader, may_give_flag, number


@pytest.mark.parametrize("value", [True, 1, 1.0, np.True_, np.int8(1), np.float32(1), np.array(1), torch.tensor(1.0)])
def test_numbers_and_booleans_count(value):
    assert number(value) == 1.0


@pytest.mark.parametrize("value", ["1", np.str_("1"), None, [1], np.ones(1), {"a": 1}, 1j, 10**400])
def test_other_values_are_skipped(value):
    assert number(value) is None


def episode(reader, *infos):
    seen = EpisodeInfo()
    for info in infos:
        seen.last = info
        reader.tally(seen, NO_AGENT, info)
    return reader.read(seen)


@pytest.mark.parametrize(
    ("how", "value", "empty"), [("sum", 6, 0), ("mean", 2, None), ("min", -1, None), ("max", 4, None)]
)
def test_reductions_leave_out_steps_without_the_key(how, value, empty):
    reader = InfoReader({"x": how})
    assert episode(reader, {"x": 4}, {}, {"x": -1}, None, {"x": 3}) == {"x": value}
    assert episode(reader, {}).get("x") == empty


def test_nan_is_left_out_with_one_warning():
    warnings = []
    reader = InfoReader({"x": "sum"}, warnings.append)
    assert episode(reader, {"x": 1}, {"x": np.nan}, {"x": 2, "y": np.inf, "z": 5}) == {"x": 3, "z": 5}
    assert [(warning.code, warning.field) for warning in warnings] == [("info_not_finite", "info['x']")]


@pytest.mark.parametrize("true", [True, np.True_, 1, 1.0])
def test_an_episode_that_lacks_a_flag_counts_as_false_and_one_that_lacks_a_number_not_at_all(true):
    reader = InfoReader()
    infos = [episode(reader, info) for info in ({}, {"won": true, "seconds": 1}, {}, {"won": true, "seconds": 5}, {})]
    assert reader.means(infos) == {"won": 0.4, "seconds": 3}
    resumed = InfoReader()
    resumed.load_state_dict(reader.state_dict())
    assert resumed.means([episode(resumed, {})]) == {"won": 0}


@pytest.mark.parametrize(("how", "value"), [("sum", 1), ("mean", 0.25), ("min", 0), ("max", 1)])
def test_a_step_that_lacks_a_flag_counts_as_false(how, value):
    reader = InfoReader({"crash": how})
    infos = [episode(reader, {}, {"crash": True}, {}, {}), episode(reader, {})]
    assert reader.means(infos) == {"crash": value / 2}


def test_an_agent_that_lacks_a_flag_counts_as_false():
    reader, first, second = InfoReader(), EpisodeInfo(), EpisodeInfo()
    first.agents = {"a": {"won": True, "seconds": 4}, "b": {}}
    second.agents = {"a": {}, "b": {}}
    means = reader.means([reader.read(first), reader.read(second)])
    assert means == {"won": 0.25, "won/a": 0.5, "won/b": 0, "seconds": 4, "seconds/a": 4}


class RareSuccess(gym.Env):
    """Episodes of one step. Those that succeed pay 1, and only they have the flag."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, "f"), {}

    def step(self, action):
        won = self.np_random.random() < 0.1
        return np.zeros(1, "f"), float(won), True, False, {"is_success": True} if won else {}


class NoSuccess(RareSuccess):
    def step(self, action):
        *result, info = super().step(action)
        if action > 1:
            info["docked"] = True
            info["seconds_to_dock"] = 1.5
            return *result, info
        return *result, {}


def test_a_flag_is_told_from_a_misspelling_and_a_measure_before_it_has_come():
    env = gym.wrappers.TimeLimit(NoSuccess(), 5)
    keys = [
        "is_success",
        "docked",
        "is_" + "sucess",
        "seconds_to_dock",
        "suc" + "cess",
    ]  # whole, this file would show them
    assert [may_give_flag(key, env) for key in keys] == [True, True, False, False, False]


def test_a_run_can_be_judged_by_a_success_that_has_not_come_yet(train):
    settings = ["env.num_envs=2", "algo.rollout_steps=2", "total_steps=8", "eval.episodes=2", "trainer.backend=torch"]
    run = train(f"env.id={__name__}:NoSuccess", *settings, "eval.metric=eval/info/is_success")
    assert run.record["best"]["value"] == run.record["eval_metric"]["value"] == 0


def rare_successes(num_envs):
    return gym.vector.SyncVectorEnv([RareSuccess] * num_envs)


@pytest.mark.parametrize("name", ["RareSuccess", "rare_successes"])
def test_a_rare_success_has_its_true_rate_in_every_figure(train, cli, name):
    settings = ["env.num_envs=2", "algo.rollout_steps=2", "algo.epochs=1", "total_steps=96", "trainer.log_every=8"]
    run = train(
        f"env.id={__name__}:{name}", *settings, "eval.episodes=4", "guards.enabled=false", "trainer.backend=torch"
    )
    for kind in ("train", "eval"):
        rows = [row for row in run.history if f"{kind}/return" in row]
        assert [row.get(f"{kind}/info/is_success", 0) for row in rows] == [row[f"{kind}/return"] for row in rows]
        assert all(f"{kind}/info/is_success" in row for row in rows[-3:])
    assert any(row["train/return"] for row in run.history if "train/return" in row)
    for episodes in (2, 50):
        again = json.loads(cli("eval", run.dir, "--json", "--episodes", episodes).stdout)
        assert again["info"] == {"is_success": again["mean_return"]}
