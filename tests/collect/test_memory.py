"""Where a policy's state moves and where it is cleared, seen through a model that counts its steps."""

import functools

import gymnasium as gym
import numpy as np
import pytest

from rlrun.collect.actor import TorchActor
from rlrun.collect.episodes import EpisodeLimit, play_episodes
from rlrun.collect.opponents import SeatedActor
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.drivers.vector.driver import VectorDriver
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.models.custom import CustomRecurrentNetwork
from rlrun.models.recurrence import RecurrentPolicy
from rlrun.models.sequences import MEMORY, PLACE, runs
from tests.cues import DelayedCue
from tests.envs.turn_envs import Script
from tests.memory_toys import Counter


def counting(envs, sequence_length=64):
    ((name, spec),) = envs.specs.items()
    network = CustomRecurrentNetwork(spec, Counter(spec.observation_space, spec.action_space), True)
    return {name: TorchActor(RecurrentPolicy(spec, network, 0.0, False, sequence_length))}


def rollouts(envs, steps, count, whole=False, **options):
    collector = StepCollector(envs, counting(envs, **options), Horizon(steps, whole, 99), np.random.default_rng(0))
    collector.start()
    return [rollout for _ in range(count) for rollout in collector.collect().rollouts.values()]


def cues(copies=1, **options):
    return EnvGroup(lambda: DelayedCue(**options), copies, lambda copy, episode: copy + episode, FaultPolicy())


def turns(**options):
    return MultiAgentGroup(lambda: Script(**options), 1, lambda *_: 0, FaultPolicy(), "shared")


def lengths(rollout):
    return runs(rollout.flattened(rollout.obs[PLACE]))[2].tolist()


def test_the_state_outlasts_a_rollout_ends_with_its_episode_and_is_not_moved_by_a_bootstrap():
    first, second = rollouts(cues(delay=2, time_limit=True), 4, 2)
    assert [rollout.values.ravel().tolist() for rollout in (first, second)] == [[0, 1, 2, 0], [1, 2, 0, 1]]
    assert [rollout.next_values.ravel().tolist() for rollout in (first, second)] == [[1, 2, 3, 1], [2, 3, 1, 2]]
    assert first.obs[MEMORY].ravel().tolist() == [0, 1, 2, 0]
    assert first.next_obs()[MEMORY].ravel().tolist() == [1, 2, 3, 1]
    assert (lengths(first), lengths(second)) == ([3, 1], [2, 2])


def test_sequences_are_cut_at_their_length_and_the_state_is_not():
    (rollout,) = rollouts(cues(2, delay=4), 6, 1, sequence_length=2)
    assert lengths(rollout) == [2, 2, 1, 1] * 2
    assert rollout.values[:, 1, 0].tolist() == [0, 1, 2, 3, 4, 0]


def test_a_copy_that_waits_for_the_others_whole_episodes_begins_from_nothing():
    delays = iter([1, 4])
    envs = EnvGroup(lambda: DelayedCue(next(delays)), 2, lambda *_: 0, FaultPolicy())
    for rollout in rollouts(envs, 1, 2, whole=True):
        assert [rollout.values[:, copy][rollout.valid[:, copy]].tolist() for copy in (0, 1)] == [[0, 1], [*range(5)]]


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_envs_reset_is_no_step_to_remember(mode):
    def make():
        copies = [functools.partial(DelayedCue, delay, time_limit=True) for delay in (1, 2)]
        return gym.vector.SyncVectorEnv(copies, autoreset_mode=mode)

    (rollout,) = rollouts(EnvGroup(make, 0, lambda *_: 0, FaultPolicy(), VectorDriver), 9, 1)
    assert rollout.values[:, 1][rollout.valid[:, 1]][:7].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert (rollout.next_values == rollout.values + 1)[rollout.valid].all()


def test_a_copy_that_is_restarted_after_a_fault_forgets():
    class Failing(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            obs, reward, *rest = super().step(action)
            return obs, np.nan if self.steps == 3 else reward, *rest

    (rollout,) = rollouts(EnvGroup(lambda: Failing(DelayedCue()), 1, lambda *_: 0, FaultPolicy(True, 1)), 5, 1)
    assert (rollout.flattened(rollout.values).tolist(), lengths(rollout)) == ([0, 1, 0, 1], [2, 2])


@pytest.mark.parametrize("steps", [1, 2, 4, 12])
def test_an_agent_that_waits_for_its_turn_keeps_its_state(steps):
    collected = rollouts(turns(truncates=True), steps, 12 // steps)
    for slot in (0, 1):
        seen = [
            (r.values[..., slot][own], r.next_values[..., slot][own]) for r in collected for own in [r.valid[..., slot]]
        ]
        assert np.concatenate(seen, 1).tolist() == [[0, 1, 2] * 2, [1, 2, 3] * 2]


class Watched(TorchActor):
    def __init__(self, policy):
        super().__init__(policy)
        self.states = []

    def act(self, obs, mask, noise):
        self.states.append(obs[MEMORY].ravel().tolist())
        return super().act(obs, mask, noise)


@pytest.mark.parametrize(("cut", "expected"), [(9, [0, 1, 2] * 2), (2, [0, 1] * 2)])
def test_each_evaluation_episode_begins_from_nothing_also_after_a_cut(cut, expected):
    envs = cues(delay=2)
    actor = Watched(counting(envs)["policy"].policy)
    play_episodes(envs, {"policy": actor}, 2, EpisodeLimit(cut))
    assert np.ravel(actor.states).tolist() == expected


def test_a_copy_that_pauses_for_another_keeps_its_state():
    envs = cues(2, delay=3)
    actor = Watched(counting(envs)["policy"].policy)
    episodes = play_episodes(envs, {"policy": actor}, 2, EpisodeLimit(2, patience=9))
    assert [(episode.length, episode.cut) for episode in episodes] == [(4, False)] * 2
    assert [states[1] for states in actor.states] == [0, 1, 2, 2, 2, 3]


def test_in_a_match_each_seat_keeps_its_own_players_state():
    envs = turns()
    actor = Watched(counting(envs)["shared"].policy)

    def rival(obs, mask, rows):
        return np.zeros((rows, 1), np.int64), np.zeros(rows), np.zeros(rows), obs[MEMORY] + 10

    play_episodes(envs, {"shared": SeatedActor(actor, "a", rival)}, 1, EpisodeLimit(99))
    assert actor.states == [[0, 0], [1, 0], [1, 10], [1, 20], [2, 20], [3, 20]]
