"""Which columns of a file of comparisons hold the two answers, and how often each was preferred."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlrun.errors import UsageError, did_you_mean
from rlrun.tables import TRUTH, Record, to_number

AUTO = "auto"  # the default of env.count
COUNT = "count"
MAX_COUNT = 1e15
FLAGS = TRUTH | {"1": True, "1.0": True, "0": False, "0.0": False, "": False}

NOUNS = ("response", "answer", "completion", "option")
# In the first two the better answer comes first. The others need a `winner`, or votes for each answer.
RANKED = (("chosen", "rejected"), ("winner", "loser"))
UNRANKED = tuple(
    (f"{noun}{gap}{first}", f"{noun}{gap}{second}")
    for noun, gap, (first, second) in itertools.product(NOUNS, "_ ", [("a", "b"), ("1", "2")])
)
PAIRS = (*RANKED, *UNRANKED)

# A column's name is read word by word, so that `n_votes`, `Vote count` and `votes for A` are all understood.
COUNT_WORDS = {"count", "counts", "cnt", "n", "num", "votes", "weight", "weights", "w", "freq", "frequency", "times"}
FILLERS = {"vote", "number", "no", "nb", "of", "total", "sample", "for", *NOUNS}
SIDE_WORDS = (  # in the order of `Votes`
    {"chosen", "winner", "a", "1"},
    {"rejected", "loser", "b", "2", "against"},
    {"tie", "tied"},
)
OUTCOME_WORDS = ({"wins", "won", "upvotes"}, {"losses", "lost", "downvotes"}, {"ties", "draws"})
STRONG_COUNT_WORDS = COUNT_WORDS - {"n", "num", "w"}  # `round_num` only numbers the rounds
LENGTH = re.compile("length|len|tokens?|words?|chars?|characters?|sentences?|turns?")
NO_COUNT = re.compile(
    "id|idx|index|row|line|unnamed|score|rating|rank|reward|label|level|round"
    "|annotator|rater|user|worker|judge|date|time|timestamp|tstamp|year|month|week|day|seconds|ms|seed|version|fold"
)


class Votes(NamedTuple):
    """What one row says of its two answers."""

    first: float
    second: float
    ties: float


@dataclass(frozen=True)
class Layout:
    """The names of a file's columns."""

    answers: tuple[str, str] = RANKED[0]
    count: str | None = None  # how often the row's verdict was given
    tallies: tuple[str | None, ...] = (None, None, None)  # a column for each field of `Votes`
    ignored: tuple[str, ...] = ()  # named like counts, where env.count=count has found none

    def votes(self, row: Record, first: str, second: str) -> Votes:
        """`first` and `second` are the row's answers."""
        votes = [_count(row, name, default=0.0) if name else 0.0 for name in self.tallies]
        if not self.tallies[1]:
            votes[self._verdict(row, first, second)] += _count(row, self.count, default=1.0)
        return Votes(*votes)

    def _verdict(self, row: Record, first: str, second: str) -> int:
        """Which field of `Votes` the row counts for."""
        if first == second or _is_tie(row):
            return 2
        if self.answers in RANKED:
            return 0
        winner = row.text("winner").strip()
        words = _words(winner)
        # A bare 1 is the first answer in some files and the second in others.
        by_name = [bool(words & side) and words <= side | {"model", *NOUNS} and winner != "1" for side in SIDE_WORDS]
        by_name[2] = bool(words & {"tie", "draw"})
        for found in ([winner == first.strip(), winner == second.strip()], by_name):
            if any(found):
                return found.index(True)
        raise row.error(f"'winner' must be a, b, tie or one of the two answers, not {winner[:40]!r}.")


