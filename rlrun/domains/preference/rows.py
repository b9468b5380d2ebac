"""Rows of named text fields from a user's JSON Lines or CSV file, each with its line number."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.envs.text_files import WINDOWS, encoding_of, open_bytes
from rlrun.errors import UsageError, did_you_mean

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
MAYBE_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
BETWEEN_RECORDS = re.compile(r"[\s\ufeff\x1a]*")
BETWEEN_ITEMS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    fields: dict[str, Any]
    decimal_point_is_certain: bool = True

    def error(self, what: str) -> UsageError:
        return UsageError(f"{self.path}, line {self.line}: {what}")

    def text(self, name: str) -> str:
        """The field exactly as written: "007" and "NA" are text like any other."""
        if name not in self.fields:
            raise self.error(f"there is no {name!r}; the row has {_listed(list(self.fields))}.")
        value = self.fields[name]
        if value is not None and not isinstance(value, str):
            kind = {list: "a list", dict: "an object", bool: "true or false"}.get(type(value), value)
            raise self.error(f"{name!r} must be text, not {kind}.")
        if value is None or not value.strip():
            raise self.error(f"{name!r} is empty.")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """A finite number of at least 0, or `default` where the field is absent or blank."""
        value = self.fields.get(name)
        word = "" if value is None else str(value).strip()
        if not word and default is not None:
            return default
        if MAYBE_THOUSANDS.fullmatch(word) and ("," in word or not self.decimal_point_is_certain):
            raise self.error(f"{name!r} is {word}, which can be read in two ways. Write it without a separator.")
        if not NUMBER.fullmatch(word) or not math.isfinite(number := float(word.replace(",", "."))):
            raise self.error(f"{name!r} must be a plain number of at least 0, not {word[:40]!r}.")
        return number


def read_rows(path: Path, required: Sequence[str]) -> Iterator[Row]:
    """The content, not the file's name, decides the format. Field names are matched without case."""
    text = _decode(path)
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    named_json = any(suffix.lower() in (".json", ".jsonl", ".ndjson") for suffix in path.suffixes[-2:])
    is_json = re.match(r"\s*(\[\s*)?\{", text) or (named_json and _find_header(text, required) is None)
    return _json_rows(path, text) if is_json else _csv_rows(path, text, required)


def _decode(path: Path) -> str:
    with open_bytes(path) as file:
        data: bytes = file.read()
    encoding = encoding_of(path, data, "Save it as CSV or JSON Lines, in UTF-8.")
    try:
        # A file with some valid UTF-8 in it is damaged, not in Windows' encoding.
        text = data.decode("utf-8" if encoding == WINDOWS and not data.decode(errors="ignore").isascii() else encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not valid text. Save it as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}, line {line}: a zero byte is not text. Save the file as UTF-8.")
    return text


def _name(cell: str) -> str:
    return cell.strip().strip('"').lstrip("#\ufeff").strip().lower()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:8]) or "no fields"


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """One object after another, bare or in one array. Numbers keep their spelling."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    opening = re.match(r"\s*\[(?=\s*[{\]])", text)
    in_array = bool(opening) and text.rstrip().endswith("]")
    gap, position, end = BETWEEN_RECORDS, 0, len(text)
    if opening and in_array:
        gap, position, end = BETWEEN_ITEMS, opening.end(), text.rindex("]")
    line, counted = 1, 0
    while (start := _skip(gap, text, position)) < end:
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, position = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply").removesuffix(" at")
            raise Row(path, line, {}).error(f"this is not valid JSON ({reason}).") from None
        if not isinstance(record, dict):
            raise Row(path, line, {}).error("each line must be a JSON object, in braces.")
        yield Row(path, line, {_name(key): value for key, value in record.items()})


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _find_header(text: str, required: Sequence[str]) -> tuple[int, str, bool] | None:
    """The number of lines above the header, its delimiter, and whether a space follows each delimiter."""
    for above, line in enumerate(re.split(r"\r\n?|\n", text, maxsplit=HEADER_SEARCH_LINES)[:-1] or [text]):
        for delimiter in DELIMITERS:
            cells = line.split(delimiter)
            if set(required) <= set(map(_name, cells)):
                return above, delimiter, all(cell.startswith(" ") for cell in cells[1:] if cell)
    return None


def _csv_rows(path: Path, text: str, required: Sequence[str]) -> Iterator[Row]:
    header = _find_header(text, required)
    if header is None:
        first = re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0]
        found = [_name(cell) for cell in re.split(f"[{DELIMITERS}]", first)]
        missing = [name for name in required if name not in found]
        advice = "".join(did_you_mean(cell, missing) for cell in found[:8] if cell not in required)
        raise Row(path, 1, {}).error(
            f"the header must name {', '.join(required)}, but it has {_listed(found)}.{advice}"
        )
    above, delimiter, spaced = header
    lines = io.StringIO(text.rstrip("\x1a"), newline="")
    for _ in range(above):
        lines.readline()
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = above + 1
    try:
        names = [_name(cell) for cell in next(reader)]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise Row(path, line, {}).error(f"two columns are called {repeated[0]!r}.")
        line = above + reader.line_num + 1
        for cells in reader:
            row = Row(path, line, dict(zip(names, cells, strict=False)), delimiter == ",")
            if any(cell.strip() for cell in cells[len(names) :]):
                raise row.error(
                    f"there are {len(cells)} fields under a header of {len(names)}. "
                    f"Text that holds {delimiter!r} must be in double quotes."
                )
            repeats_header = all(_name(row.fields.get(name, "")) == name for name in required)
            if any(cell.strip() for cell in cells) and not repeats_header:
                yield row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise Row(path, line, {}).error(
            f'the quoting is broken ({error}). Close each quoted field, and write " inside it as "".'
        ) from None
