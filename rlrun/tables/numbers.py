"""Numbers as people and spreadsheets write them: decimal commas, grouped thousands, currency signs."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rlrun.errors import UsageError

MARKS = {"point": ".", "comma": ","}
# In lower case. A spreadsheet saves them in its own language.
TRUTH = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), True)
TRUTH |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), False)

_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]*)?")
_CURRENCY = re.compile(r"[$€£¥₹₩]|^(?:USD|EUR|GBP|CHF|JPY)|(?:USD|EUR|GBP|CHF|JPY)$")
_SPACING = re.compile(r"(?<!\d)[\s'’]|[\s'’](?!\d)|[\s'’](?=\d{3})")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPELLINGS = {
    ".": re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d*)?)"),
    ",": re.compile(r"[-+]?(?:(?:\d+(?:,\d*)?|,\d+)(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?)"),
}
_ENOUGH_VOTES = 100


def to_number(cell: str, mark: str | None = None) -> float | None:
    """The cell's value with `mark` as its decimal mark, or None. Without one, a point is tried first."""
    if mark != "," and _PLAIN.fullmatch(cell):
        return float(cell)
    text = _bare(cell)
    for decimal in mark or ".,":
        if _SPELLINGS[decimal].fullmatch(text):
            return float(text.replace("," if decimal == "." else ".", "").replace(",", "."))
    return None


def to_numbers(cells: Sequence[str], mark: str) -> list[float]:
    """A column's values with `mark` as the decimal mark, and NaN for each cell that is no number."""
    # Beside a decimal comma a point groups thousands, which `float` must not take for decimals.
    plain = cells if mark == "." else [cell.replace(".", "?").replace(",", ".") for cell in cells]
    with contextlib.suppress(ValueError):  # plain numbers, the usual case, are read ten times as fast
        return [float(cell or "nan") for cell in plain]
    known = {cell: value for cell in set(cells) if (value := to_number(cell, mark)) is not None}
    return [known.get(cell, math.nan) for cell in cells]


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return to_number(cell) is not None


def is_ambiguous(cell: str) -> bool:
    """1,234 is one number in Berlin and another in Boston."""
    return _EITHER_WAY.fullmatch(_bare(cell)) is not None


def decimal_mark(
    columns: Iterable[Sequence[str]], delimiter: str, where: Callable[[int], str], fix: str, any_scale: bool = False
) -> str:
    """The decimal mark that the cells show. If none shows it and it matters, the error ends with `fix`.

    `where(i)` names the place of a column's cell i. `any_scale` says that a column may be off by a factor
    of 1,000 as a whole, as prices may, whose returns stay the same.
    """
    votes: Counter[str] = Counter()
    doubts = []
    for cells in columns:
        unsure = []
        for index, cell in enumerate(cells):
            if "." not in cell and "," not in cell:
                continue
            marks = [mark for mark in ".," if to_number(cell, mark) is not None]
            if len(marks) == 2:
                unsure.append(index)
            elif marks:
                votes[marks[0]] += 1
                if votes.total() >= _ENOUGH_VOTES:
                    return votes.most_common(1)[0][0]
        if unsure:
            doubts.append((unsure[0], [cells[index] for index in unsure], cells))
    if votes or not doubts:
        return max(".,", key=votes.__getitem__)
    for index, written, cells in doubts:
        whole = [abs(value) for cell in cells if not is_ambiguous(cell) and (value := to_number(cell)) is not None]
        mark = "," if any("," in cell for cell in written) else "."
        if (whole or not any_scale) if mark == "," else _points_may_group(written, whole, delimiter):
            problem = f"{written[0]!r} is ambiguous, since {mark!r} may mark thousands or decimals"
            raise UsageError(f"{where(index)}: {problem}. {fix}")
    return "." if delimiter == "," else mark


def _points_may_group(written: list[str], whole: list[float], delimiter: str) -> bool:
    """Semicolons come from places that write a thousand as 1.000. Elsewhere it takes a 980 beside the 1.200."""
    if not whole or delimiter == ";":
        return bool(whole)
    dwarfed = max(whole) > 10 * min(abs(to_number(cell) or 0) for cell in written)
    # A program that writes 980 without decimals would write 1.2 without its zeros.
    return dwarfed and (delimiter != "," or any(cell.endswith("0") for cell in written))


def _bare(cell: str) -> str:
    text = _SPACING.sub("", _CURRENCY.sub("", unicodedata.normalize("NFKC", cell))).replace("−", "-")
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text
