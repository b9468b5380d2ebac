"""What a fitted judge knows of an answer: its embedding, its prompt's, and a few figures of its surface."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.domains.preference.text.pretrained import Source, encodable
from rlrun.domains.preference.text.reader import Reader

Answer = tuple[str, str]  # a prompt, and an answer to it


@dataclass(frozen=True)
class Features:
    """Of n answers."""

    prompts: np.ndarray  # [n] texts
    prompt_embeddings: np.ndarray  # [n, D], of unit length
    embeddings: np.ndarray  # [n, D], of unit length
    surface: np.ndarray  # [n, S]

    def take(self, rows: np.ndarray) -> "Features":
        return Features(*(array[rows] for array in vars(self).values()))


class Embedder:
    """The mean of an encoder's last states, as sentence-transformers' models are trained to give it."""

    def __init__(self, source: Source, max_tokens: int, device: torch.device) -> None:
        self.reader = Reader(source, "AutoModel", "a text encoder", max_tokens, device)

    def features(self, answers: Sequence[Answer]) -> tuple[Features, int]:
        """Also how many distinct texts were too long to be read whole. Each distinct text is embedded once."""
        texts = list(dict.fromkeys(text for answer in answers for text in answer))
        embedded, cut = self.reader.read([texts], _mean_state)
        place = {text: row for row, text in enumerate(texts)}
        prompts, own = (embedded[[place[answer[side]] for answer in answers]] for side in (0, 1))
        surface = np.column_stack([[surface_figures(*answer) for answer in answers], (prompts * own).sum(1)])
        return Features(np.array([str(prompt) for prompt, _ in answers], object), prompts, own, surface), cut


def _mean_state(outputs: Any, mask: Tensor) -> Tensor:
    return torch.nn.functional.normalize((outputs.last_hidden_state * mask.unsqueeze(-1)).sum(1), dim=1)


def surface_figures(prompt: str, answer: str) -> list[float]:
    """What an embedding of the first tokens hides: length, repeating oneself or the prompt, and stopping midway."""
    text = answer.strip()
    words, asked = (re.findall(r"\w+", part.lower()) for part in (text, prompt))
    triples, asked_triples = (list(zip(part, part[1:], part[2:], strict=False)) for part in (words, asked))
    data, size = encodable(text).encode(), math.log1p(len(text))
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
