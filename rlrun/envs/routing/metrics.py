"""Edge lengths by the rules of TSPLIB (Reinelt, 1991), and the unrounded ones of CSV files.

Each function maps two arrays of points [..., D] to lengths [...].
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Length = Callable[[np.ndarray, np.ndarray], np.ndarray]

MEAN_EARTH_RADIUS_KM = 6371.0088


@dataclass(frozen=True)
class Metric:
    """A rule for edge lengths, and the points that it takes."""

    length: Length
    dimensions: int = 2
    geographic: bool = False  # Points are (latitude, longitude)


def _rounded(length: Length) -> Length:
    """Halves round up in TSPLIB, where NumPy would round them to even."""
    return lambda a, b: np.floor(length(a, b) + 0.5)


def _squared(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a - b) ** 2).sum(-1)


def _euclidean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(_squared(a, b))


def _manhattan(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).sum(-1)


def _maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).max(-1)


def geo_degrees(points: np.ndarray) -> np.ndarray:
    """GEO files write DDD.MM: whole degrees, then minutes."""
    degrees = np.trunc(points)
    return degrees + 5.0 * (points - degrees) / 3.0


def _geo(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # The published optima depend on this short pi and this radius.
    a, b = (3.141592 * geo_degrees(points) / 180.0 for points in (a, b))
    q1 = np.cos(a[..., 1] - b[..., 1])
    q2 = np.cos(a[..., 0] - b[..., 0])
    q3 = np.cos(a[..., 0] + b[..., 0])
    cosine = np.clip(0.5 * ((1.0 + q1) * q2 - (1.0 - q1) * q3), -1.0, 1.0)
    return np.floor(6378.388 * np.arccos(cosine) + 1.0)


def _great_circle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a = np.radians(a)
    b = np.radians(b)
    half = np.sin((a - b) / 2) ** 2
    haversine = half[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * half[..., 1]
    return 2 * MEAN_EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.clip(haversine, 0.0, 1.0)))


def _diffractometer(speeds: tuple[float, float, float]) -> Length:
    """The time that the slowest of three motors takes; the first turns full circle."""

    def length(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        turns = np.abs(a - b)
        turns[..., 0] = np.minimum(turns[..., 0], np.abs(turns[..., 0] - 360.0))
        return 100.0 * (turns / speeds).max(-1)

    return length


TSPLIB_METRICS = {
    "EUC_2D": Metric(_rounded(_euclidean)),
    "EUC_3D": Metric(_rounded(_euclidean), 3),
    "MAN_2D": Metric(_rounded(_manhattan)),
    "MAN_3D": Metric(_rounded(_manhattan), 3),
    "MAX_2D": Metric(_rounded(_maximum)),
    "MAX_3D": Metric(_rounded(_maximum), 3),
    "CEIL_2D": Metric(lambda a, b: np.ceil(_euclidean(a, b))),
    "ATT": Metric(lambda a, b: np.ceil(np.sqrt(_squared(a, b) / 10.0))),
    "GEO": Metric(_geo, geographic=True),
    "XRAY1": Metric(_rounded(_diffractometer((1.0, 1.0, 1.0))), 3),
    "XRAY2": Metric(_rounded(_diffractometer((1.25, 1.5, 1.15))), 3),
}
METRICS = {
    **TSPLIB_METRICS,
    "euclidean": Metric(_euclidean),
    "euclidean 3D": Metric(_euclidean, 3),
    "great-circle km": Metric(_great_circle, geographic=True),
}