def find_layout(rows: Sequence[Record], count: str | None) -> Layout | None:
    """None if the rows hold no comparisons. `count` is env.count."""
    names = list(dict.fromkeys(name for row in rows for name in row.fields))
    answers = next((pair for pair in PAIRS if set(pair) <= set(names)), None)
    if answers is None:
        return Layout() if set(RANKED[0]) & set(names) else None  # reading a row names the missing one
    others = [name for name in names if name not in (*answers, "winner", "tie")]
    if count == AUTO:
        layout = _counted(rows, answers, others)
    elif count is None or count.lower() in others:
        layout = Layout(answers, count and count.lower())
    elif count == COUNT:  # the one column that may be missing
        layout = Layout(answers, ignored=tuple(name for name in others if _is_count(_words(name))))
    else:
        known = ", ".join(map(repr, names))
        raise UsageError(
            f"env.count={count} is no column of {rows[0].path}: it has {known}.{did_you_mean(count, others)}"
        )
    return layout if answers in RANKED or "winner" in names or layout.tallies[1] else None


def _counted(rows: Sequence[Record], answers: tuple[str, str], names: list[str]) -> Layout:
    """Counts that were dropped would change the result, so whatever might be one is either counted or refused."""
    firsts, seconds, ties = ([name for name in names if _side(name) == side] for side in range(3))
    counts = [name for name in names if _is_count(_words(name)) and _side(name) is None]
    tie_column = ties[0] if ties else None
    if len(firsts) == len(seconds) == 1 and len(ties) <= 1:
        return Layout(answers, None, (firsts[0], seconds[0], tie_column))
    found = counts + firsts + seconds
    is_row_number = found in (["n"], ["num"]) and _is_consecutive(_numbers(rows, found[0]))
    if len(found) == 1 and not seconds and not is_row_number:
        return Layout(answers, found[0], (None, None, tie_column))
    if doubtful := found or [name for name in names if _may_count(name, _numbers(rows, name))]:
        raise UsageError(
            f"{rows[0].path} has numbers under {' and '.join(map(repr, doubtful[:4]))}, which may be counts. "
            "Name the column that says how often a row's verdict was given with env.count=NAME, or set env.count=null "
            f"to count each row once. Votes for each answer go under '{answers[0]}_votes' and '{answers[1]}_votes'."
        )
    return Layout(answers)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", name.lower()))


def _is_count(words: set[str]) -> bool:
    return bool(words & COUNT_WORDS) and words <= COUNT_WORDS | FILLERS


def _side(name: str) -> int | None:
    """Which field of `Votes` a column holds."""
    words = _words(name)
    for side, own in enumerate(SIDE_WORDS):
        rest = words - own
        if words & own and (_is_count(rest) or rest - FILLERS - COUNT_WORDS == {"wins"}):
            return side
    for side, own in enumerate(OUTCOME_WORDS):
        if words & own and words <= own | COUNT_WORDS | FILLERS:
            return side
    return 0 if "for" in words and _is_count(words) else None


def _numbers(rows: Sequence[Record], name: str) -> list[float]:
    """A column's filled cells, or nothing if one of them is no number."""
    numbers = []
    for row in rows:
        if cell := str(row.fields.get(name) or "").strip():
            if (number := to_number(cell)) is None:
                return []
            numbers.append(number)
    return numbers


def _is_consecutive(numbers: list[float]) -> bool:
    return len(numbers) > 2 and all(after == before + 1 for before, after in itertools.pairwise(numbers))


def _may_count(name: str, numbers: list[float]) -> bool:
    """Numbers that vary: named like `rater_weight`, or whole and no flags, row numbers or named as something else."""
    words = _words(name)
    if len(set(numbers)) < 2 or any(map(LENGTH.fullmatch, words)):
        return False
    if words & STRONG_COUNT_WORDS:
        return True
    if not name or any(map(NO_COUNT.fullmatch, words)) or _is_consecutive(numbers):
        return False
    return all(number >= 0 and number.is_integer() for number in numbers) and max(numbers) > 1


def _count(row: Record, name: str | None, default: float) -> float:
    count = default if name is None else row.number(name, default)
    if count > MAX_COUNT:
        raise row.error(f"{name!r} is {count:g}, above the limit of {MAX_COUNT:g}.")
    return count


def _is_tie(row: Record) -> bool:
    flag = str(row.fields.get("tie") or "").strip().lower()
    if flag not in FLAGS:
        raise row.error(f"'tie' must be true or false, not {flag[:40]!r}.")
    chosen, rejected = (to_number(str(row.fields.get(f"score_{name}", ""))) for name in RANKED[0])
    return FLAGS[flag] or (chosen is not None and chosen == rejected)
