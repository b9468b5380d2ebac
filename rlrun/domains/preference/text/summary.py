"""An evaluation of a language model, in lines for the terminal."""

from collections.abc import Mapping
from typing import Any


def summary_lines(result: Mapping[str, Any]) -> list[str]:
    kind = "held-out" if result["data"]["held_out_prompts"] else "training"
    prompts = f"{result['prompts']:,} {kind} prompt{'s' * (result['prompts'] > 1)}"
    lines = [
        f"win rate {result['win_rate']:.3f} ± {result['win_rate_error']:.3f} against the reference, "
        f"in {result['episodes']:,} comparisons on {prompts}",
        f"KL {result['kl']:.3g} nats; {result['length']:.1f} tokens (reference {result['reference_length']:.1f}); "
        f"{result['distinct_bigrams']:.0%} distinct word pairs (reference {result['reference_distinct_bigrams']:.0%})",
    ]
    judge = result.get("judge", {})
    for split in ("prompts", "pairs"):
        if found := judge.get(f"held_out_{split}"):
            lines.append(
                f"fitted judge: {found['accuracy']:.1%} right on held-out {split}; "
                f"length alone {found['length_accuracy']:.1%}"
            )
    return lines
