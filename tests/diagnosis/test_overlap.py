"""Remembering the observations of training."""

from pathlib import Path

import numpy as np
import pytest

from rlrun.diagnosis.seen import SeenData
from tests.algos.replay_toys import assembled


@pytest.mark.parametrize("steps", [1, 7, 600])
def test_each_valid_observation_is_remembered_as_it_was_however_long_the_rollouts_are(steps):
    distinct = set()
    with assembled("env.id=CartPole-v1", "env.num_envs=2", f"algo.rollout_steps={steps}") as module:
        seen = SeenData(module.task.specs, hashed=True)
        for _ in range(3):
            rollout = module.collector.collect().rollouts["policy"]
            rollout.valid[0, 1] = False
            distinct |= set(map(bytes, rollout.obs["obs"][rollout.valid]))
            seen.add({"policy": rollout}, 0)
            rollout.obs["obs"][:] = 0
            rollout.valid[:] = False
    assert len(np.unique(seen.state_dict()["observations"]["training"])) == len(distinct) == 3 * (2 * steps - 1)


@pytest.mark.parametrize("env", ["cartpole", "tsp"])
def test_what_another_kind_of_task_has_seen_is_no_obstacle(env):
    with assembled(f"env={env}", "trainer.backend=torch") as module:
        before = str(module.task.seen_data())
        module.task.check_weights({"seen_data": "digests of prompts"}, Path())
        assert str(module.task.seen_data()) == before
