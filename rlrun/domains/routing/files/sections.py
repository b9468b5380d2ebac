"""The syntax of TSPLIB files: `KEY : value` lines, then sections of numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rlrun.domains.routing.files.text import bad_file, quoted, to_float, too_large, whole_number
from rlrun.domains.routing.instance import MAX_NODES
from rlrun.errors import UsageError

_KEYWORD = re.compile(r"([A-Za-z][A-Za-z0-9_]*)\s*([:=]?)\s*(.*)")
_FREE_TEXT = {"NAME", "COMMENT"}
_COLON_OPTIONAL = {*_FREE_TEXT, "TYPE", "DIMENSION", "CAPACITY", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT"}


@dataclass
class Sections:
    path: Path
    values: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # (line, text) by section
    lines: dict[str, int] = field(default_factory=dict)  # Where each keyword stands

    def error(self, reason: str, keyword: str = "") -> UsageError:
        return bad_file(self.path, reason, self.lines.get(keyword))

    def word(self, keyword: str) -> str:
        """A value's first word: some files add a remark, as in `TYPE: TSP (M.~Hofmeister)`."""
        match = re.search(r"\w+", self.values.get(keyword, ""))
        return match[0].upper() if match else ""

    def dimension(self) -> int:
        if "DIMENSION" not in self.values:
            raise self.error("DIMENSION is missing. Is this a whole TSPLIB or CVRPLIB file?")
        line = self.lines["DIMENSION"]
        count = whole_number(self.values["DIMENSION"], "DIMENSION", self.path, line)
        if count > MAX_NODES:
            raise too_large(self.path, f"DIMENSION gives {count:,}", line)
        if count < 1:
            raise self.error(f"DIMENSION must be at least 1, not {count}.", "DIMENSION")
        return count


def split_sections(path: Path, lines: Iterable[str]) -> Sections:
    found = Sections(path)
    rows = None
    for line, raw in enumerate(lines, start=1):
        text = raw.strip()
        if not text or text.startswith("#"):
            continue
        match = _KEYWORD.fullmatch(text)
        keyword = match[1].upper() if match else ""
        if keyword == "EOF":
            found.lines[keyword] = line
            break
        if match and keyword.endswith("_SECTION"):
            if keyword in found.rows:
                raise bad_file(path, f"{keyword} appears twice.", line)
            rows = found.rows[keyword] = [(line, match[3])] if match[3] else []
            found.lines[keyword] = line
        elif match and (match[2] or keyword in _COLON_OPTIONAL):
            value = match[3].strip("\"'")
            if found.values.setdefault(keyword, value) != value and keyword not in _FREE_TEXT:
                raise bad_file(path, f"{keyword} appears twice, with different values.", line)
            found.lines.setdefault(keyword, line)
            rows = None
            if keyword == "DIMENSION":
                found.dimension()
        elif rows is not None and (not match or to_float(text.split()[0]) is not None):
            rows.append((line, text))
        else:
            expected = "`KEY : value`, a section's name or its numbers"
            raise bad_file(path, f"expected {expected}, not {quoted(text)}.", line)
    return found
