"""Separate prompts for training, for choosing the best checkpoint and for the final evaluation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.domains.preference.data import Prompt, digest, read_data
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder

OPENINGS = Path(__file__).with_name("openings.txt")
MOST_HELD_OUT = 1_000  # for each of the two jobs


@dataclass(frozen=True)
class Splits:
    """Either of the last two is empty if there are too few prompts."""

    training: list[Prompt]
    validation: list[Prompt]
    test: list[Prompt]


def split_prompts(
    prompts: Sequence[Prompt], held_out: float, validation: float | None, eval_data: str | None
) -> Splits:
    """A hash of the text decides, so that neither seed nor row order matters. The arguments are keys of `env`."""

    def share_of(share: float) -> int:
        return min(math.ceil(round(share * len(prompts), 6)), MOST_HELD_OUT)

    rest = sorted(prompts, key=digest)
    if eval_data:
        test = read_prompts(eval_data)
    else:
        test = rest[: min(share_of(held_out), len(rest) - 1)]
        rest = rest[len(test) :]
    if validation is None:
        return Splits(rest, [], test)
    rest = sorted(set(rest) - set(test), key=digest)
    count = min(share_of(validation), len(rest) // 2)
    return Splits(rest[count:], rest[:count], test)


def read_prompts(file: str | None) -> list[Prompt]:
    """The prompts of a file of prompts or comparisons, or else rlrun's own."""
    return read_data(Path(file or OPENINGS), prompts_alone=True, count=None).prompts


def trained_on(checkpoint: Mapping[str, Any], run: Path, moved_to: str | None) -> set[str]:
    """The digests of the prompts that a checkpoint has seen.

    Before format 3 only the run's config tells. `moved_to` stands in for its file if that is gone and has its name.
    """
    if isinstance(stored := checkpoint.get("seen_data"), str):
        return set(stored.split())
    try:
        env = RunFolder.open(run).read_config()["env"]
        file = env.get("data")
        if file and moved_to and not Path(file).exists() and Path(file).name == Path(moved_to).name:
            file = moved_to
        splits = split_prompts(read_prompts(file), 0 if env.get("eval_data") else env.get("held_out", 0), None, None)
    except UsageError:
        return set()  # an evaluation on other prompts does not need that file
    return set(map(digest, splits.training))
