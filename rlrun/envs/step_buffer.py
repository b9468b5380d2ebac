"""The latest observations, masks and rewards of one policy, over all env copies."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import EnvError

HISTORY = 12


class EpisodeEnd(NamedTuple):
    """A row's trajectory stops at this step."""

    row: int
    final: tuple[Arrays, np.ndarray | None] | None = None  # the last observation and mask, if there is one
    rewards: np.ndarray | None = None  # those of the whole episode, from an env that gives them at its end
    dropped: bool = False  # the step was faulty and must be left out
    truncated: bool = False  # by a time limit, so values bootstrap from `final`
    state: np.ndarray | None = None  # what a central critic sees with `final`


class StepBuffer:
    """Row `copy * spec.slots + slot` belongs to one agent of one copy."""

    def __init__(self, spec: PolicySpec, rows: int, check: bool) -> None:
        self.spec = spec
        self.rows = rows
        self.check = check
        self.obs = spec.observations.zeros(rows)
        self.mask: np.ndarray | None = None  # [rows, choices], once the env has given one
        self.state: np.ndarray | None = None  # [rows, size], what a central critic sees
        self.live = np.full(rows, not spec.agents)
        self.reward = np.zeros(rows, np.float32)
        self.infos: list[Any] | None = None  # each row's latest, if an algorithm has asked by making it a list
        self.endings: list[EpisodeEnd] = []
        self.given: list[Any] = [None] * rows  # as the env returned them, to quote in a fault
        self.history: deque[Arrays] = deque(maxlen=HISTORY)
        self._leaves = list(spec.observations.leaves.values())
        self._reals = [self.obs[leaf.name].reshape(-1) for leaf in self._leaves if leaf.kind == "real"]

    def write(self, row: int, obs: Any, mask: Any, live: bool = True) -> None:
        """Copy one observation in, so that the env may reuse its buffers. Reals are left to `bad_copies`."""
        self.given[row] = obs
        for leaf in self._leaves:
            value = leaf.find(obs)
            regular = type(value) is np.ndarray and value.shape == leaf.shape and leaf.kind != "index"
            if not (regular and (value.dtype.kind in "biuf" if leaf.kind == "real" else value.dtype == np.uint8)):
                value = leaf.read(value, self.check)
            self.obs[leaf.name][row] = value
        if mask is not None and self.spec.actions.num_choices:
            if self.mask is None:
                self.mask = np.ones((self.rows, self.spec.actions.num_choices), bool)
            self.mask[row] = self.spec.actions.read_mask(mask, live)
        elif self.mask is not None:
            self.mask[row] = True

    def sound(self) -> bool:
        """Whether all reals are usable: a sum of squares is finite only if none is NaN, infinite or too large."""
        for values in self._reals:  # noqa: SIM110 - a generator would double the cost of each step's check
            if not math.isfinite(values.dot(values)):
                return False
        return True

    def rows_of(self, copy: int) -> range:
        """The rows of one copy's agents."""
        return range(copy * self.spec.slots, (copy + 1) * self.spec.slots)

    def bad_copies(self, copies: Iterable[int]) -> Iterator[tuple[int, EnvError]]:
        """Those of `copies` that show an unusable real, each with what is wrong."""
        for copy in copies:
            for slot, row in enumerate(self.rows_of(copy)):
                try:
                    self.verify(row)
                except EnvError as error:
                    error.agent = self.spec.agents[slot] if self.spec.agents else None
                    yield copy, error

    def verify(self, row: int) -> None:
        """Raise EnvError if a row holds an unusable real, which is then set to 0."""
        for leaf in self._leaves:
            values = self.obs[leaf.name][row].ravel()
            if leaf.kind == "real" and not math.isfinite(values.dot(values)):
                try:
                    # The env's own value first: in float32, 1e300 has already become inf.
                    leaf.read(leaf.find(self.given[row]), check=True)
                    leaf.read(self.obs[leaf.name][row], check=True)
                except EnvError:
                    self.obs[leaf.name][row] = 0
                    raise

    def copied(self) -> tuple[Arrays, np.ndarray | None]:
        """A copy of the observations and masks."""
        return {name: array.copy() for name, array in self.obs.items()}, None if self.mask is None else self.mask.copy()

    def snapshot(self) -> tuple[Arrays, np.ndarray | None]:
        """A copy that also goes into the history."""
        copy = self.copied()
        self.history.append(copy[0])
        return copy

    def recent(self, row: int, field: str | None, steps: int) -> list[float]:
        """The last values, up to `steps` of them, of the element that a fault names."""
        for leaf in self._leaves:
            rest = (field or "").removeprefix(leaf.name)
            if rest != field and field and (rest.startswith("[") if leaf.shape else not rest):
                index = tuple(int(i) for i in rest.strip("[]").split(",") if i)
                return [float(obs[leaf.name][(row, *index)]) for obs in self.history][-steps:] if steps else []
        return []
