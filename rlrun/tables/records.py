"""Records of named text fields from a user's JSON Lines or CSV file, each with its line number."""

import csv
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError, did_you_mean
from rlrun.tables.cells import HEADER_SEARCH_ROWS, find_header, listed, split_rows
from rlrun.tables.numbers import is_ambiguous, to_number
from rlrun.tables.text import bad_file, read_text, split_lines

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_NEXT_RECORD = re.compile(r"[^\s,\ufeff\x1a]")


@dataclass(frozen=True)
class Record:
    """One row or JSON object. The names of its `fields` are in lower case."""

    path: Path
    line: int
    fields: dict[str, Any]
    decimal_point_is_certain: bool = True

    def error(self, what: str) -> UsageError:
        """The error for this record, with its file and line."""
        return bad_file(self.path, what, self.line)

    def text(self, name: str, empty: bool = False) -> str:
        """The field exactly as written: "007" and "NA" are text like any other. It may be blank if `empty`."""
        if name not in self.fields:
            raise self.error(f"there is no {name!r}; the row has {listed(list(self.fields)) or 'no fields'}.")
        value = self.fields[name]
        if value is not None and not isinstance(value, str):
            kind = {list: "a list", dict: "an object", bool: "true or false"}.get(type(value), value)
            raise self.error(f"{name!r} must be text, not {kind}.")
        if value is None or not (empty or value.strip()):
            raise self.error(f"{name!r} is empty.")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """A finite number of at least 0, or `default` where the field is absent or blank."""
        value = self.fields.get(name)
        word = "" if value is None else str(value).strip()
        if not word and default is not None:
            return default
        if is_ambiguous(word) and ("," in word or not self.decimal_point_is_certain):
            raise self.error(f"{name!r} is {word}, which can be read in two ways. Write it without a separator.")
        number = to_number(word)
        if number is None or not 0 <= number < math.inf:
            raise self.error(f"{name!r} must be a plain number of at least 0, not {word[:40]!r}.")
        return number


def read_records(path: Path, required: Sequence[str], *others: Sequence[str]) -> Iterator[Record]:
    """The rows of a CSV or JSON Lines file, judging by its content. Field names are matched without case.

    A CSV header names the `required` fields, or one of the `others` sets of them.
    """
    text = read_text(path, "Save it as CSV or JSON Lines, in UTF-8.", exact=True)
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    is_named_json = any(suffix.lower() in JSON_SUFFIXES for suffix in path.suffixes[-2:])
    if re.match(r"\s*(\[\s*)?\{", text) or (is_named_json and text.lstrip()[0] == "["):
        return _json_rows(path, text)
    return _csv_rows(path, text, [required, *others])


def _name(cell: str) -> str:
    return cell.strip().strip('"').lstrip("#\ufeff").strip().lower()


def _json_rows(path: Path, text: str) -> Iterator[Record]:
    """One object after another, bare or in one array. Numbers keep their spelling."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    if array := re.fullmatch(r"(\s*)\[(\s*(?:\{.*)?)\]\s*", text, re.S):
        text = array[1] + array[2]
    line = 1
    start = 0
    position = 0
    while found := _NEXT_RECORD.search(text, position):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            record, position = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply").removesuffix(" at")
            raise bad_file(path, f"this is not valid JSON ({reason}).", line) from None
        if not isinstance(record, dict):
            raise bad_file(path, "each line must be a JSON object, in braces.", line)
        yield Record(path, line, {_name(key): value for key, value in record.items()})


def _csv_rows(path: Path, text: str, choices: Sequence[Sequence[str]]) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    lines = list(split_lines(text))
    header = find_header(path, lines[:HEADER_SEARCH_ROWS], *choices)
    required = next((names for names in choices if not header.missing(names)), None)
    if required is None:
        missing = header.missing(choices[0])
        advice = "".join(did_you_mean(name, missing) for name in map(_name, header.names[:8]) if name not in choices[0])
        reason = f"the header must name {', '.join(choices[0])}, but it has {listed(header.names)}.{advice}"
        raise bad_file(path, reason, header.line)
    delimiter = header.delimiter
    written = lines[header.line - 1].rstrip().split(delimiter)[1:]
    spaced = bool(written) and all(cell.startswith(" ") for cell in written if cell)
    rows = split_rows(path, lines[header.line - 1 :], delimiter, header.line, exact=True, spaced=spaced)
    names = [_name(cell) for cell in next(rows)[1]]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise bad_file(path, f"two columns are called {repeated[0]!r}.", header.line)
    for line, cells in rows:
        row = Record(path, line, dict(zip(names, cells, strict=False)), delimiter == ",")
        if any(cell.strip() for cell in cells[len(names) :]):
            raise row.error(
                f"there are {len(cells)} fields under a header of {len(names)}. "
                f"Text that holds {delimiter!r} must be in double quotes."
            )
        repeats_header = all(_name(row.fields.get(name, "")) == name for name in required)
        if any(cell.strip() for cell in cells) and not repeats_header:
            yield row
