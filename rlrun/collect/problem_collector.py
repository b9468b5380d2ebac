"""Collecting whole solutions of a batched problem, and joining those of several sizes into one rollout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlrun.collect.collector import Collected, Collector
from rlrun.collect.decoding import first_choices, unroll
from rlrun.collect.instances import InstanceSource
from rlrun.collect.problem_calls import InstanceGroup
from rlrun.collect.rollout import InstanceRollout
from rlrun.envs.instances import as_tensors, by_leaf, extent
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.models.graph_convention import ACTION_MASK, NODE_MASK, POINTERS
from rlrun.models.policy import Policy


@dataclass(frozen=True)
class ProblemRollout(InstanceRollout):
    """It keeps the instances as their problems gave them, in its own order, so that they can be solved again."""

    groups: Sequence[InstanceGroup] = ()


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
    whole = np.zeros(shape, arrays[0].dtype)
    begin = 0
    for array in arrays:
        place = [slice(length) for length in array.shape]
        place[axis] = slice(begin, begin := begin + array.shape[axis])
        whole[tuple(place)] = array
    return whole


class ProblemCollector(Collector):
    """Samples without gradients and records each decision's inputs, so that updates need no problem."""

    def __init__(
        self,
        source: InstanceSource,
        policy: Policy,
        instances: int,
        starts: int,
        rng: np.random.Generator,
        forced: bool = True,
    ) -> None:
        """If `forced`, each of an instance's several solutions begins at another node."""
        self.forced = forced and starts > 1
        self.source = source
        self.policy = policy
        self.rng = rng
        self.instances = instances
        self.starts = starts

    def collect(self) -> Collected:
        """Draw instances, and sample whole solutions of each."""
        rollouts, *episodes = zip(*map(self._solve, self.source.draw(self.instances, self.rng)), strict=True)
        returns, lengths = (np.concatenate(column).ravel() for column in episodes)
        return Collected({SOLE_POLICY: joined(rollouts)}, int(lengths.sum()), returns.tolist(), lengths.tolist())

    def _solve(self, group: InstanceGroup) -> tuple[ProblemRollout, np.ndarray, np.ndarray]:
        """With each solution's return and length [B, S]."""
        device = next(self.policy.parameters()).device
        instances = as_tensors(group.instances, device)
        rng = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))
        first = first_choices(group.problem, instances, self.starts, rng) if self.forced else None
        obs, *columns = zip(*unroll(self.policy, group.problem, instances, self.starts, first, rng), strict=True)
        masks, actions, log_probs, values, rewards, valid = (torch.stack(c).cpu().numpy() for c in columns)
        returns = rewards.sum(0) * self.source.units(group)[:, None]  # as evaluations report them
        lengths = valid.sum(0)
        following = np.concatenate([valid[1:], np.zeros_like(valid[:1])])
        next_values = np.where(following, np.roll(values, -1, 0), np.float32(0))
        # A forced first node is no decision of the policy's; its reward goes to the next one.
        kept = slice(1 if first is not None and len(valid) > 1 else 0, None)
        if kept.start:
            rewards[1] += rewards[0]
        rollout = ProblemRollout(
            {name: torch.stack([step[name] for step in obs[kept]]).cpu().numpy() for name in obs[0]},
            masks[kept],
            actions[kept],
            log_probs[kept],
            values[kept],
            next_values[kept],
            rewards[kept],
            ~following[kept],
            valid[kept],
            static=by_leaf(group.instances),
            groups=[group],
        )
        return rollout, returns, lengths

    def state_dict(self) -> dict[str, Any]:
        """Its generator's state, from which all instances and samples follow."""
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """Restore the generator. No episode outlasts an iteration."""
        self.rng.bit_generator.state = state["rng"]
        return 0
