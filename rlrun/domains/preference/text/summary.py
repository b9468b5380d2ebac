"""An evaluation of a language model, in lines for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlrun.domains.preference.text.evaluation import CLEAR, LEAST_COMPARISONS


def summary_lines(result: Mapping[str, Any]) -> Iterator[str]:
    """The win rate, whether it is a clear gain, the texts' figures, and how far a fitted judge can be trusted."""
    kind = "held-out" if result["data"]["held_out_prompts"] else "training"
    error = "" if result["win_rate_error"] is None else f" ± {result['win_rate_error']:.3f}"
    yield (
        f"win rate {result['win_rate']:.3f}{error} against the reference, "
        f"in {_counted(result['episodes'], 'comparison')} on {_counted(result['prompts'], f'{kind} prompt')}"
    )
    if result["clear_gain"]:
        yield f"a clear gain as the judge sees it: over {CLEAR} standard errors above 0.5"
    elif result["episodes"] < LEAST_COMPARISONS:
        yield f"no clear gain: it takes at least {LEAST_COMPARISONS} comparisons to tell"
    else:
        yield f"no clear gain: not {CLEAR} standard errors above 0.5"
    yield (
        f"KL {result['kl']:.3g} nats; {result['length']:.1f} tokens (reference {result['reference_length']:.1f}); "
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
