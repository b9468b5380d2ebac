"""Columns of prices, with their gaps."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from rlrun.errors import UsageError
from rlrun.tables import is_number, to_number

_MISSING = {"", "-", "--", ".", "?", "–", "—", "na", "n/a", "n.a.", "nan", "null", "none", "nd", "<na>"}
_GAPS = {spelt: "nan" for word in (*_MISSING, "#n/a") for spelt in (word, word.upper(), word.title())}
_FIX = "Correct it, or leave the cell empty to mark a gap."


def is_missing(text: str) -> bool:
    """Empty, a word for no value, or a spreadsheet error such as #N/A."""
    return text.lower() in _MISSING or text.startswith("#")


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a column is one of numbers, stray cells aside."""
    filled = list(filter(None, cells))
    sample = [cell for cell in filled[:: max(1, len(filled) // 50)] if not is_missing(cell)]
    return 2 * sum(map(is_number, sample)) >= len(sample)


def to_values(cells: Sequence[str], mark: str) -> np.ndarray:
    """The cells as float64, with NaN where one is no number."""
    text = "\n".join(cells)
    if mark == "." or "." not in text:
        plain = text.replace(mark, ".").split("\n")
        with contextlib.suppress(ValueError):  # plain numbers, the usual case, are read ten times as fast
            return np.fromiter(map(float, map(_GAPS.get, plain, plain)), float, len(cells))
    return np.array([to_number(cell, mark) for cell in cells], dtype=float)


def parse_prices(cells: Sequence[str], mark: str, where: Callable[[int], str]) -> np.ndarray:
    """The cells as positive float64 values, with NaN where one is missing."""
    values = to_values(cells, mark)
    for index in np.flatnonzero(np.isnan(values)).tolist():
        if cells[index] not in _GAPS and not is_missing(cells[index]) and cells[index].lower() != "-nan":
            raise UsageError(f"{where(index)}: {cells[index]!r} is not a price like 1234{mark}5. {_FIX}")
    for index in np.flatnonzero((values <= 0) | np.isinf(values))[:1]:
        problem = "at or below zero" if values[index] <= 0 else "not finite"
        raise UsageError(f"{where(index)}: the price {cells[index]} is {problem}. {_FIX}")
    return values
