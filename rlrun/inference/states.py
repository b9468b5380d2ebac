"""What a loaded policy with memory keeps between calls."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np


class States:
    """For each agent, one state for each row of its batch. An env without agents has the one agent ""."""

    def __init__(self) -> None:
        self._by_agent: dict[str, np.ndarray] = {}

    def get(self, agent: str, rows: int, size: int) -> np.ndarray:
        state = self._by_agent.get(agent, np.zeros((rows, size), np.float32))
        if len(state) != rows:
            raise ValueError(
                f"Cannot act on a batch of {rows}: the policy remembers {len(state)} episodes, one in each row. "
                "Keep each episode in its row, or call reset() first."
            )
        return state

    def put(self, agent: str, state: np.ndarray) -> None:
        self._by_agent[agent] = state

    def clear(self, rows: Any, agent: str | None) -> None:
        for name in [name for name in self._by_agent if agent in (None, name)]:
            if rows is None:
                del self._by_agent[name]
            elif np.size(rows):
                try:
                    self._by_agent[name][np.asarray(rows)] = 0
                except IndexError:
                    count = len(self._by_agent[name])
                    raise ValueError(f"Give `rows` as {count} booleans, or as indices below {count}.") from None

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """A call that is refused is no step, even for the agents that it had got through."""
        before = dict(self._by_agent)
        try:
            yield
        except BaseException:
            self._by_agent = before
            raise
