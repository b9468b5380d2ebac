"""Finding the cause of an unsound step of a batched problem."""

import numpy as np
from gymnasium import spaces
from torch import Tensor

from rlrun.collect.problem_calls import check_rows
from rlrun.envs.actions import ActionLayout
from rlrun.guards.records import EnvError, Fault
from rlrun.guards.values import OBSERVATION_LIMIT, REWARD_LIMIT
from rlrun.models.policy import Tensors

# No solution needs more choices than this many for each node.
MAX_STEPS_PER_NODE = 20


def check_observation(obs: Tensors, valid: Tensor, time: int) -> None:
    """Raises for a number that is not finite, or a solution in progress that has no legal action."""
    for name, values in obs.items():
        check_rows(values.float().cpu().numpy(), name, OBSERVATION_LIMIT, "obs", time)
    mask = obs["obs.action_mask"].bool()
    for instance, _ in (valid & ~mask.any(-1)).nonzero()[:1].tolist():
        try:
            ActionLayout(spaces.Discrete(mask.shape[-1])).read_mask(np.zeros(mask.shape[-1], bool))
        except EnvError as error:
            record = error.record()
            record.env_index, record.env_step = instance, time
            raise Fault(record) from None


def check_rewards(rewards: Tensor, time: int) -> None:
    check_rows(rewards.cpu().numpy(), "reward", REWARD_LIMIT, "reward", time + 1)


def too_long() -> Fault:
    error = EnvError(
        "episode_too_long",
        f"a solution is not complete after {MAX_STEPS_PER_NODE} choices for each node.",
        "Make the problem's step() report `done`, and mask nodes that bring no progress.",
    )
    return Fault(error.record())
