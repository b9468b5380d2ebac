"""The range of each observed feature in training, and whether a later observation lies far outside it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.collect.rollout import Rollout
from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.values import element_name

# Reducing a few numbers costs as much as reducing many, so short rollouts wait until they hold so many together.
REDUCED_TOGETHER = 4_096
# A value is far outside from so many widths of the range, or from the second if the env declares it possible.
FAR = 10
FAR_IF_DECLARED = 100


def _measured(spec: PolicySpec) -> list[Leaf]:
    """The leaves that can come in other units."""
    return [leaf for leaf in spec.observations.leaves.values() if leaf.kind == "real" and hasattr(leaf.space, "low")]


def _features(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """As [n, features]. The last axis of a vector or a table holds features, and an image is one."""
    return values.reshape(-1, leaf.shape[-1] if len(leaf.shape) in (1, 2) else 1)


class ObservationRanges:
    """Each feature's least and largest value so far, as [2, features] by policy and leaf."""

    def __init__(self, specs: Mapping[str, PolicySpec]) -> None:
        self._leaves = {name: [leaf for leaf in _measured(spec) if leaf.width] for name, spec in specs.items()}
        self._ranges: dict[str, Arrays] = {name: {} for name in specs}
        self._waiting: dict[tuple[str, Leaf], list[np.ndarray]] = {}
        self._waiting_size = 0

    def add(self, name: str, rollout: Rollout) -> None:
        """Take in what the policy `name` saw."""
        for leaf in self._leaves[name]:
            values = rollout.flattened(rollout.obs[leaf.name])
            self._waiting.setdefault((name, leaf), []).append(
                values if values.size > REDUCED_TOGETHER else values.copy()
            )
            self._waiting_size += values.size
        if self._waiting_size > REDUCED_TOGETHER:
            self._reduce()

    def _reduce(self) -> None:
        for (name, leaf), arrays in self._waiting.items():
            # By rows, NumPy takes ten times as long on a few features.
            columns = np.ascontiguousarray(_features(leaf, np.concatenate(arrays) if arrays[1:] else arrays[0]).T)
            if columns.size:
                self._widen(name, leaf.name, np.array([columns.min(1), columns.max(1)]))
        self._waiting.clear()
        self._waiting_size = 0

    def _widen(self, name: str, leaf: str, seen: np.ndarray) -> None:
        known = self._ranges[name].get(leaf, seen)
        if known.shape == seen.shape:  # weights may come from an env of another size
            seen = np.array([np.fmin(known[0], seen[0]), np.fmax(known[1], seen[1])])
        self._ranges[name][leaf] = seen

    def state_dict(self) -> dict[str, dict[str, Any]]:
        """For a checkpoint."""
        self._reduce()
        return {name: {leaf: seen.tolist() for leaf, seen in own.items()} for name, own in self._ranges.items()}

    def update(self, state: Mapping[str, Mapping[str, Any]]) -> None:
        """Add what the weights of a checkpoint have seen."""
        for name in state.keys() & self._ranges.keys():
            for leaf, seen in state[name].items():
                self._widen(name, leaf, np.array(seen))


class UsualValues:
    """What one policy can be expected to be shown: about what it was trained on, or else what its env declares."""

    def __init__(self, spec: PolicySpec, trained: Mapping[str, Any], any_units: tuple[str, ...] = ()) -> None:
        """`trained` is the policy's part of `ObservationRanges.state_dict`. The leaves of `any_units` are left out."""
        self._leaves: dict[Leaf, tuple[np.ndarray, np.ndarray]] = {}
        for leaf in _measured(spec):
            if leaf.name in any_units or not leaf.width:
                continue
            declared = np.array(
                [_features(leaf, leaf.space.low).min(0), _features(leaf, leaf.space.high).max(0)], float
            )
            seen = np.array(trained.get(leaf.name, declared))
            # A feature that was always 0 tells nothing of its units.
            seen = np.where(seen.any(0), seen, declared) if seen.shape == declared.shape else declared
            width = np.where(seen[1] > seen[0], seen[1] - seen[0], np.abs(seen[0])) * [[-1], [1]]
            near, far = seen + FAR * width, seen + FAR_IF_DECLARED * width
            limits = np.clip(np.where(np.isfinite(declared), declared, near), np.fmin(near, far), np.fmax(near, far))
            self._leaves[leaf] = seen, np.where(width, limits, [[-np.inf], [np.inf]])

    def oddity(self, obs: Arrays) -> str | None:
        """The first value of these observations [rows, ...] that is far from usual, in words."""
        for leaf, (seen, (low, high)) in self._leaves.items():
            values = obs[leaf.name]
            if len(low) in (1, values.shape[-1]) and (far := (values < low) | (values > high)).any():
                at = np.unravel_index(far.argmax(), far.shape)
                least, largest = seen[:, at[-1] if len(low) > 1 else 0]
                field = element_name(leaf.name, at[1:])
                return f"{field} is {values[at]:.4g}, and in training it lay between {least:.4g} and {largest:.4g}"
        return None
