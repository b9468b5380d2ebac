"""A time limit at which the env pays for the whole episode, as for a harvest, is the task's true end."""

import dataclasses
import math

import numpy as np

from rlrun.collect.rollout import Rollout
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.models.normalizer import ROUNDING

LEAST_STEPS = 32  # before their range says what an ordinary reward is
LEAST_PAYOFFS = 3
WATCHED_ENDS = 100  # episodes, after which a further look would only cost time


class FinalPayoffs:
    """Turns truncations into terminations, once a few of them have brought rewards far beyond any other step's.

    The state after such a step looks like the one before it. A value that bootstraps from it counts the payoff again,
    and grows to payoff / (1 - gamma), beside which the other rewards vanish.
    """

    def __init__(self, agent: str | None, warn: Warn) -> None:
        self.agent = agent
        self.warn = warn
        self.seen = {"steps": 0, "low": math.inf, "high": -math.inf, "ends": 0, "payoffs": 0}

    def corrected(self, rollout: Rollout) -> Rollout:
        """`rollout`, without bootstrapping at time limits if they have been seen to pay."""
        if rollout.final is None:
            return rollout
        if self.seen["payoffs"] < LEAST_PAYOFFS and self.seen["ends"] < WATCHED_ENDS:
            self._watch(rollout)
        if self.seen["payoffs"] < LEAST_PAYOFFS:
            return rollout
        endings = [(time, end._replace(truncated=False)) for time, end in rollout.final.endings]
        rollout = dataclasses.replace(rollout, final=dataclasses.replace(rollout.final, endings=endings))
        return dataclasses.replace(rollout, next_values=np.where(rollout.terminated(), 0, rollout.next_values))

    def _watch(self, rollout: Rollout) -> None:
        seen = self.seen
        ordinary = rollout.rewards[rollout.valid & ~rollout.ends].tolist()
        seen["steps"] += len(ordinary)
        seen["low"] = low = min([seen["low"], *ordinary])
        seen["high"] = high = max([seen["high"], *ordinary])
        if seen["steps"] < LEAST_STEPS or not np.count_nonzero(rollout.ends):
            return
        last = rollout.rewards[rollout.valid & rollout.ends & ~rollout.terminated()]
        margin = high - low + ROUNDING * max(abs(low), abs(high))
        payoffs = last[(last < low - margin) | (last > high + margin)]
        seen["ends"] += int(np.count_nonzero(rollout.ends))
        seen["payoffs"] += len(payoffs)
        if seen["payoffs"] >= LEAST_PAYOFFS:
            message = (
                f"a truncated step paid {payoffs[-1]:.3g}, where other steps pay from {low:.3g} to {high:.3g}. "
                "So the time limit is taken for the task's end, and values no longer bootstrap there."
            )
            hint = "Return terminated=True at that step. If the task does go on, set algo.bootstrap_payoffs=true."
            self.warn(Diagnostic("payoff_at_time_limit", message, hint, "env", "truncated", self.agent))
