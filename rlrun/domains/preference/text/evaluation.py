"""The policy's win rate against its reference, and the summary of it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.monitor import longer_won
from rlrun.domains.preference.text.policy import LanguagePolicy
from rlrun.domains.preference.text.sampling import Completions, sample
from rlrun.domains.preference.text.tokens import Tokens
from rlrun.seeding import generator

JUDGED_AT_ONCE = 64
ROUNDING = 1e-6
CLEAR = 4  # standard errors
LEAST_COMPARISONS = CLEAR**2  # so many coin flips must all agree to be as far from chance


@dataclass(frozen=True)
class Samples:
    """What the policy or the reference wrote, as text and as tokens."""

    texts: list[str]
    completions: Completions

    def figures(self) -> dict[str, float]:
        """Their mean length and their diversity."""
        words = [text.lower().split() for text in self.texts]
        bigrams = [pair for text in words for pair in itertools.pairwise(text)]
        return {
            "length": float(self.completions.lengths.mean()),
            "distinct_texts": len(set(self.texts)) / len(self.texts),
            "distinct_bigrams": len(set(bigrams)) / max(len(bigrams), 1),
        }


@dataclass(frozen=True)
class PairedSamples:
    """One completion of the policy and one of the reference for each entry of `prompts`."""

    prompts: list[Prompt]
    own: Samples
    reference: Samples
    preferences: np.ndarray

    def figures(self) -> dict[str, Any]:
        """The metrics that docs/domains/preferences.md lists."""
        count = len(self.preferences)
        win_rate = float(self.preferences.mean())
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
        """The rows of samples.csv."""
        kls = self.own.completions.kl.sum(1).tolist()
        columns = (map(str, self.prompts), self.own.texts, self.reference.texts, self.preferences.tolist(), kls)
        names = ("prompt", "completion", "reference", "preference", "kl")
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


class TextEvaluator:
    """All evaluations during training share their noise, so the reference writes its side once."""

    def __init__(self, tokens: Mapping[Prompt, Tokens], judge: Judge, max_new_tokens: int, seed: int) -> None:
        self.tokens = tokens
        self.judge = judge
        self.max_new_tokens = max_new_tokens
        self.seed = seed
        self._references: dict[tuple[bool, int], Samples] = {}

    def play(self, policy: LanguagePolicy, prompts: Sequence[Prompt], count: int, final: bool) -> PairedSamples:
        """`count` comparisons, going round `prompts`, which are the same whenever `final` is."""
        prompts = list(itertools.islice(itertools.cycle(prompts), count))
        tokens = [self.tokens[prompt] for prompt in prompts]

        def side(weight: float) -> Samples:
            rng = generator(self.seed, "evaluation", int(final), int(weight))
            completions = sample(policy, tokens, weight, not weight, self.max_new_tokens, rng)
            return Samples(completions.texts(policy, tokens), completions)

        if (final, count) not in self._references:
            with policy.without_supervised():  # so that runs with and without fine-tuning meet one opponent
                self._references[final, count] = side(1.0)
        own = side(0.0)
        reference = self._references[final, count]
        return PairedSamples(prompts, own, reference, self._preferences(prompts, own.texts, reference.texts))

    def nonsense_win_rate(self, match: PairedSamples) -> float:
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


def summary_lines(result: Mapping[str, Any]) -> Iterator[str]:
    """The win rate, whether it is a clear gain, the texts' figures, and how far a fitted judge can be trusted."""
    kind = "held-out" if result["data"]["held_out_prompts"] else "training"
    error = "" if result["win_rate_error"] is None else f" ± {result['win_rate_error']:.3f}"
    opponent = "the model as loaded" if result.get("supervised") else "the reference"
    origin = " from the fine-tuned model" if result.get("supervised") else ""
    yield (
        f"win rate {result['win_rate']:.3f}{error} against {opponent}, "
        f"in {_counted(result['episodes'], 'comparison')} on {_counted(result['prompts'], f'{kind} prompt')}"
    )
    if result["clear_gain"]:
        yield f"a clear gain as the judge sees it: over {CLEAR} standard errors above 0.5"
    elif result["episodes"] < LEAST_COMPARISONS:
        yield f"no clear gain: it takes at least {LEAST_COMPARISONS} comparisons to tell"
    else:
        yield f"no clear gain: not {CLEAR} standard errors above 0.5"
    yield (
        f"KL {result['kl']:.3g} nats{origin}; "
        f"{result['length']:.1f} tokens (reference {result['reference_length']:.1f}); "
        f"{result['distinct_bigrams']:.0%} distinct word pairs (reference {result['reference_distinct_bigrams']:.0%})"
    )
    if "judge" in result:
        yield from _fitted_judge_lines(result)


def _fitted_judge_lines(result: Mapping[str, Any]) -> Iterator[str]:
    # Held-out pairs flatter a judge wherever answers recur, so they are only the second choice.
    split = "prompts" if result["judge"]["held_out_prompts"] else "pairs"
    if found := result["judge"][f"held_out_{split}"]:
        right = f"{found['accuracy']:.1%} right on held-out {split}"
        yield f"fitted judge: {right}; length alone {found['length_accuracy']:.1%}"
        yield f"it was measured on {found['pairs']:,} comparisons of env.data's answers, and not on the model's texts"
    else:
        yield "fitted judge: not measured, since env.data has too few comparisons"
    if (nonsense := result.get("nonsense_win_rate")) is not None:
        is_fooled = 0 < result["win_rate"] - 0.5 <= 2 * (nonsense - 0.5)
        verdict = ", so nonsense gains too, and the texts may be no better: read samples.csv" if is_fooled else ""
        yield f"the policy's words in random order have a win rate of {nonsense:.3f}{verdict}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
