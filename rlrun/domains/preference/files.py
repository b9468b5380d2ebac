"""Comparisons and reference policies from users' files, and the learnt probabilities back to them."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rlrun.domains.preference.game import Game
from rlrun.errors import UsageError
from rlrun.guards.records import Record
from rlrun.tables import read_records

MAX_COUNT = 1e15
COUNT_SYNONYMS = {"counts", "cnt", "n", "num", "weight", "votes", "times", "frequency"}
# Spreadsheets run a cell that starts like this as a formula. Leading apostrophes count too, so that
# adding one can always be undone.
FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")
LEAST_PROBABILITY = 1e-30
# From this many prompts, and this share of them with one comparison, a file is no table of a game.
MANY_PROMPTS, MOSTLY = 10, 0.9


def read_game(path: Path, smoothing: float = 1.0) -> Game:
    """P(a is preferred to b) = (a's wins + smoothing) / (their comparisons + 2 × smoothing)."""
    numbers: dict[str, dict[str, int]] = defaultdict(dict)  # prompt, response: order of first appearance
    counts: dict[tuple[str, int, int], float] = defaultdict(float)
    names: set[str] = set()
    for row in read_records(path, ("prompt", "chosen", "rejected")):
        names.update(row.fields)
        prompt, chosen, rejected = row.text("prompt"), row.text("chosen"), row.text("rejected")
        if chosen == rejected:
            raise row.error("'chosen' and 'rejected' are the same response.")
        count = row.number("count", default=1.0)
        if count > MAX_COUNT:
            raise row.error(f"'count' is {count:g}, above the limit of {MAX_COUNT:g}.")
        known = numbers[prompt]
        counts[prompt, known.setdefault(chosen, len(known)), known.setdefault(rejected, len(known))] += count
    if not counts:
        raise UsageError(f"{path} has no comparisons.")

    sizes = np.array([len(known) for known in numbers.values()])
    starts = dict(zip(numbers, (np.cumsum(sizes) - sizes).tolist(), strict=True))
    winner, loser = np.array([(starts[prompt] + a, starts[prompt] + b) for prompt, a, b in counts]).T
    won = np.array(list(counts.values()))
    lost = np.array([counts.get((prompt, b, a), 0.0) for prompt, a, b in counts])
    # A pair seen in both orders is listed twice, and its two entries subtract to the whole margin.
    margin = np.divide(won, 2 * (won + lost + 2 * smoothing), out=np.zeros_like(won), where=won > 0)
    responses = [response for known in numbers.values() for response in known]
    wins = np.bincount(winner, won, sizes.sum())
    warnings = (*_warnings(numbers, names), *_single_comparisons(Counter(prompt for prompt, _, _ in counts)))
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
    chances = np.maximum(policy, LEAST_PROBABILITY).tolist()  # never 0, so that it can serve as a reference
    rows = list(zip((game.prompts[p] for p in game.owner), game.responses, chances, strict=True))
    names = ("prompt", "response", "probability")
    records = "".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    (folder / "probabilities.jsonl").write_text(records)

    table = io.StringIO()
    table.write(",".join(names) + "\r\n")
    csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(
        (_inert(prompt), _inert(response), float(f"{chance:.9g}")) for prompt, response, chance in rows
    )
    text, path = table.getvalue(), folder / "probabilities.csv"
    # Excel reads UTF-8 only after a byte-order mark.
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="backslashreplace"))
    return path


def _warnings(responses: dict[str, dict[str, int]], names: set[str]) -> Iterator[Record]:
    if "count" not in names and (synonyms := sorted(names & COUNT_SYNONYMS)):
        message = f"the field {synonyms[0]!r} of env.data is ignored, so each row counts once."
        yield Record("count_ignored", message, "If it holds counts, name it 'count'.", "env", "env.data")
    groups: list[Iterable[str]] = [responses, *responses.values()]
    pairs = [pair for texts in groups for pair in _lookalikes(texts)]
    if pairs:
        first, second = (ascii(text[:60]) for text in pairs[0])
        message = (
            f"{first} and {second} differ only in case, spacing, a full stop or Unicode form, "
            f"and are kept apart ({len(pairs):,} such in all)."
        )
        yield Record("lookalike_texts", message, "If they are one text, spell them alike.", "env", "env.data")


def _single_comparisons(comparisons: Counter[str]) -> Iterator[Record]:
    """`comparisons` counts each prompt's distinct pairs of a chosen and a rejected response."""
    single = sum(count == 1 for count in comparisons.values())
    if single >= max(MANY_PROMPTS, MOSTLY * len(comparisons)):
        message = (
            f"{single:,} of {len(comparisons):,} prompts have one comparison, so the result only restates the labels: "
            "each prompt has its own table, and nothing carries over to another prompt or response."
        )
        hint = "Compare several responses to each prompt. To learn from the words themselves, train a language model."
        yield Record("single_comparisons", message, hint, "env", "env.data")


def _lookalikes(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    seen: dict[str, str] = {}
    for text in texts:
        plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        if seen.setdefault(plain, text) != text:
            yield seen[plain], text


def _inert(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def _read_weights(game: Game, path: Path) -> np.ndarray:
    keys = [(game.prompts[p], response) for p, response in zip(game.owner, game.responses, strict=True)]
    exact = {key: number for number, key in enumerate(keys)}
    inert = {(_inert(prompt), _inert(response)): number for (prompt, response), number in exact.items()}
    rows = list(read_records(path, ("prompt", "response", "probability")))
    given = [(row.text("prompt"), row.text("response")) for row in rows]
    numbers = max(exact, inert, key=lambda spelling: sum(key in spelling for key in given))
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
