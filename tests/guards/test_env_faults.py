import json

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.guards.diagnostics import Fault
from tests import toys
from tests.envs import toy_envs

SHORT = ["env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=1", "total_steps=256"]


@pytest.mark.parametrize(
    ("fault", "code", "field", "words"),
    [
        ("nan_obs", "obs_not_finite", "obs[2]", "NaN"),
        ("inf_obs", "obs_not_finite", "obs[2]", "-inf"),
        ("huge_obs", "obs_too_large", "obs[2]", "1e+300 in obs[2], too large for float32"),
        ("short_obs", "obs_shape", "obs", "shape (1,), but declared (4,)"),
        ("narrow_obs", "obs_shape", "obs", "shape (3,), but declared (4,)"),
        ("none_obs", "obs_invalid", "obs", "None"),
        ("nan_reward", "reward_not_finite", "reward", "NaN"),
        ("huge_reward", "reward_too_large", "reward", "too large for float32"),
        ("no_reward", "reward_invalid", "reward", "None"),
        ("two_rewards", "reward_invalid", "reward", "shape (2,)"),
        ("no_flag", "flag_invalid", "terminated", "None"),
        ("four_values", "old_gym_api", None, "old Gym API"),
        ("raises", "env_raised", None, 'raise ZeroDivisionError("the simulator broke")'),
        ("no_action", "no_legal_action", "action_mask", "no legal action"),
        ("long_mask", "mask_invalid", "action_mask", "(3,)"),
        ("nan_mask", "mask_invalid", "action_mask", "nan"),
    ],
)
def test_a_stop_names_cause_place_and_fix(train, capfd, fault, code, field, words):
    run = train(*toys.env("Faulty", fault=fault), *SHORT, "model.normalize_obs=true")
    record = json.loads((run.dir / "run.json").read_text())["fault"]
    assert (run.status, run.exit_code, record["code"], record.get("field")) == ("failed", 3, code, field)
    assert (record["source"], record["env_index"], record["env_step"], record["episode"]) == ("env", 0, 45, 5)
    assert record["hint"] and record["last_action"] in (0, 1)
    shown = capfd.readouterr().err
    assert words in shown and "copy 0, its step 45" in shown and "rlrun explain" in shown
    assert all(tensor.isfinite().all() for tensor in toys.weights(run).values())


def test_a_final_observation_is_checked_too(train):
    assert train(*toys.env("Faulty", fault="nan_obs", at=40), *SHORT).record["fault"]["env_step"] == 40


@pytest.mark.parametrize(("fault", "at"), [("boxed_reward", 45), ("no_action", 40)])
def test_a_boxed_reward_and_a_terminal_state_without_actions_are_no_faults(train, fault, at):
    assert train(*toys.env("Faulty", fault=fault, at=at), *SHORT).status == "finished"


def test_a_registered_env_with_the_old_api_is_recognised(train):
    gym.register("OldApi-v0", toy_envs.Faulty, max_episode_steps=50, kwargs={"fault": "four_values", "at": 1})
    fault = train("env.id=OldApi-v0", *SHORT).record["fault"]
    assert (fault["code"], fault["phase"]) == ("old_gym_api", "check")


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("raises", "env_raised", "toy_envs.py"),
        ("dies", "worker_died", "SIGKILL"),
        ("hangs", "worker_hung", "time.sleep"),
    ],
)
def test_an_async_worker_that_fails_stops_the_run_and_leaves_nothing(train, fault, code, words):
    process = psutil.Process()
    before = process.children(recursive=True)
    run = train(*toys.env("Faulty", fault=fault), *SHORT, "env.num_envs=1", "env.vectorization=async", "env.timeout=3")
    record = run.record["fault"]
    assert (record["code"], record["env_index"], record["env_step"]) == (code, 0, 45)
    assert words in record["message"] + record.get("details", "")
    assert process.children(recursive=True) == before


