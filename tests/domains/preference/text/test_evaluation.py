"""What an evaluation concludes from a judge's answers."""

import numpy as np
import pytest

from rlrun.domains.preference.text.evaluation import PairedSamples, Samples, TextEvaluator, summary_lines
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.sampling import Completions


def match(preferences, own="good and clear", prompts=100):
    count = len(preferences)
    completions = Completions(np.ones((count, 2), int), *np.zeros((3, count, 2)))
    sides = [Samples([text] * count, completions) for text in (own, "dull")]
    return PairedSamples([f"p{number % prompts}" for number in range(count)], *sides, np.array(preferences))


def summary(played, **more):
    result = played.figures() | {"episodes": len(played.prompts), "data": {"held_out_prompts": 1}}
    return "\n".join(summary_lines(result | more))


@pytest.mark.parametrize(
    ("preferences", "prompts", "clear"),
    [
        ([0.99, 0.4] * 50, 100, True),
        ([0.99, 0.4] * 50, 2, False),  # one prompt of two is won
        ([1.0] * 50, 100, True),
        ([0.9, 0.91], 100, False),
        ([0.5] * 50, 100, False),
    ],
)
def test_the_summary_says_whether_the_gain_is_clear(preferences, prompts, clear):
    played = match(preferences, prompts=prompts)
    assert played.figures()["clear_gain"] == clear
    assert ("no clear gain" in summary(played)) != clear


class Liking(Judge):
    def __init__(self, words):
        self.words = words

    def __call__(self, prompts, firsts, seconds):
        return np.array([0.99 if self.words in text else 0.2 for text in firsts])


@pytest.mark.parametrize(("words", "fooled"), [("good", True), ("good and clear", False)])
def test_the_summary_says_when_nonsense_wins_too(words, fooled):
    played = match([0.99] * 100)
    nonsense = TextEvaluator({}, Liking(words), max_new_tokens=2, seed=0).nonsense_win_rate(played)
    judge = {"held_out_prompts": {"accuracy": 0.917, "length_accuracy": 0.5, "pairs": 60}}
    assert ("nonsense gains too" in summary(played, judge=judge, nonsense_win_rate=nonsense)) == fooled
