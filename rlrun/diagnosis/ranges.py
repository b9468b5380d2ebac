"""Whether an observation lies far outside the range that each feature had in training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.values import element_name

# A value is far outside from so many widths of the range, or from the second if the env declares it possible.
FAR = 10
FAR_IF_DECLARED = 100


def measured_leaves(spec: PolicySpec) -> list[Leaf]:
    """The leaves that can come in other units."""
    leaves = spec.observations.leaves.values()
    return [leaf for leaf in leaves if leaf.kind == "real" and leaf.width and hasattr(leaf.space, "low")]


def features(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """As [n, features]. The last axis of a vector or a table holds features, and an image is one."""
    return values.reshape(-1, leaf.shape[-1] if len(leaf.shape) in (1, 2) else 1)


class UsualValues:
    """What one policy can be expected to be shown: about what it was trained on, or else what its env declares."""

    def __init__(self, spec: PolicySpec, trained: Mapping[str, Any], any_units: tuple[str, ...] = ()) -> None:
        """`trained` is the policy's part of `SeenData`'s ranges. The leaves of `any_units` are left out."""
        self._leaves: dict[Leaf, tuple[np.ndarray, np.ndarray]] = {}
        for leaf in measured_leaves(spec):
            if leaf.name in any_units:
                continue
            declared = np.array([features(leaf, leaf.space.low).min(0), features(leaf, leaf.space.high).max(0)], float)
            seen = np.array(trained.get(leaf.name, declared))
            # A feature that was always 0 tells nothing of its units.
            seen = np.where(seen.any(0), seen, declared) if seen.shape == declared.shape else declared
            width = np.where(seen[1] > seen[0], seen[1] - seen[0], np.abs(seen[0])) * [[-1], [1]]
            near = seen + FAR * width
            far = seen + FAR_IF_DECLARED * width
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
