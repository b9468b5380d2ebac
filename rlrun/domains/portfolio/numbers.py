"""Prices as people and spreadsheets write them: decimal commas, grouped thousands, currency signs."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from rlrun.errors import UsageError

MARKS = {"point": ".", "comma": ","}

_MISSING = {"", "-", "--", ".", "?", "–", "—", "na", "n/a", "n.a.", "nan", "null", "none", "nd", "<na>"}
_DECORATION = re.compile(r"[\s'’$€£¥₹₩]|^(?:USD|EUR|GBP|CHF|JPY)|(?:USD|EUR|GBP|CHF|JPY)$")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}


def is_missing(text: str) -> bool:
    """Empty, a word for no value, or a spreadsheet error such as #N/A."""
    return text.lower() in _MISSING or text.startswith("#")


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(_bare(text)) is not None


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a column is one of numbers, stray cells aside."""
    filled = [cell for cell in cells if cell]
    sample = [cell for cell in filled[:: max(1, len(filled) // 200)] if not is_missing(cell)]
    return 2 * sum(map(is_number, sample)) >= len(sample)


def find_decimal_mark(columns: Sequence[Sequence[str]], separator: str, where: Callable[[int], str]) -> str:
    """The decimal mark that a file's price columns use, by the first cells that show it."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for cells in columns:
        unsure, whole = None, False
        for index, cell in enumerate(cells):
            if not cell or not _NUMBER.fullmatch(text := _bare(cell)):
                continue
            marks = re.findall("[.,]", text)
            if not marks:
                whole = True
            elif _EITHER_WAY.fullmatch(text):
                unsure = unsure or (index, cell, marks[0])
            else:
                repeated = marks.count(marks[-1]) > 1
                votes[_other(marks[-1]) if repeated else marks[-1]] += 1
                if sum(votes.values()) >= 100:
                    return max(votes, key=votes.__getitem__)
        # Without a whole number beside them, misreading 1,234 scales a column and leaves its returns alone.
        if unsure and (whole or doubtful is None):
            doubtful = (*unsure, whole)
    if any(votes.values()) or doubtful is None:
        return max(votes, key=votes.__getitem__)
    index, cell, mark, matters = doubtful
    if matters and (mark == "," or separator == ";"):
        raise UsageError(
            f"{where(index)}: {cell!r} is ambiguous, since {mark!r} may mark decimals or thousands. "
            "Set env.decimal=point or env.decimal=comma."
        )
    return "." if separator == "," else mark


def parse_prices(cells: Sequence[str], mark: str, where: Callable[[int], str]) -> np.ndarray:
    """The cells as positive float64 values, with NaN where one is missing."""
    values = None
    if mark == "." or not any("." in cell for cell in cells):
        with contextlib.suppress(ValueError):
            values = np.array([float(cell.replace(mark, ".") or "nan") for cell in cells])
    if values is None:
        values = np.array([_parse(cell, mark, index, where) for index, cell in enumerate(cells)])
    for index in np.flatnonzero((values <= 0) | np.isinf(values))[:1]:
        problem = "at or below zero" if values[index] <= 0 else "not finite"
        raise UsageError(
            f"{where(index)}: the price {cells[index]} is {problem}. Correct it, or leave the cell empty to mark a gap."
        )
    return values


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _bare(text: str) -> str:
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text)).replace("−", "-")
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def _parse(cell: str, mark: str, index: int, where: Callable[[int], str]) -> float:
    if is_missing(cell):
        return np.nan
    text = _bare(cell)
    if _GROUPED[mark].fullmatch(text):
        text = text.replace(_other(mark), "")
    if _other(mark) not in text:
        with contextlib.suppress(ValueError):
            return float(text.replace(mark, "."))
    raise UsageError(
        f"{where(index)}: {cell!r} is not a price like 1234{mark}5. Correct it, or leave the cell empty to mark a gap."
    )
