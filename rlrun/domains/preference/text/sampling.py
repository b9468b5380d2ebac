"""Sampling completions from the policy, its reference, or their token-level geometric mixture."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.domains.preference.text.policy import PROMPT, LanguagePolicy
from rlrun.domains.preference.text.tokens import PAD, Tokens, left_padded
from rlrun.guards.diagnostics import Fault
from rlrun.guards.layers import output_record
from rlrun.models.distributions import MASKED


@dataclass(frozen=True)
class Completions:
    """Each array is [N, T]. The last three are 0 after the end, and in rows that were not measured."""

    tokens: np.ndarray  # with the end token, and PAD after it
    log_probs: np.ndarray  # of each token, under the policy
    reference_log_probs: np.ndarray
    kl: np.ndarray  # KL(policy || reference) at each place, over the whole vocabulary

    @property
    def lengths(self) -> np.ndarray:
        """[N]: tokens of each completion, with its end token."""
        return (self.tokens != PAD).sum(1)

    def take(self, rows: Any) -> "Completions":
        """The completions at a NumPy index."""
        return Completions(*(getattr(self, field.name)[rows] for field in fields(self)))

    def texts(self, policy: LanguagePolicy, prompts: Sequence[Tokens]) -> list[str]:
        """Each completion as the text that follows its prompt."""
        return [policy.codec.decode(*row) for row in zip(prompts, self.tokens.tolist(), strict=True)]


def geometric_mixture(log_policy: Tensor, log_reference: Tensor, weight: Tensor) -> Tensor:
    """Log-probabilities [B, V] in proportion to policy^(1 - weight) × reference^weight, with a weight [B] a row."""
    return torch.lerp(log_policy, log_reference, weight.unsqueeze(-1)).log_softmax(-1)


@torch.no_grad()
def sample(
    policy: LanguagePolicy,
    prompts: Sequence[Tokens],
    weights: np.ndarray | float,
    measured: np.ndarray | bool,
    max_new_tokens: int,
    rng: np.random.Generator,
) -> Completions:
    """One completion for each of N prompts. A row's weight is the reference's: 0 is the policy, 1 the reference.

    A row goes through only the networks that it needs, and with an adapter both share one pass.
    """
    shape = (len(prompts), max_new_tokens)
    weights = np.broadcast_to(weights, shape[:1])
    measured = np.broadcast_to(measured, shape[:1])
    noise = rng.random(shape)
    result = Completions(np.full(shape, PAD, np.int64), *np.zeros((3, *shape), np.float32))
    for rows in _batches(policy, np.array([len(prompt) for prompt in prompts])):
        padded = left_padded([prompts[row] for row in rows])
        _decode(policy, padded, rows, weights[rows], measured[rows], noise[rows], result)
    return result


def _batches(policy: LanguagePolicy, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Prompts of like length share a batch, which spares padding. They are of one length if the policy allows none."""
    if policy.left_pads:
        groups = [np.argsort(lengths, kind="stable")]
    else:
        groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    for rows in groups:
        yield from np.array_split(rows, math.ceil(len(rows) / policy.batch_size))


def _decode(
    policy: LanguagePolicy,
    tokens: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    measured: np.ndarray,
    noise: np.ndarray,
    result: Completions,
) -> None:
    """Fills `rows` of `result`. The other arrays have one row for each of them."""
    wanted = np.stack([measured | (weights < 1), measured | (weights > 0)])  # [2, B]: of the policy, the reference
    passes = [wanted] if policy.shares_passes else [wanted & [[True], [False]], wanted & [[False], [True]]]
    decoders = [_Decoder(policy, part) for part in passes]
    live = np.arange(len(rows))
    for time in range(noise.shape[1]):
        both = torch.zeros(2, len(live), policy.spec.actions.num_choices, device=policy.device)
        for decoder in decoders:
            decoder.step(tokens, live, both)
        log_policy, log_reference = both
        weight = torch.as_tensor(weights[live], dtype=torch.float32, device=policy.device)
        drawn = _draw(geometric_mixture(log_policy, log_reference, weight), noise[live, time])
        figures = (
            log_policy.gather(1, drawn)[:, 0],
            log_reference.gather(1, drawn)[:, 0],
            (log_policy.exp() * (log_policy - log_reference)).sum(1),
        )
        for array, values in zip((result.log_probs, result.reference_log_probs, result.kl), figures, strict=True):
            array[rows[live], time] = np.where(measured[live], values.cpu().numpy(), 0)
        result.tokens[rows[live], time] = drawn[:, 0].cpu().numpy()
        tokens = np.column_stack([tokens, result.tokens[rows, time]])
        live = live[~np.isin(tokens[live, -1], policy.codec.ends)]
        if not live.size:
            return


def _draw(log_probs: Tensor, uniform: np.ndarray) -> Tensor:
    """[B, V] to [B, 1], by the inverse of the cumulative distribution."""
    bounds = log_probs.exp().cumsum(1, dtype=torch.float64)
    points = torch.as_tensor(uniform, device=bounds.device).unsqueeze(1) * bounds[:, -1:]
    return torch.searchsorted(bounds, points, right=True).clamp(max=bounds.shape[1] - 1)


class _Decoder:
    """One key-value cache. It has a lane for each side and row that is `wanted` [2, B], and reads a prompt once."""

    def __init__(self, policy: LanguagePolicy, wanted: np.ndarray) -> None:
        self.policy = policy
        self.wanted = wanted
        self.cache: Any = None
        self.cached = np.zeros(0, np.int64)  # the lanes that the cache holds

    def step(self, tokens: np.ndarray, live: np.ndarray, into: Tensor) -> None:
        """Writes the log-probabilities of the token after `tokens` [B, L] to its lanes of `into` [2, live, V]."""
        sides, places = self.wanted[:, live].nonzero()
        if not sides.size:
            return
        rows = live[places]
        lanes = sides * len(tokens) + rows
        if self.cache is None:
            distinct, copies = np.unique(np.column_stack([sides, tokens[rows]]), axis=0, return_inverse=True)
            log_probs = self._forward(distinct[:, 1:], distinct[:, 0])[self._tensor(copies.ravel())]
            self._keep(copies.ravel())
        else:
            if len(lanes) < len(self.cached):
                self._keep(np.searchsorted(self.cached, lanes))
            log_probs = self._forward(tokens[rows], sides)
        self.cached = lanes
        into[self._tensor(sides), self._tensor(places)] = log_probs

    def _forward(self, tokens: np.ndarray, sides: np.ndarray) -> Tensor:
        policy = self.policy
        logits, self.cache = policy.logits(self._tensor(tokens), 1, (sides == 1).tolist(), self.cache, policy.caches)
        log_probs = logits[:, 0].clamp(min=MASKED).log_softmax(-1)
        if log_probs[:, 0].isnan().any():  # one NaN or inf spoils its whole row
            evidence = policy.evidence(obs={PROMPT: tokens}, mask=None)
            raise Fault(output_record(policy, "action", np.nan, None), evidence)
        return log_probs

    def _keep(self, index: np.ndarray) -> None:
        if self.cache is not None:
            self.cache.reorder_cache(self._tensor(index))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.policy.device)
