"""Learning curves, whose steps are uneven and differ between runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Curve:
    """`values` [T] at rising `steps` [T]: straight between them, and level before the first."""

    steps: Array
    values: Array

    @classmethod
    def of(cls, points: Mapping[float, float]) -> Self:
        """The curve through values by step."""
        steps, values = np.array(sorted(points.items()), dtype=float).T
        return cls(steps, values)

    def means(self, edges: Array) -> Array:
        """The mean height [K] between each two of the rising `edges` [K + 1]."""
        steps = np.union1d(self.steps, edges)
        values = np.interp(steps, self.steps, self.values)
        integral = np.append(0.0, np.cumsum(np.diff(steps) * (values[1:] + values[:-1]) / 2))
        return np.diff(integral[np.searchsorted(steps, edges)]) / np.diff(edges)

    def area(self, end: float | None = None) -> float:
        """The area from step 0 to `end` (by default the last step), per step: the curve's mean height."""
        end = end or self.steps[-1]
        return float(self.means(np.array([0.0, end]))[0] if end > 0 else self.values[-1])


@dataclass(frozen=True, eq=False)
class Band:
    """A line, and its 95% interval, which a single seed does not have. All are [K]."""

    x: Array
    y: Array
    low: Array | None
    high: Array | None


def align(curves: Sequence[Curve], points: int = 100) -> tuple[Array, Array]:
    """Common steps [K] and each curve's value there [curves, K], over the steps that all curves cover."""
    start = max(curve.steps[0] for curve in curves)
    end = min(curve.steps[-1] for curve in curves)
    if end <= start:
        return np.array([start]), np.array([[np.interp(start, c.steps, c.values)] for c in curves])
    if max(len(curve.steps) for curve in curves) <= points:
        steps = np.unique(np.clip(np.concatenate([curve.steps for curve in curves]), start, end))
        return steps, np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
    # Dense curves are averaged, since picking points would let noise between them pass for shape.
    edges = np.linspace(start, end, points + 1)
    return (edges[1:] + edges[:-1]) / 2, np.array([curve.means(edges) for curve in curves])
