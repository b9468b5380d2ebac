"""From answers' features to the columns of a pairwise model. Nothing here sees a label."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from rlrun.domains.preference.rows import digest
from rlrun.domains.preference.text.features import Features

COMPONENTS, PROMPT_COMPONENTS = 24, 8
CLIP = 4.0  # deviations, so that no text can win by being far longer than any in the data
# A prompt with this many answers gets a score of its own, from an answer's likeness to at most so many of them.
LEAST_ANSWERS, MOST_ANSWERS, MOST_ANCHORS = 5, 256, 4_096
EMBEDDING_WIDTH = 0.5  # the squared distance of unit vectors at which likeness has fallen to 1/e
JITTER = 0.01


@dataclass(frozen=True)
class Columns:
    """Of n answers. Each block has rows of about unit length."""

    surface: np.ndarray  # [n, S]
    meaning: np.ndarray  # [n, D]
    context: np.ndarray  # [n, prompt components × components]
    local: sparse.csr_array  # [n, anchors], 0 outside the answer's own prompt
    traits: np.ndarray  # [n, S + components], what the cyclic term reads


@dataclass(frozen=True)
class Basis:
    """Means, scales and principal axes of the answers that a model is fitted to."""

    surface: np.ndarray  # [2, S]: mean and deviation
    center: np.ndarray  # [D]
    spread: float
    axes: np.ndarray  # [D, components]
    prompt_center: np.ndarray
    prompt_axes: np.ndarray
    anchors: dict[str, np.ndarray]  # by a prompt's digest, the points [m, D + S] of its answers

    @classmethod
    def of(cls, features: Features) -> "Basis":
        deviation = features.surface.std(0)
        surface = np.stack([features.surface.mean(0), np.where(deviation > 1e-6, deviation, np.inf)])
        center, spread, axes = _principal(features.embeddings, COMPONENTS)
        prompt_center, _, prompt_axes = _principal(features.prompt_embeddings, PROMPT_COMPONENTS)
        basis = cls(surface, center, spread, axes, prompt_center, prompt_axes, {})
        points, room = basis._points(features), MOST_ANCHORS
        for prompt, rows in sorted(_by_prompt(features).items(), key=lambda item: -len(item[1])):
            if min(len(rows), room) >= LEAST_ANSWERS:
                basis.anchors[prompt] = points[rows[: min(MOST_ANSWERS, room)]]
                room -= len(basis.anchors[prompt])
        return basis

    def columns(self, features: Features) -> Columns:
        surface, centered = self._standardized(features), features.embeddings - self.center
        components = centered @ self.axes
        topics = (features.prompt_embeddings - self.prompt_center) @ self.prompt_axes
        context = (topics[:, :, None] * components[:, None]).reshape(len(topics), -1)
        traits = np.column_stack([surface, components])
        return Columns(surface, centered / self.spread, context, self._local(features), traits)

    def _standardized(self, features: Features) -> np.ndarray:
        mean, deviation = self.surface
        return ((features.surface - mean) / deviation).clip(-CLIP, CLIP) / len(mean) ** 0.5

    def _points(self, features: Features) -> np.ndarray:
        return np.column_stack([features.embeddings, self._standardized(features)]).astype(np.float32)

    def _local(self, features: Features) -> sparse.csr_array:
        """Nyström features of a Gaussian kernel between the answers to one prompt."""
        points, groups = self._points(features), _by_prompt(features)
        local = sparse.lil_array((len(points), sum(map(len, self.anchors.values()))))
        start = 0
        for prompt, anchors in self.anchors.items():
            if rows := groups.get(prompt):
                root = np.linalg.cholesky(self._likeness(anchors, anchors) + JITTER * np.eye(len(anchors)))
                block = np.linalg.solve(root, self._likeness(anchors, points[rows])).T
                local[np.ix_(rows, range(start, start + len(anchors)))] = block
            start += len(anchors)
        return local.tocsr()

    def _likeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        width = len(self.center)
        by_meaning = cdist(first[:, :width], second[:, :width], "sqeuclidean") / EMBEDDING_WIDTH
        by_surface = cdist(first[:, width:], second[:, width:], "sqeuclidean")
        return (np.exp(-by_meaning) + np.exp(-by_surface)) / 2


def _by_prompt(features: Features) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for row, prompt in enumerate(features.prompts):
        groups[digest(prompt)].append(row)
    return groups


def _principal(points: np.ndarray, count: int) -> tuple[np.ndarray, float, np.ndarray]:
    """The mean, the typical distance from it, and the first axes, scaled so that projections have length 1."""
    center = points.mean(0)
    centered = (points - center).astype(np.float64)
    variances, axes = np.linalg.eigh(centered.T @ centered / len(points))
    spread, kept = (max(float(part.sum()), 1e-6) ** 0.5 for part in (variances, variances[-count:]))
    return center, spread, (axes[:, -count:] / kept).astype(np.float32)
