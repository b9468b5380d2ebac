"""The policy against its reference, on prompts that training never saw."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.domains.preference.rows import Prompt
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.policy import LanguagePolicy
from rlrun.domains.preference.text.sampling import Completions, sample
from rlrun.domains.preference.text.tokens import Tokens
from rlrun.domains.preference.text.watcher import longer_won
from rlrun.seeding import generator

JUDGED_AT_ONCE = 64
ROUNDING = 1e-6
CLEAR = 4  # standard errors
LEAST_COMPARISONS = CLEAR**2  # so many coin flips must all agree to be as far from chance


@dataclass(frozen=True)
class Side:
    texts: list[str]
    completions: Completions

    def figures(self) -> dict[str, float]:
        words = [text.lower().split() for text in self.texts]
        bigrams = [pair for text in words for pair in itertools.pairwise(text)]
        return {
            "length": float(self.completions.lengths.mean()),
            "distinct_texts": len(set(self.texts)) / len(self.texts),
            "distinct_bigrams": len(set(bigrams)) / max(len(bigrams), 1),
        }


@dataclass(frozen=True)
class Match:
    """One completion of the policy and one of the reference for each entry of `prompts`."""

    prompts: list[Prompt]
    own: Side
    reference: Side
    preferences: np.ndarray

    def figures(self) -> dict[str, Any]:
        count, win_rate = len(self.preferences), float(self.preferences.mean())
        error = _standard_error(self.preferences, self.prompts)
        figures: dict[str, Any] = {
            "win_rate": win_rate,
            "win_rate_error": error if count > 1 else None,
            "wins": float((1 + np.sign(self.preferences - 0.5)).mean() / 2),
            "kl": float(self.own.completions.kl.sum(1).mean()),
            "prompts": len(set(self.prompts)),
        }
        figures["clear_gain"] = count >= LEAST_COMPARISONS and win_rate - 0.5 > CLEAR * error + ROUNDING
        figures |= self.own.figures() | {f"reference_{name}": value for name, value in self.reference.figures().items()}
        by_length = longer_won(self.own.texts, self.reference.texts, self.preferences)
        return figures | {"longer_wins": float(np.mean(by_length)) if by_length else 0.5}

    def rows(self) -> list[dict[str, Any]]:
        kls = self.own.completions.kl.sum(1).tolist()
        columns = (map(str, self.prompts), self.own.texts, self.reference.texts, self.preferences.tolist(), kls)
        names = ("prompt", "completion", "reference", "preference", "kl")
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


class Evaluator:
    """All evaluations during training share their noise, so the reference writes its side once."""

    def __init__(self, tokens: Mapping[Prompt, Tokens], judge: Judge, max_new_tokens: int, seed: int) -> None:
        self.tokens = tokens
        self.judge = judge
        self.max_new_tokens = max_new_tokens
        self.seed = seed
        self._references: dict[tuple[bool, int], Side] = {}

    def play(self, policy: LanguagePolicy, prompts: Sequence[Prompt], count: int, final: bool) -> Match:
        """`count` comparisons, going round `prompts`, which are the same whenever `final` is."""
        prompts = list(itertools.islice(itertools.cycle(prompts), count))
        tokens = [self.tokens[prompt] for prompt in prompts]

        def side(weight: float) -> Side:
            rng = generator(self.seed, "evaluation", int(final), int(weight))
            completions = sample(policy, tokens, weight, not weight, self.max_new_tokens, rng)
            return Side(completions.texts(policy, tokens), completions)

        if (final, count) not in self._references:
            self._references[final, count] = side(1.0)
        own, reference = side(0.0), self._references[final, count]
        return Match(prompts, own, reference, self._preferences(prompts, own.texts, reference.texts))

    def nonsense_win_rate(self, match: Match) -> float:
        """A control: the win rate of the policy's own words, shuffled among its completions."""
        texts = [text.split() for text in match.own.texts]
        words = [word for text in texts for word in text]
        shuffled = (words[place] for place in generator(self.seed, "nonsense").permutation(len(words)))
        nonsense = [" ".join(itertools.islice(shuffled, len(text))) for text in texts]
        return float(self._preferences(match.prompts, nonsense, match.reference.texts).mean())

    def _preferences(self, prompts: list[Prompt], own: list[str], reference: list[str]) -> np.ndarray:
        parts = [slice(start, start + JUDGED_AT_ONCE) for start in range(0, len(prompts), JUDGED_AT_ONCE)]
        return np.concatenate([self.judge.in_both_orders(prompts[part], own[part], reference[part]) for part in parts])


def _standard_error(values: np.ndarray, prompts: Sequence[Prompt]) -> float:
    """Of the mean. Comparisons of one prompt are not independent, so it is never less than that over prompts."""
    _, groups = np.unique(np.array(prompts, object), return_inverse=True)
    deviations = values - values.mean()
    sums = [np.bincount(groups, deviations), deviations]
    return max(float(np.sqrt(part.dot(part) * len(part) / max(len(part) - 1, 1))) for part in sums) / len(values)
