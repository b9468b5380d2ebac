"""Collecting whole solutions of a batched problem."""

from typing import Any

import numpy as np
import torch

from rlrun.collect.collector import Collected, Collector
from rlrun.collect.decoding import first_choices, unroll
from rlrun.collect.instance_sources import InstanceSource
from rlrun.collect.problem_calls import Group
from rlrun.collect.problem_rollout import ProblemRollout, joined
from rlrun.envs.instances import as_tensors, by_leaf
from rlrun.envs.spec import SOLE_POLICY
from rlrun.models.policy import Policy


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
        self.source, self.policy, self.rng = source, policy, rng
        self.instances, self.starts = instances, starts

    def collect(self) -> Collected:
        rollouts, *episodes = zip(*map(self._solve, self.source.draw(self.instances, self.rng)), strict=True)
        returns, lengths = (np.concatenate(column).ravel() for column in episodes)
        return Collected({SOLE_POLICY: joined(rollouts)}, int(lengths.sum()), returns.tolist(), lengths.tolist())

    def _solve(self, group: Group) -> tuple[ProblemRollout, np.ndarray, np.ndarray]:
        """With each solution's return and length [B, S]."""
        device = next(self.policy.parameters()).device
        instances = as_tensors(group.instances, device)
        rng = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))
        first = first_choices(group.problem, instances, self.starts, rng) if self.forced else None
        obs, *columns = zip(*unroll(self.policy, group.problem, instances, self.starts, first, rng), strict=True)
        masks, actions, log_probs, values, rewards, valid = (torch.stack(c).cpu().numpy() for c in columns)
        returns, lengths = rewards.sum(0), valid.sum(0)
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
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        self.rng.bit_generator.state = state["rng"]
        return 0
