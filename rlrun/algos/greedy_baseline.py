"""The greedy-rollout baseline (Kool et al., 2019)."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlrun.algos.estimators import MovingAverage, Returns
from rlrun.algos.ranks import Ranks
from rlrun.collect.decoding import best_returns, unroll
from rlrun.collect.instances import InstanceSource
from rlrun.collect.problem_calls import InstanceGroup
from rlrun.collect.problem_collector import ProblemRollout
from rlrun.collect.rollout import Rollout
from rlrun.envs.instances import as_tensors
from rlrun.models.policy import Policy

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Challenge:
    """How often, in iterations, the policy is tested against the frozen one, and on how many instances."""

    every: int
    instances: int


def p_value_of_gain(gains: np.ndarray) -> float:
    """A one-sided paired t-test: how likely so large a mean gain is by chance."""
    from scipy.stats import ttest_1samp  # slow to import

    if np.ptp(gains) == 0:
        return 0.0 if gains[0] > 0 else 1.0
    return float(ttest_1samp(gains, 0, alternative="greater").pvalue)


class GreedyRollout(Returns):
    """The return of a frozen policy's greedy solution to the same instance.

    The policy replaces the frozen one whenever it is significantly better on fresh instances. An untrained
    policy is a poor baseline, so the moving average serves until the first challenge is due.
    """

    def __init__(
        self,
        gamma: float,
        decay: float,
        ranks: Ranks,
        policy: Policy,
        source: InstanceSource,
        challenge: Challenge,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(gamma)
        self.warm_up = MovingAverage(gamma, decay, ranks)
        self.ranks = ranks
        self.policy = policy
        self.source = source
        self.challenge = challenge
        self.rng = rng
        self.frozen: Policy | None = None
        self.iterations = 0
        self.figures: dict[str, float] = {}

    def baseline(self, returns: np.ndarray, rollout: Rollout) -> np.ndarray | float:
        """The frozen policy's greedy returns, after any challenge that is due."""
        if self.iterations and self.iterations % self.challenge.every == 0 and self._policy_wins():
            self._freeze(self.policy.state_dict())
            self.figures["baseline/replacements"] = self.figures.get("baseline/replacements", 0) + 1
        self.iterations += 1
        if self.frozen is None:
            return self.warm_up.baseline(returns, rollout)
        assert isinstance(rollout, ProblemRollout)
        return np.concatenate([self._greedy_returns(self.frozen, group) for group in rollout.groups])

    def _greedy_returns(self, policy: Policy, group: InstanceGroup) -> np.ndarray:
        instances = as_tensors(group.instances, next(policy.parameters()).device)
        steps = unroll(policy, group.problem, instances, 1, None, None)
        return torch.stack([step.rewards * self.gamma**t for t, step in enumerate(steps)]).sum(0).cpu().numpy()

    def _policy_wins(self) -> bool:
        if self.frozen is None:
            return True
        # Each rank solves a share, and all of them judge the whole.
        groups = self.source.draw(-(-self.challenge.instances // self.ranks.size), self.rng)
        new, old = (best_returns(p, groups, "greedy", 0) for p in (self.policy, self.frozen))
        self.figures["baseline/p_value"] = p_value_of_gain(np.concatenate(self.ranks.gather(new - old)))
        return self.figures["baseline/p_value"] < SIGNIFICANCE

    def _freeze(self, weights: dict[str, Any]) -> None:
        if self.frozen is None:
            self.frozen = copy.deepcopy(self.policy).requires_grad_(False)
        self.frozen.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})

    def metrics(self) -> dict[str, float]:
        """The latest p-value, and how often the frozen policy was replaced."""
        return dict(self.figures)

    def state_dict(self) -> dict[str, Any]:
        """With the frozen policy's weights, once there is one."""
        weights = None if self.frozen is None else {k: v.cpu().clone() for k, v in self.frozen.state_dict().items()}
        own = {
            "iterations": self.iterations,
            "figures": dict(self.figures),
            "rng": self.rng.bit_generator.state,
        }
        return {"averages": self.warm_up.averages} | own | {"frozen": weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Rebuilds the frozen policy too."""
        self.warm_up.averages = state["averages"]
        self.iterations = state["iterations"]
        self.figures = dict(state["figures"])
        self.rng.bit_generator.state = state["rng"]
        self.frozen = None
        if state["frozen"] is not None:
            self._freeze(state["frozen"])