@pytest.mark.parametrize("setting", ["algo=ppo", "algo=reinforce"])
@pytest.mark.parametrize("fault", ["nan_obs", "raises"])
def test_reset_drops_and_counts_the_faults_of_a_flaky_env(train, setting, fault):
    flaky = toys.env("Faulty", fault=fault, at=45, every=True)
    run = train(*flaky, *SHORT, setting, "guards.on_env_fault=reset")
    assert (run.status, toys.codes(run), run.metrics["guards/skipped_updates"]) == ("finished", ["env_restarted"], 0)
    assert run.metrics["guards/env_resets"] == 2 * (run.record["steps"] // 2 // 45)


@pytest.mark.slow
def test_reset_replaces_a_dead_worker(train):
    flaky = [*toys.env("Faulty", fault="dies", at=45), "env.num_envs=1", "env.vectorization=async", "total_steps=64"]
    assert train(*SHORT, *flaky, "guards.on_env_fault=reset").metrics["guards/env_resets"] == 1


def test_a_flaky_env_that_never_gets_to_an_end_trains_and_is_evaluated(train):
    flaky = toys.env("Faulty", fault="nan_obs", at=25, every=True, length=99)
    run = train(*flaky, *SHORT, "total_steps=640", "guards.on_env_fault=reset")
    assert (run.status, run.metrics["guards/env_resets"], run.record["eval"]["cut_episodes"]) == ("finished", 24, 2)


def test_a_copy_that_keeps_failing_still_stops_the_run(train):
    run = train(*toys.env("Faulty", fault="nan_reward", at=5, every=True), *SHORT, "guards.on_env_fault=reset")
    assert (run.record["fault"]["env_step"], run.exit_code) == (55, 3)


def test_an_endless_episode_stops_a_run_that_needs_whole_ones(train):
    fault = train(*toys.env("Constant", length=0), "algo=reinforce", "algo.max_episode_steps=50").record["fault"]
    assert (fault["code"], fault["env_step"]) == ("episode_too_long", 50)
    assert "algo.max_episode_steps" in fault["hint"]


def test_an_env_that_reuses_its_buffer_trains_the_same(train):
    assert toys.same_weights(*(train(*toys.env("Guess", reuse=reuse), *SHORT) for reuse in (True, False)))


BOXES = st.lists(st.integers(1, 3), max_size=3).map(lambda shape: spaces.Box(-1, 1, tuple(shape), np.float64))
NESTED = st.recursive(
    BOXES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["a", "ab", "pole"]), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(NESTED, st.integers(0, 3), st.integers(1, 12), st.sampled_from([np.nan, np.inf, -1e300, 1e25]), st.data())
def test_a_planted_value_is_named_exactly(space, copy, step, bad, data):
    path, name, leaf = [], "obs", space
    while not isinstance(leaf, spaces.Box):
        key = data.draw(st.sampled_from(list(leaf) if isinstance(leaf, spaces.Dict) else range(len(leaf))))
        path, name, leaf = [*path, key], name + (f".{key}" if isinstance(key, str) else f"[{key}]"), leaf[key]
    index = [data.draw(st.integers(0, size - 1)) for size in leaf.shape]
    numbers = iter(range(4))

    class Planted(toy_envs.Guess):
        observation_space = space

        def __init__(self):
            super().__init__(length=5)
            self.number = next(numbers)

        def observe(self):
            obs = target = space.sample()
            for key in path:
                target = target[key]
            if (self.number, self.calls) == (copy, step):
                target[tuple(index)] = bad
            return obs

    envs = EnvGroup(Planted, 4, lambda *_: 0, FaultPolicy())
    envs.start()
    with pytest.raises(Fault) as caught, np.errstate(over="ignore"):
        for _ in range(12):
            envs.buffers["policy"].snapshot()
            envs.step({"policy": torch.zeros(4, 1).long().numpy()}, range(4))
    record = caught.value.record
    assert (record.env_index, record.env_step, record.field) == (copy, step, name + (str(index) if index else ""))
