"""From a record by env step to one by turn, for agents that do not act at every step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.step_buffer import EpisodeEnd

# The columns besides an observation's leaves, whose names all begin with `obs`.
MASKS = "masks"
STATES = "states"
ACTIONS = "actions"
LOG_PROBS = "log_probs"
VALUES = "values"


@dataclass(frozen=True)
class Steps:
    """One policy's record of an iteration."""

    columns: Arrays  # each [time, rows, ...]: what was seen and chosen
    acted: np.ndarray  # [time, rows]
    rewards: np.ndarray  # [time, rows], also of the rows that wait for their turn
    endings: Sequence[tuple[int, EpisodeEnd]]  # each with its time
    last: Arrays  # each [rows, ...]: the observations, masks, states and values after the last step


class Turns:
    """A transition runs from one of a row's actions to its next, and holds every reward in between.

    One that is still open when a rollout ends is kept, and goes into the rollout in which it closes.
    """

    def __init__(self, rows: int) -> None:
        self.open = np.zeros(rows, bool)
        self.columns: Arrays = {}  # each [rows, ...], of the open transitions
        self.rewards = np.zeros(rows, np.float32)  # what they have earned so far

    def aligned(self, steps: Steps, to_act: np.ndarray) -> Steps:
        """`steps` with each row's own turns as its time, padded at the front. `to_act` [rows] act next."""
        # Time 0 is now that of the transitions that were kept.
        acted = np.concatenate([self.open[None], steps.acted])
        ends = np.zeros(acted.shape, bool)
        for time, ending in steps.endings:
            ends[time + 1, ending.row] = True
        closes = ends | np.concatenate([steps.acted, to_act[None]])
        if not self.open.any() and closes[acted].all():
            return steps

        times = np.arange(len(acted))[:, None]
        began = np.maximum.accumulate(np.where(acted, times, -1))
        ended = np.maximum.accumulate(np.where(ends, times, -1))
        running = began > np.concatenate([np.full_like(ended[:1], -1), ended[:-1]])
        rewards = np.zeros(acted.shape, np.float32)
        earned = np.concatenate([self.rewards[None], steps.rewards])
        np.add.at(rewards, (began[running], running.nonzero()[1]), earned[running])

        closes &= running
        counts = closes.sum(0)
        length = max(int(counts.max()), 1)
        places = closes.cumsum(0) - 1 + length - counts
        starts = np.full((length, len(counts)), -1)
        starts[places[closes], closes.nonzero()[1]] = began[closes]

        rows = np.arange(len(counts))
        columns = {name: self._picked(name, array, starts) for name, array in steps.columns.items()}
        self.columns = {name: self._picked(name, array, began[-1:])[0] for name, array in steps.columns.items()}
        self.open = running[-1] & ~closes[-1]
        self.rewards = rewards[began[-1], rows]
        # A row's last closed transition led to where its open one began.
        last = {name: array.copy() for name, array in steps.last.items()}
        for name in last.keys() & self.columns.keys():
            last[name][self.open] = self.columns[name][self.open]
        endings = [(int(places[t + 1, end.row]), end) for t, end in steps.endings if closes[t + 1, end.row]]
        return Steps(columns, starts >= 0, np.where(starts >= 0, rewards[starts, rows], 0), endings, last)

    def _picked(self, name: str, array: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The entries of a column at the times `starts` [n, rows]."""
        picked: np.ndarray = array[np.maximum(starts - 1, 0), np.arange(starts.shape[1])]
        if self.open.any():
            kept = starts == 0
            # Only masks can be missing, from before the env gave its first.
            picked[kept] = self.columns[name][kept.nonzero()[1]] if name in self.columns else True
        return picked

    def state_dict(self) -> dict[str, Any]:
        """The open transitions."""
        return {"open": self.open, "columns": self.columns, "rewards": self.rewards} if self.open.any() else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        if state:
            self.open = state["open"].copy()
            self.columns = state["columns"]
            self.rewards = state["rewards"]
