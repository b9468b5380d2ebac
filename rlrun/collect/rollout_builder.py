"""One policy's record of an iteration, step by step, and its assembly into a Rollout."""

from typing import Any

import numpy as np

from rlrun.collect.rollout import Rollout, Sequel
from rlrun.envs.observations import Arrays
from rlrun.envs.step_buffer import Ending, StepBuffer

# Observations of this size in all are written straight into one array, since stacking would hold them twice.
LARGE_BYTES = 16_000_000


class LargeObservations:
    """Each step's observations in one [time, rows, ...] array for each leaf, which grows in place."""

    def __init__(self, like: Arrays, steps: int) -> None:
        self.arrays = {name: np.empty((steps, *array.shape), array.dtype) for name, array in like.items()}
        self.count = 0

    def append(self, obs: Arrays) -> None:
        for name, array in self.arrays.items():
            if self.count == len(array):  # whole episodes outlast the planned steps
                array.resize((self.count + 1 + self.count // 8, *array.shape[1:]), refcheck=False)
            array[self.count] = obs[name]
        self.count += 1

    def stacked(self) -> Arrays:
        return {name: array[: self.count] for name, array in self.arrays.items()}


class RolloutBuilder:
    def __init__(self, buffer: StepBuffer, steps: int) -> None:
        """`steps` is the least number that will be added."""
        self.slots = buffer.spec.slots
        is_large = steps * sum(array.nbytes for array in buffer.obs.values()) >= LARGE_BYTES
        self.large = LargeObservations(buffer.obs, steps) if is_large else None
        # For each time step: obs, mask, live, actions, log-probabilities and values, all [rows, ...].
        self.steps: list[tuple[Any, ...]] = []
        self.rewards: list[np.ndarray] = []
        self.endings: list[tuple[int, Ending]] = []

    def add(self, obs: Arrays, *columns: Any) -> None:
        if self.large:
            self.large.append(obs)
        self.steps.append((None if self.large else obs, *columns))

    def rollout(
        self, last: StepBuffer, last_values: np.ndarray, final_values: list[float], lengths: list[int] | None
    ) -> Rollout:
        """`final_values` follow the truncated endings.

        With whole episodes, `lengths` says how many of the steps each copy took.
        """
        obs, masks, live, *columns = zip(*self.steps, strict=True)
        actions, log_probs, values = map(np.array, columns)
        valid, rewards = np.array(live), np.array(self.rewards)
        next_values = np.concatenate([values[1:], last_values[None]])
        ends = np.zeros(valid.shape, bool)
        for copy, length in enumerate(lengths or ()):
            valid[length:, copy * self.slots : (copy + 1) * self.slots] = False
        finals = iter(final_values)
        for time, (row, _, delayed, dropped, truncated) in self.endings:
            next_values[time, row] = next(finals) if truncated else 0
            if delayed is not None:
                rewards[time + 1 - len(delayed) : time + 1, row] += delayed
            if dropped:
                # A critic values the steps before a fault as usual; a whole episode is lost with its end.
                earlier = np.flatnonzero(ends[:time, row])
                start = time if lengths is None else earlier[-1] + 1 if earlier.size else 0
                valid[start : time + 1, row] = False
            ends[time, row] = True

        def shaped(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(array), -1, self.slots, *array.shape[2:])

        stacked = stacked_masks(masks)
        observations = self.large.stacked() if self.large else stacked_obs(obs)
        return Rollout(
            {name: shaped(array) for name, array in observations.items()},
            None if stacked is None else shaped(stacked),
            *(shaped(actions), shaped(log_probs), shaped(values), shaped(next_values)),
            *(shaped(rewards), shaped(ends), shaped(valid)),
            sequel=Sequel(*last.copied(), self.endings),
        )


def stacked_obs(obs: Any) -> Arrays:
    return {name: np.array([step[name] for step in obs]) for name in obs[0]}


def stacked_masks(masks: Any) -> np.ndarray | None:
    """Steps from before an env gave its first mask had every action legal."""
    if masks[-1] is None:
        return None
    return np.array([np.ones_like(masks[-1]) if mask is None else mask for mask in masks])
