"""Transitions across turns, against values worked out by hand."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.algos.estimators import Gae
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.group import FaultPolicy
from rlrun.envs.multiagent.adapters import AecAdapter, RllibAdapter
from rlrun.envs.multiagent.group import MultiAgentGroup
from tests.envs.turn_envs import AsAec, AsRllib, Elimination, Script, TakingTurns

FORMS = {
    "parallel": lambda game, **kwargs: game(**kwargs),
    "aec": lambda game, **kwargs: AecAdapter(AsAec(game.__name__, **kwargs)),
    "rllib": lambda game, **kwargs: RllibAdapter(AsRllib({"game": game.__name__, **kwargs})),
}
# Each of Script's transitions: its observation, its reward, and the next observation.
SCRIPT = {"a": [(0, 1 + 2 + 4, 3), (3, 8, 4), (4, 16 + 32, 6)], "b": [(1, 1, 2), (2, 2 + 3 + 4, 5), (5, 5, 6)]}


class ValuesOfTheClock:
    """A state is worth 100 plus the time."""

    policy = SimpleNamespace(memory_size=0)

    def refresh(self):
        pass

    def act(self, obs, mask, noise):
        times = obs["obs"].reshape(-1).astype(np.float32)
        return times.astype(np.int64)[:, None] % 2, -times, 100 + times


def collector(make, steps, group=MultiAgentGroup, copies=1, whole=False, resets=0):
    envs = group(make, copies, lambda copy, episode: copy + episode, FaultPolicy(True, resets), "shared")
    made = StepCollector(envs, {"shared": ValuesOfTheClock()}, Horizon(steps, whole, 99), np.random.default_rng(0))
    made.start()
    return made


def of(rollout, slot, array):
    return array[:, 0, slot][rollout.valid[:, 0, slot]].ravel().tolist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("truncates", [False, True])
def test_returns_across_turns_are_discounted_once_a_turn(form, truncates):
    collected = collector(lambda: FORMS[form](Script, truncates=truncates), 6).collect()
    rollout = collected.rollouts["shared"]
    targets = Gae(0.5, 1.0).estimate(rollout).values
    # a earns 7, 8 and 48, and b 1, 9 and 5. A time limit adds half of the last state's 106 to the last of them.
    assert of(rollout, 0, targets) == ([36.25, 58.5, 101] if truncates else [23, 32, 48])
    assert of(rollout, 1, targets) == ([20, 38, 58] if truncates else [6.75, 11.5, 5])
    # What b is paid before its first turn would count too, but is 0.
    assert collected.agent_returns == {"a": [63], "b": [15]}


@settings(max_examples=25)
@given(steps=st.integers(1, 13), truncates=st.booleans(), form=st.sampled_from(list(FORMS)), copies=st.integers(1, 2))
def test_wherever_rollouts_end_each_transition_comes_once_and_whole(steps, truncates, form, copies):
    made = collector(lambda: FORMS[form](Script, truncates=truncates), steps, copies=copies)
    rollouts = [made.collect().rollouts["shared"] for _ in range(6)]
    for slot, expected in enumerate(SCRIPT.values()):
        obs, rewards, reached = map(list, zip(*expected * steps, strict=True))

        def column(pick, slot=slot):
            return [value for rollout in rollouts for value in of(rollout, slot, pick(rollout))]

        assert column(lambda r: r.obs["obs"]) == obs == column(lambda r: -r.log_probs)
        assert column(lambda r: r.rewards) == rewards
        assert column(lambda r: r.next_obs()["obs"]) == reached or (form == "rllib" and not truncates)
        assert column(lambda r: r.ends) == [time == 6 for time in reached]
        assert column(lambda r: r.terminated()) == [time == 6 and not truncates for time in reached]
        assert column(lambda r: r.next_values) == [(100 + time) * (time < 6 or truncates) for time in reached]


@pytest.mark.parametrize("steps", [1, 4, 6])
def test_states_follow_the_turns(steps):
    made = collector(lambda: Script(truncates=True), steps, functools.partial(MultiAgentGroup, state_source="auto"))
    for rollout in (made.collect().rollouts["shared"] for _ in range(6)):
        assert (rollout.states == -rollout.obs["obs"])[rollout.valid].all()
        assert (rollout.next_states() == -rollout.next_obs()["obs"])[rollout.valid].all()


@pytest.mark.parametrize("form", ["parallel", "aec"])
def test_an_agent_that_is_put_out_off_its_turn_gets_its_last_reward(form):
    rollout = collector(lambda: FORMS[form](Elimination), 1, whole=True).collect().rollouts["shared"]
    assert [of(rollout, slot, rollout.rewards) for slot in range(3)] == [[-5], [0, 0, 1], [0, 1]]
    assert [of(rollout, slot, rollout.terminated())[-1] for slot in range(3)] == [True] * 3


def test_a_time_limit_that_names_only_the_last_mover_holds_for_those_who_wait():
    class Terse(Script):
        def step(self, actions):
            obs, rewards, _, over, infos = super().step(actions)
            told = [*actions, *self.agents]
            return {a: obs[a] for a in told}, rewards, {}, {a: over[a] for a in told}, infos

    rollout = collector(lambda: Terse(truncates=True), 6).collect().rollouts["shared"]
    assert of(rollout, 0, rollout.next_values) == [103, 104, 104]
    assert not rollout.terminated().any()


def test_a_fault_drops_the_open_turns_and_no_others():
    rollout = collector(lambda: TakingTurns("controller"), 6, resets=1).collect().rollouts["shared"]
    assert rollout.valid[:, 0].tolist() == [[True, True], [True, True], [False, False]]
    assert np.isfinite(rollout.rewards[rollout.valid]).all()
