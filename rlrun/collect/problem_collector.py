"""Collecting whole solutions of a batched problem."""

from typing import Any

import numpy as np
import torch

from rlrun.collect.collector import Collected, Collector
from rlrun.collect.decoding import NODES, first_choices, unroll
from rlrun.collect.problem_calls import generate
from rlrun.collect.rollout import Rollout
from rlrun.envs.problem import Problem
from rlrun.envs.spec import SOLE_POLICY
from rlrun.models.policy import Policy


class ProblemCollector(Collector):
    """Samples without gradients and records each decision's inputs, so that updates need no problem."""

    def __init__(self, problem: Problem, policy: Policy, instances: int, starts: int, rng: np.random.Generator) -> None:
        self.problem, self.policy, self.instances, self.starts, self.rng = (
            problem,
            policy,
            instances,
            starts,
            rng,
        )

    def collect(self) -> Collected:
        device = next(self.policy.parameters()).device
        instances = generate(self.problem, self.instances, self.rng)
        nodes = torch.as_tensor(instances, device=device)
        rng = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))
        first = first_choices(self.problem, nodes, self.starts, rng) if self.starts > 1 else None
        obs, *columns = zip(*unroll(self.policy, self.problem, nodes, self.starts, first, rng), strict=True)
        masks, actions, log_probs, values, rewards, valid = (torch.stack(c).cpu().numpy() for c in columns)
        returns, lengths = rewards.sum(0), valid.sum(0)
        following = np.concatenate([valid[1:], np.zeros_like(valid[:1])])
        next_values = np.where(following, np.roll(values, -1, 0), np.float32(0))
        # A forced first node is no decision of the policy's; its reward goes to the next one.
        kept = slice(1 if first is not None and len(valid) > 1 else 0, None)
        if kept.start:
            rewards[1] += rewards[0]
        rollout = Rollout(
            {name: torch.stack([step[name] for step in obs[kept]]).cpu().numpy() for name in obs[0]},
            masks[kept],
            actions[kept],
            log_probs[kept],
            values[kept],
            next_values[kept],
            rewards[kept],
            ~following[kept],
            valid[kept],
            static={NODES: instances},
        )
        return Collected({SOLE_POLICY: rollout}, int(lengths.sum()), returns.ravel().tolist(), lengths.ravel().tolist())

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        self.rng.bit_generator.state = state["rng"]
        return 0
