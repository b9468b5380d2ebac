"""Points in the plane for any instance: what the policy sees, and what a picture shows."""

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from rlrun.envs.routing.instance import Instance
from rlrun.envs.routing.metrics import METRICS, geo_degrees

LANDMARKS = 500
"""Larger instances embed this many nodes and place the others by their distances to them."""
REFINEMENTS = 100


def policy_points(instance: Instance) -> np.ndarray:
    """[N, 2] centred in the unit square, with distances as near the file's as the plane allows."""
    return in_unit_square(plane_points(instance))[0]


def plane_points(instance: Instance) -> np.ndarray:
    """[N, 2] in the file's units."""
    metric = METRICS.get(instance.metric)
    if metric and metric.dimensions == 2 and not metric.geographic:
        assert instance.coordinates is not None
        return instance.coordinates
    distances = instance.distances
    return embed((distances + distances.T) / 2 if instance.directed else distances)


def in_unit_square(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The points [N, 2] centred in it, and the length that became 1."""
    low = points.min(0)
    high = points.max(0)
    side = float((high - low).max()) or 1.0
    return 0.5 + (points - (low + high) / 2) / side, side


def picture_points(instance: Instance) -> np.ndarray:
    """[N, 2]: the file's own drawing, if it has one."""
    points = instance.coordinates
    if points is None or points.shape[1] != 2:
        return policy_points(instance)
    if instance.metric in METRICS and METRICS[instance.metric].geographic:
        latitude, longitude = (geo_degrees(points) if instance.metric == "GEO" else points).T
        return np.stack([longitude * np.cos(np.radians(latitude.mean())), latitude], axis=1)
    return points


def embed(distances: np.ndarray) -> np.ndarray:
    """[N, 2] from [N, N]: classical scaling, refined by stress majorisation."""
    count = len(distances)
    if count < 3:
        return np.stack([distances[0], np.zeros(count)], axis=1)
    chosen = np.linspace(0, count - 1, min(count, LANDMARKS)).astype(int)
    target = _shortest_paths(distances[np.ix_(chosen, chosen)])
    squared = target**2
    means = squared.mean(0)
    gram = -0.5 * (squared - means - means[:, None] + means.mean())
    values, vectors = eigh(gram)
    values = values[-2:]
    vectors = vectors[:, -2:]
    spread = np.sqrt(np.where(values > 1e-9 * values.max(), values, 0.0))
    if len(chosen) < count:
        inverse = np.divide(1.0, spread, out=np.zeros(2), where=spread > 0)
        return -0.5 * (distances[:, chosen] ** 2 - means) @ vectors * inverse
    points = vectors * spread
    for _ in range(REFINEMENTS):
        current = cdist(points, points)
        ratio = np.divide(target, current, out=np.zeros_like(target), where=current > 1e-9 * target)
        points = (ratio.sum(1, keepdims=True) * points - ratio @ points) / count
    return points


def _shortest_paths(distances: np.ndarray) -> np.ndarray:
    """Matrices mark a missing road with a huge weight, which would swamp the embedding."""
    paths = np.maximum(distances, 0.0)
    for via in range(len(paths)):
        np.minimum(paths, paths[:, via, None] + paths[via], out=paths)
    return paths
