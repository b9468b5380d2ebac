"""What a checkpoint remembers of training's observations: each feature's range, and the hashes of the first ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.collect.rollout import Rollout
from rlrun.diagnosis.overlap import REMEMBERED, SeenObservations
from rlrun.diagnosis.ranges import features, measured_leaves
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec

# A few numbers cost as much as many, so short rollouts wait until they hold so many together.
BATCH_SIZE = 4_096


class SeenData:
    """The ranges tell a loaded policy of other units, and the hashes tell a test that it replays training's data."""

    def __init__(self, specs: Mapping[str, PolicySpec], hashed: bool) -> None:
        self.specs = specs
        self.observations = SeenObservations()
        self._ranges: dict[str, Arrays] = {name: {} for name in specs}  # [2, features] by policy and leaf
        self._hashed_steps = REMEMBERED / sum(spec.slots for spec in specs.values()) if hashed else 0
        self._hashing = False
        self._waiting: dict[str, dict[str, list[np.ndarray]]] = {}
        self._waiting_size = 0

    def add(self, rollouts: Mapping[str, Rollout], steps: int) -> None:
        """Take in an iteration's experience. `steps` are the run's before it."""
        if self._hashing != (steps < self._hashed_steps):
            self.flush()
            self._hashing = not self._hashing
        for name, rollout in rollouts.items():
            waiting = self._waiting.setdefault(name, {})
            for leaf in self.specs[name].observations.leaves:
                values = rollout.flattened(rollout.obs[leaf])
                waiting.setdefault(leaf, []).append(values if values.size > BATCH_SIZE else values.copy())
                self._waiting_size += values.size
        if self._waiting_size > BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        """Take in the rollouts that are waiting."""
        for name, waiting in self._waiting.items():
            obs = {leaf: np.concatenate(arrays) if arrays[1:] else arrays[0] for leaf, arrays in waiting.items()}
            if not any(map(len, obs.values())):
                continue
            if self._hashing:
                self.observations.add_training(obs)
            for leaf in measured_leaves(self.specs[name]):
                # By rows, NumPy takes ten times as long on a few features.
                columns = np.ascontiguousarray(features(leaf, obs[leaf.name]).T)
                self._widen(name, leaf.name, np.array([columns.min(1), columns.max(1)]))
        self._waiting.clear()
        self._waiting_size = 0

    def _widen(self, name: str, leaf: str, seen: np.ndarray) -> None:
        known = self._ranges[name].get(leaf, seen)
        if known.shape == seen.shape:  # weights may come from an env of another size
            seen = np.array([np.fmin(known[0], seen[0]), np.fmax(known[1], seen[1])])
        self._ranges[name][leaf] = seen

    def state_dict(self) -> dict[str, Any]:
        """For a checkpoint."""
        self.flush()
        ranges = {name: {leaf: seen.tolist() for leaf, seen in own.items()} for name, own in self._ranges.items()}
        return {"observations": self.observations.state_dict(), "ranges": ranges}

    def update(self, state: Mapping[str, Any]) -> None:
        """Add what the weights of a checkpoint have seen."""
        self.observations.update(state.get("observations", {}))
        ranges = state.get("ranges", {})
        for name in ranges.keys() & self._ranges.keys():
            for leaf, seen in ranges[name].items():
                self._widen(name, leaf, np.array(seen))
