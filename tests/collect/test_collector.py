import itertools

import numpy as np
import pytest

from rlrun.algos.estimators import Gae
from rlrun.collect.actor import TorchActor
from rlrun.collect.episodes import EpisodeLimit, play_episodes
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.models.custom import CustomNetwork
from rlrun.models.policy import FlatPolicy
from tests import toys
from tests.envs import toy_envs


def setup(make, copies=1, resets=0):
    envs = EnvGroup(make, copies, lambda copy, episode: 100 * episode + copy, FaultPolicy(True, resets))
    spec = envs.specs["policy"]
    network = CustomNetwork(spec, toys.Net(spec.observation_space, spec.action_space, "value_10"), True)
    return envs, {"policy": TorchActor(FlatPolicy(spec, network, 0.0, False))}


def collect(make, steps, copies=1, whole=False, resets=0):
    collector = StepCollector(*setup(make, copies, resets), Horizon(steps, whole, 100), np.random.default_rng(0))
    collector.start()
    return collector.collect()


@pytest.mark.parametrize(("truncate", "target"), [(True, 10), (False, 1)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(truncate, target):
    rollout = collect(lambda: toy_envs.Constant(1, truncate), 4).rollouts["policy"]
    assert Gae(0.9, 0.95).estimate(rollout).values.ravel() == pytest.approx([target] * 4)


def test_no_reset_step_enters_a_rollout():
    collected = collect(lambda: toy_envs.Constant(3), 7)
    rollout = collected.rollouts["policy"]
    assert rollout.rewards.ravel().tolist() == [1] * 7
    assert rollout.obs["obs"][:, 0, 0, 0].tolist() == [0, 0.5, 0.5, 0, 0.5, 0.5, 0]
    assert (collected.returns, collected.steps) == ([3, 3], 7)


def test_whole_episodes_play_each_copy_to_an_end():
    lengths = iter([2, 7])
    collected = collect(lambda: toy_envs.Constant(next(lengths)), 3, copies=2, whole=True)
    assert collected.rollouts["policy"].valid.sum(0).ravel().tolist() == [4, 7]
    assert (sorted(collected.lengths), collected.steps) == ([2, 2, 7], 11)


def test_the_raw_sample_is_stored_and_only_the_envs_copy_is_clipped():
    rollout = collect(toy_envs.Aim, 200).rollouts["policy"]
    actions = rollout.actions.ravel()
    assert np.abs(actions).max() > 1.5
    assert rollout.rewards.ravel() == pytest.approx(-np.abs(actions.clip(-1, 1) - 0.3), abs=1e-6)


@pytest.mark.parametrize(("whole", "lost"), [(False, [12]), (True, [10, 11, 12])])
def test_a_faulty_step_is_dropped_and_with_it_a_whole_episode(whole, lost):
    rollout = collect(lambda: toy_envs.Faulty("nan_obs", at=13), 20, whole=whole, resets=3).rollouts["policy"]
    assert np.flatnonzero(~rollout.valid.ravel()).tolist() == lost
    assert np.isfinite(rollout.obs["obs"]).all()


def test_ten_episodes_on_four_copies_follow_quotas_not_speed():
    lengths = itertools.cycle([1, 20, 3, 50])
    envs, actors = setup(lambda: toy_envs.Constant(next(lengths)), 4)
    episodes = play_episodes(envs, actors, 10, EpisodeLimit(40))
    cut = sum(episode.cut for episode in episodes)
    assert ([episode.length for episode in episodes], cut) == ([1, 20, 3, 40, 1, 20, 3, 40, 1, 20], 2)
