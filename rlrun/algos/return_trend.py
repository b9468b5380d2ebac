"""Whether the latest training episodes return more or less than the first ones did."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.algos.ranks import Ranks
from rlrun.collect.rollout import Rollout

EPISODES = 24  # on either side, if there are fewer env copies and agents than that
LARGEST_Z = 4.0


class ReturnTrend:
    """`z` is the latest episodes' mean return less that of the first ones, in standard errors, over all ranks.

    Each env copy and agent gives the same number of episodes to both sides, so that short ones count for no more.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.z = 0.0
        self.running = np.zeros(0)  # [rows], the return of each episode so far
        self.ended = np.zeros(0, np.int64)  # [rows], how many episodes
        self.returns = np.zeros((2, 0, 0))  # [first or latest, rows, episodes], NaN where none has ended yet

    def observe(self, rollout: Rollout) -> None:
        """Take in the next rollout."""
        rewards = np.where(rollout.valid, rollout.rewards, 0).reshape(len(rollout.valid), -1)
        rows = rewards.shape[1]
        kept = math.ceil(EPISODES / rows)
        if len(self.running) != rows:
            self.running = np.zeros(rows)
            self.ended = np.zeros(rows, np.int64)
            self.returns = np.full((2, rows, kept), np.nan)
        totals = self.running + rewards.cumsum(0, dtype=np.float64)
        counted = np.zeros(rows)
        ends = np.argwhere((rollout.ends & rollout.valid).reshape(rewards.shape))
        for time, row in ends:
            is_early = self.ended[row] < kept
            self.returns[0 if is_early else 1 :, row, self.ended[row] % kept] = totals[time, row] - counted[row]
            counted[row] = totals[time, row]
            self.ended[row] += 1
        self.running = totals[-1] - counted
        if any(self.ranks.gather(len(ends))):
            self.z = _z(*np.concatenate(self.ranks.gather(self.returns[:, ~np.isnan(self.returns[0])]), axis=1))

    def state_dict(self) -> dict[str, Any]:
        """The returns that are kept."""
        return {name: np.copy(getattr(self, name)) for name in ("running", "ended", "returns")} | {"z": self.z}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        vars(self).update(state)


def _z(first: np.ndarray, latest: np.ndarray) -> float:
    change = float(latest.mean() - first.mean())
    error = math.sqrt((first.var() + latest.var()) / max(len(first) - 1, 1))
    return change / max(error, abs(change) / LARGEST_Z) if change else 0.0
