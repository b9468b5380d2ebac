"""Games and reference policies from users' files, and results back to them."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from rlrun.domains.preference.data import read_data
from rlrun.domains.preference.game import Game
from rlrun.domains.preference.layouts import AUTO
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic
from rlrun.tables import inert, read_records, write_csv

LEAST_PROBABILITY = 1e-30
# From this many prompts, and this share of them with one comparison, a file is no table of a game.
MANY_PROMPTS = 10
MOSTLY = 0.9


def read_game(path: Path, smoothing: float = 1.0, count: str | None = AUTO) -> Game:
    """P(a is preferred to b) = (a's wins + smoothing) / (their comparisons + 2 × smoothing)."""
    numbers: dict[str, dict[str, int]] = defaultdict(dict)  # prompt, response: order of first appearance
    counts: dict[tuple[str, int, int], float] = defaultdict(float)
    data = read_data(path, count=count)
    for row in data.comparisons:
        prompt = str(row.prompt)
        known = numbers[prompt]
        chosen = known.setdefault(row.chosen, len(known))
        rejected = known.setdefault(row.rejected, len(known))
        counts[prompt, chosen, rejected] += row.count / (1 + row.tie)
        if row.tie:
            counts[prompt, rejected, chosen] += row.count / 2

    sizes = np.array([len(known) for known in numbers.values()])
    starts = dict(zip(numbers, (np.cumsum(sizes) - sizes).tolist(), strict=True))
    winner, loser = np.array([(starts[prompt] + a, starts[prompt] + b) for prompt, a, b in counts]).T
    won = np.array(list(counts.values()))
    lost = np.array([counts.get((prompt, b, a), 0.0) for prompt, a, b in counts])
    # A pair seen in both orders is listed twice, and its two entries subtract to the whole margin.
    margin = np.divide(won, 2 * (won + lost + 2 * smoothing), out=np.zeros_like(won), where=won > 0)
    responses = [response for known in numbers.values() for response in known]
    wins = np.bincount(winner, won, sizes.sum())
    compared = Counter(prompt for prompt, _, _ in counts)
    warnings = (*data.warnings, *_lookalike_texts(numbers), *_single_comparisons(compared))
    return Game(list(numbers), responses, sizes, winner, loser, margin, wins, warnings)


def reference_policy(game: Game, reference: str) -> np.ndarray:
    """[R] log-probabilities, for `uniform`, `wins` or a file of prompt, response and probability."""
    if reference == "uniform":
        weights = np.ones(len(game.responses))
    elif reference == "wins":
        weights = game.wins + 1.0
    elif Path(reference).exists():
        weights = _read_weights(game, Path(reference))
    else:
        raise UsageError(f"algo.reference must be uniform, wins or a file, and there is no file {reference}.")
    return game.log_softmax(np.log(weights))


def write_probabilities(game: Game, policy: np.ndarray, folder: Path) -> Path:
    """Write probabilities.csv for spreadsheets and probabilities.jsonl, with the exact text, for programs."""
    probabilities = np.maximum(policy, LEAST_PROBABILITY).tolist()  # never 0, so that it can serve as a reference
    rows = list(zip((game.prompts[p] for p in game.owner), game.responses, probabilities, strict=True))
    names = ("prompt", "response", "probability")
    return write_sheet([dict(zip(names, row, strict=True)) for row in rows], folder / "probabilities.csv")


def _lookalike_texts(responses: dict[str, dict[str, int]]) -> Iterator[Diagnostic]:
    groups: list[Iterable[str]] = [responses, *responses.values()]
    pairs = [pair for texts in groups for pair in _lookalikes(texts)]
    if pairs:
        first, second = (ascii(text[:60]) for text in pairs[0])
        message = (
            f"{first} and {second} differ only in case, spacing, a full stop or Unicode form, "
            f"and are kept apart ({len(pairs):,} such in all)."
        )
        public = f"{len(pairs):,} pairs of texts differ only in case, spacing, a full stop or Unicode form."
        hint = "If they are one text, spell them alike."
        yield Diagnostic("lookalike_texts", message, hint, "env", "env.data", public=public)


def _single_comparisons(comparisons: Counter[str]) -> Iterator[Diagnostic]:
    """`comparisons` counts each prompt's distinct pairs of a chosen and a rejected response."""
    single = sum(count == 1 for count in comparisons.values())
    if single >= max(MANY_PROMPTS, MOSTLY * len(comparisons)):
        message = (
            f"{single:,} of {len(comparisons):,} prompts have one comparison, so the result only restates the labels: "
            "each prompt has its own table, and nothing carries over to another prompt or response."
        )
        hint = "Compare several responses to each prompt. To learn from the words themselves, use env=text."
        yield Diagnostic("single_comparisons", message, hint, "env", "env.data")


def _lookalikes(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    seen: dict[str, str] = {}
    for text in texts:
        plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        if seen.setdefault(plain, text) != text:
            yield seen[plain], text


def _read_weights(game: Game, path: Path) -> np.ndarray:
    keys = [(game.prompts[p], response) for p, response in zip(game.owner, game.responses, strict=True)]
    exact = {key: number for number, key in enumerate(keys)}
    escaped = {(inert(prompt), inert(response)): number for (prompt, response), number in exact.items()}
    rows = list(read_records(path, ("prompt", "response", "probability")))
    given = [(row.text("prompt"), row.text("response", empty=True)) for row in rows]
    numbers = max(exact, escaped, key=lambda spelling: sum(key in spelling for key in given))
    weights = np.zeros(len(keys))
    for row, key in zip(rows, given, strict=True):
        if key not in numbers:
            continue  # a reference may know more responses than were compared
        if weights[numbers[key]]:
            raise row.error("this prompt and response are listed twice.")
        weights[numbers[key]] = row.number("probability")
        if not weights[numbers[key]]:
            raise row.error("'probability' must be above 0, or the KL penalty is infinite.")
    if not weights.all():
        prompt, response = keys[int(weights.argmin())]
        raise UsageError(
            f"{path} has no probability for {int((weights == 0).sum())} of the {len(keys)} responses, "
            f"such as {response[:60]!r} to the prompt {prompt[:60]!r}."
        )
    return weights


def write_sheet(rows: Sequence[Mapping[str, str | float]], path: Path) -> Path:
    """Write a CSV file for spreadsheets, and beside it a .jsonl file with the exact text, for programs."""
    path.with_suffix(".jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    rounded = ([cell if isinstance(cell, str) else float(f"{cell:.9g}") for cell in row.values()] for row in rows)
    return write_csv(path, list(rows[0]), rounded)
