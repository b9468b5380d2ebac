"""Reads a routing file of any supported kind, judging by its content."""

import re
from itertools import islice
from pathlib import Path

from rlrun.envs.routing.files.columns import CsvOptions
from rlrun.envs.routing.files.matrices import header_of_names, is_wide, read_travel_times
from rlrun.envs.routing.files.points import names_axes, read_points
from rlrun.envs.routing.files.text import lines_of, read_file, too_large
from rlrun.envs.routing.files.tsplib import SUPPORTED, read_tsplib
from rlrun.envs.routing.instance import MAX_NODES, Instance
from rlrun.tables import bad_file, split_table

MAX_ROWS = 4 * MAX_NODES  # room for titles and comments
_TSPLIB = re.compile(r"^\s*(DIMENSION\s*[:=\d]|EDGE_WEIGHT_TYPE|TYPE\s*:|\w+_SECTION\b)", re.I | re.M)


def read_instance(path: Path, decimal: str = "auto", demands: bool = False, capacity: float | None = None) -> Instance:
    """Raises UsageError, with the line or the reason, for a file that cannot be solved as it stands.

    The other arguments are a CSV's, as in CsvOptions.
    """
    text = read_file(path)
    head = "".join(line[:200] for line in islice(lines_of(text), 200))
    if not head.strip():
        raise bad_file(path, "the file is empty.")
    if re.search(r"READY[ _]TIME|DUE[ _]DATE", head, re.I) and not _TSPLIB.search(head):
        raise bad_file(path, f"this is a problem with time windows. {SUPPORTED}")
    if re.match(r"\s*Route\s*#", head, re.I):
        raise bad_file(path, "this is a solution, not a problem. Give the .vrp file.")
    if _TSPLIB.search(head) or (path.suffix.lower() in (".tsp", ".atsp", ".vrp") and re.match(r"\s*NAME", head)):
        return read_tsplib(path, lines_of(text))
    table, options = split_table(path, text, MAX_ROWS), CsvOptions(decimal, demands, capacity)
    if len(table.rows) == MAX_ROWS:
        raise too_large(path, f"there are over {MAX_NODES:,}")
    if header_of_names(table.rows) is not None or (is_wide(table.rows) and not names_axes(table.rows)):
        return read_travel_times(table, options)
    return read_points(table, options)
