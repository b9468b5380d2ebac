"""From answers to the design matrix of a fitted judge: embeddings and surface figures. Nothing here sees a label."""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from torch import Tensor

from rlrun.domains.preference.data import digest
from rlrun.domains.preference.text.pretrained import BatchedEncoder, ModelSource, encodable

Answer = tuple[str, str]  # a prompt, and an answer to it

COMPONENTS = 24
PROMPT_COMPONENTS = 8
CLIP = 4.0  # deviations, so that no text can win by being far longer than any in the data
# A prompt with this many answers gets a score of its own, from an answer's likeness to at most so many of them.
LEAST_ANSWERS = 5
MOST_ANSWERS = 256
MOST_ANCHORS = 4_096
EMBEDDING_WIDTH = 0.5  # the squared distance of unit vectors at which likeness has fallen to 1/e
JITTER = 0.01


@dataclass(frozen=True)
class AnswerFeatures:
    """The embeddings and surface figures of n answers."""

    prompts: np.ndarray  # [n] texts
    prompt_embeddings: np.ndarray  # [n, D], of unit length
    embeddings: np.ndarray  # [n, D], of unit length
    surface: np.ndarray  # [n, S]

    def take(self, rows: np.ndarray) -> "AnswerFeatures":
        """The features of some of the answers."""
        return AnswerFeatures(*(array[rows] for array in vars(self).values()))


class Embedder:
    """The mean of an encoder's last states, as sentence-transformers' models are trained to give it."""

    def __init__(self, source: ModelSource, max_tokens: int, device: torch.device) -> None:
        self.reader = BatchedEncoder(source, "AutoModel", "a text encoder", max_tokens, device)

    def features(self, answers: Sequence[Answer]) -> tuple[AnswerFeatures, int]:
        """Also how many distinct texts were too long to be read whole. Each distinct text is embedded once."""
        texts = list(dict.fromkeys(text for answer in answers for text in answer))
        embedded, cut = self.reader.read([texts], _mean_state)
        place = {text: row for row, text in enumerate(texts)}
        prompts, own = (embedded[[place[answer[side]] for answer in answers]] for side in (0, 1))
        surface = np.column_stack([[surface_figures(*answer) for answer in answers], (prompts * own).sum(1)])
        return AnswerFeatures(np.array([str(prompt) for prompt, _ in answers], object), prompts, own, surface), cut


def _mean_state(outputs: Any, mask: Tensor) -> Tensor:
    return torch.nn.functional.normalize((outputs.last_hidden_state * mask.unsqueeze(-1)).sum(1), dim=1)


def surface_figures(prompt: str, answer: str) -> list[float]:
    """What an embedding of the first tokens hides: length, repeating oneself or the prompt, and stopping midway."""
    text = answer.strip()
    words, asked = (re.findall(r"\w+", part.lower()) for part in (text, prompt))
    triples, asked_triples = (list(zip(part, part[1:], part[2:], strict=False)) for part in (words, asked))
    data = encodable(text).encode()
    size = math.log1p(len(text))
    return [
        not text,
        size,
        size**2,
        math.log1p(text.count("\n")),
        min(len(zlib.compress(data)) / max(len(data), 1), 1.0),
        1 - len(set(triples)) / len(triples) if triples else 0.0,
        len(set(triples) & set(asked_triples)) / max(len(set(triples)), 1),
        len(set(words) & set(asked)) / max(len(set(asked)), 1),
        text[:1].isupper() or text[:1].isdigit(),
        text[-1:].isalnum() or text.endswith(","),
        sum(char.isalpha() or char == " " for char in text) / max(len(text), 1),
    ]


@dataclass(frozen=True)
class DesignMatrix:
    """What a pairwise model reads of n answers. Each block has rows of about unit length."""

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
    def of(cls, features: AnswerFeatures) -> "Basis":
        """Fit a basis to these answers."""
        deviation = features.surface.std(0)
        surface = np.stack([features.surface.mean(0), np.where(deviation > 1e-6, deviation, np.inf)])
        center, spread, axes = _principal(features.embeddings, COMPONENTS)
        prompt_center, _, prompt_axes = _principal(features.prompt_embeddings, PROMPT_COMPONENTS)
        basis = cls(surface, center, spread, axes, prompt_center, prompt_axes, {})
        points = basis._points(features)
        room = MOST_ANCHORS
        for prompt, rows in sorted(_by_prompt(features).items(), key=lambda item: -len(item[1])):
            if min(len(rows), room) >= LEAST_ANSWERS:
                basis.anchors[prompt] = points[rows[: min(MOST_ANSWERS, room)]]
                room -= len(basis.anchors[prompt])
        return basis

    def columns(self, features: AnswerFeatures) -> DesignMatrix:
        """The design matrix of any answers."""
        surface = self._standardized(features)
        centered = features.embeddings - self.center
        components = centered @ self.axes
        topics = (features.prompt_embeddings - self.prompt_center) @ self.prompt_axes
        context = (topics[:, :, None] * components[:, None]).reshape(len(topics), -1)
        traits = np.column_stack([surface, components])
        return DesignMatrix(surface, centered / self.spread, context, self._local(features), traits)

    def _standardized(self, features: AnswerFeatures) -> np.ndarray:
        mean, deviation = self.surface
        return ((features.surface - mean) / deviation).clip(-CLIP, CLIP) / len(mean) ** 0.5

    def _points(self, features: AnswerFeatures) -> np.ndarray:
        return np.column_stack([features.embeddings, self._standardized(features)]).astype(np.float32)

    def _local(self, features: AnswerFeatures) -> sparse.csr_array:
        """Nyström features of a Gaussian kernel between the answers to one prompt."""
        points = self._points(features)
        groups = _by_prompt(features)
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


def _by_prompt(features: AnswerFeatures) -> dict[str, list[int]]:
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
