"""A batched problem's rollout, and joining those of several sizes into one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.collect.problem_calls import Group
from rlrun.collect.rollout import Rollout
from rlrun.envs.instances import by_leaf, extent
from rlrun.models.graph_convention import ACTION_MASK, NODE_MASK, POINTERS


@dataclass(frozen=True)
class ProblemRollout(Rollout):
    """It keeps the instances as their problems gave them, in its own order, so that they can be solved again."""

    groups: Sequence[Group] = ()


def joined(rollouts: Sequence[ProblemRollout]) -> ProblemRollout:
    """Padded to the most steps and nodes. Only the model sees the padding, and the problem never does."""
    if len(rollouts) == 1:
        return rollouts[0]
    groups = [group for rollout in rollouts for group in rollout.groups]
    shapes = [extent(group.instances) for group in groups]
    statics = [
        {NODE_MASK: np.ones(shape, bool)} | by_leaf(g.instances) for g, shape in zip(groups, shapes, strict=True)
    ]
    obs = {}
    for name in rollouts[0].obs:
        parts = [rollout.obs[name] for rollout in rollouts]
        if name in POINTERS:  # N means nowhere, but would now be a padded node
            parts = [
                np.where(part == size, -1, part.astype(np.int64)) for part, (_, size) in zip(parts, shapes, strict=True)
            ]
        obs[name] = _joined(parts, 1)
    # A step that only pads time takes node 0, which must be legal for its log-probability to be finite.
    padding = ~_joined([np.ones_like(rollout.valid) for rollout in rollouts], 1)
    obs[ACTION_MASK][..., 0][padding] = 1
    names = ("actions", "log_probs", "values", "next_values", "rewards", "ends", "valid")
    columns: dict[str, Any] = {name: _joined([getattr(rollout, name) for rollout in rollouts], 1) for name in names}
    columns["ends"] |= padding
    static = {name: _joined([static[name] for static in statics], 0) for name in statics[0]}
    return ProblemRollout(obs, obs[ACTION_MASK] != 0, **columns, static=static, groups=groups)


def _joined(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Concatenated along `axis`, with every other axis filled up with zeros."""
    shape = np.max([array.shape for array in arrays], 0)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    whole, begin = np.zeros(shape, arrays[0].dtype), 0
    for array in arrays:
        place = [slice(length) for length in array.shape]
        place[axis] = slice(begin, begin := begin + array.shape[axis])
        whole[tuple(place)] = array
    return whole
