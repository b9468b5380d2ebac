"""Reads a routing file of any supported kind, judging by its content."""

import re
from itertools import islice
from pathlib import Path

from rlrun.domains.routing.files.points import read_points
from rlrun.domains.routing.files.text import bad_file, lines_of, read_file
from rlrun.domains.routing.files.tsplib import SUPPORTED, read_tsplib
from rlrun.domains.routing.instance import Instance

_TSPLIB = re.compile(r"^\s*(DIMENSION\s*[:=\d]|EDGE_WEIGHT_TYPE|TYPE\s*:|\w+_SECTION\b)", re.I | re.M)


def read_instance(path: Path, decimal: str = "auto") -> Instance:
    """Raises UsageError, with the line or the reason, for a file that cannot be solved as it stands.

    `decimal` settles numbers like 1.200 in a CSV: "point" or "comma" is the decimal mark.
    """
    text = read_file(path)
    head = "".join(line[:200] for line in islice(lines_of(text), 200))
    if not head.strip():
        raise bad_file(path, "the file is empty.")
    if re.search(r"READY[ _]TIME|DUE[ _]DATE", head, re.I) and not _TSPLIB.search(head):
        raise bad_file(path, f"this is a problem with time windows. {SUPPORTED}")
    if re.match(r"\s*Route\s*#", head, re.I):
        raise bad_file(path, "this is a solution, not a problem. Give the .vrp file.")
    if _TSPLIB.search(head) or (path.suffix.lower() in (".tsp", ".vrp") and re.match(r"\s*NAME", head)):
        return read_tsplib(path, lines_of(text))
    return read_points(path, text, decimal)
