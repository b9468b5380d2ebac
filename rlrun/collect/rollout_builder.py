"""One policy's record of an iteration, step by step, and its assembly into a Rollout."""

from typing import Any

import numpy as np

from rlrun.collect.memory import RecurrentState
from rlrun.collect.rollout import FinalObservations, Rollout
from rlrun.collect.turns import ACTIONS, LOG_PROBS, MASKS, STATES, VALUES, Steps
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.step_buffer import EpisodeEnd, StepBuffer

# Observations of this size in all are written straight into one array, since stacking would hold them twice.
LARGE_BYTES = 16_000_000


class LargeObservations:
    """Each step's observations in one [time, rows, ...] array for each leaf, which grows in place."""

    def __init__(self, like: Arrays, steps: int) -> None:
        self.arrays = {name: np.empty((steps, *array.shape), array.dtype) for name, array in like.items()}
        self.count = 0

    def append(self, obs: Arrays) -> None:
        """Add one time step."""
        for name, array in self.arrays.items():
            if self.count == len(array):  # whole episodes outlast the planned steps
                array.resize((self.count + 1 + self.count // 8, *array.shape[1:]), refcheck=False)
            array[self.count] = obs[name]
        self.count += 1

    def stacked(self) -> Arrays:
        """The steps so far, without a copy."""
        return {name: array[: self.count] for name, array in self.arrays.items()}


class RolloutBuilder:
    """Gathers one policy's steps, and turns them into a Rollout."""

    def __init__(self, buffer: StepBuffer, steps: int, memory: RecurrentState | None = None) -> None:
        """`steps` is the least number that will be added."""
        self.buffer = buffer
        self.slots = buffer.spec.slots
        self.memory = memory
        like = memory.recorded(buffer.obs) if memory else buffer.obs
        self.leaves = list(like)
        is_large = steps * sum(array.nbytes for array in like.values()) >= LARGE_BYTES
        self.large = LargeObservations(like, steps) if is_large else None
        # For each time step: obs, mask, live, actions, log-probabilities and values, all [rows, ...].
        self.steps: list[tuple[Any, ...]] = []
        self.states: list[np.ndarray] = []
        self.rewards: list[np.ndarray] = []
        self.infos: list[Any] = []
        self.endings: list[tuple[int, EpisodeEnd]] = []

    def add(self, obs: Arrays, *columns: Any) -> None:
        """Add one time step: `columns` are the mask, the live rows, actions, log-probabilities and values."""
        if self.large:
            self.large.append(obs)
            # Torch's small aligned blocks, if kept, each stop glibc from reusing the space of a freed step's frames.
            columns = tuple(None if column is None else np.array(column) for column in columns)
        if self.buffer.state is not None:
            self.states.append(self.buffer.state.copy())
        self.steps.append((None if self.large else obs, *columns))

    def stacked(self, last_values: np.ndarray, lengths: list[int] | None) -> Steps:
        """With whole episodes, `lengths` says how many of the steps each copy took."""
        obs, masks, live, *chosen = zip(*self.steps, strict=True)
        acted = np.array(live)
        for copy, length in enumerate(lengths or ()):
            acted[length:, copy * self.slots : (copy + 1) * self.slots] = False
        columns = self.large.stacked() if self.large else stacked_obs(obs)
        columns |= dict(zip((ACTIONS, LOG_PROBS, VALUES), map(np.array, chosen), strict=True))
        last, last_mask = self.buffer.copied()
        if self.memory:
            last = self.memory.recorded(last)
        last[VALUES] = last_values
        if (stacked := stacked_masks(masks)) is not None:
            columns[MASKS] = stacked
        if last_mask is not None:
            last[MASKS] = last_mask
        if self.buffer.state is not None:
            columns[STATES] = np.array(self.states)
            last[STATES] = self.buffer.state.copy()
        return Steps(columns, acted, np.array(self.rewards), self.endings, last)

    def rollout(self, steps: Steps, final_values: list[float], whole_episodes: bool) -> Rollout:
        """`final_values` follow the truncated endings."""
        valid = steps.acted
        rewards = steps.rewards
        last = steps.last
        next_values = np.concatenate([steps.columns[VALUES][1:], last[VALUES][None]])
        ends = np.zeros(valid.shape, bool)
        finals = iter(final_values)
        for time, (row, _, delayed, dropped, truncated, _) in steps.endings:
            next_values[time, row] = next(finals) if truncated else 0
            if delayed is not None:
                rewards[time + 1 - len(delayed) : time + 1, row] += delayed
            if dropped:
                # A critic values the steps before a fault as usual; a whole episode is lost with its end.
                earlier = np.flatnonzero(ends[:time, row])
                start = time if not whole_episodes else earlier[-1] + 1 if earlier.size else 0
                valid[start : time + 1, row] = False
            ends[time, row] = True

        def shaped(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(array), -1, self.slots, *array.shape[2:])

        columns = {name: shaped(array) for name, array in steps.columns.items()}
        return Rollout(
            {name: columns[name] for name in self.leaves},
            columns.get(MASKS),
            *(columns[ACTIONS], columns[LOG_PROBS], columns[VALUES], shaped(next_values)),
            *(shaped(rewards), shaped(ends), shaped(valid)),
            final=FinalObservations(
                {name: last[name] for name in self.leaves}, last.get(MASKS), steps.endings, last.get(STATES)
            ),
            states=columns.get(STATES),
            infos=np.array(self.infos, object).reshape(len(valid), -1, self.slots) if self.infos else None,
        )


def stacked_obs(obs: Any) -> Arrays:
    """The observations of several steps, as one array for each leaf."""
    return {name: np.array([step[name] for step in obs]) for name in obs[0]}


def stacked_masks(masks: Any) -> np.ndarray | None:
    """Steps from before an env gave its first mask had every action legal."""
    if masks[-1] is None:
        return None
    return np.array([np.ones_like(masks[-1]) if mask is None else mask for mask in masks])
