"""Reads a routing file of any supported kind, judging by its content."""

import dataclasses
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from rlrun.envs.routing.files.columns import CsvOptions
from rlrun.envs.routing.files.constraints import ALL_UNUSED, SUPPORTED, without_columns
from rlrun.envs.routing.files.edges import MAX_EDGES, find_edge_columns, read_edges
from rlrun.envs.routing.files.matrices import find_matrix, read_matrix
from rlrun.envs.routing.files.points import names_axes, read_points
from rlrun.envs.routing.files.text import read_file, too_large
from rlrun.envs.routing.files.tsplib import read_tsplib
from rlrun.envs.routing.instance import MAX_NODES, Instance
from rlrun.tables import bad_file, split_lines, split_table

MAX_ROWS = 4 * MAX_NODES  # room for titles and comments
_TSPLIB = re.compile(r"^\s*(DIMENSION\s*[:=\d]|EDGE_WEIGHT_TYPE|TYPE\s*:|\w+_SECTION\b)", re.I | re.M)


def read_instance(
    path: Path, decimal: str = "auto", demands: bool = False, capacity: float | None = None, ignore: Sequence[str] = ()
) -> Instance:
    """Raises UsageError, with the line or the reason, for a file that cannot be solved as it stands.

    `ignore` names columns, or TSPLIB keys and sections, to leave out. The other arguments are those of CsvOptions.
    """
    text = read_file(path)
    head = "".join(line[:200] for line in islice(split_lines(text), 200))
    if not head.strip():
        raise bad_file(path, "the file is empty.")
    if re.match(r"\s*Route\s*#", head, re.I):
        raise bad_file(path, "this is a solution, not a problem. Give the .vrp file.")
    if _TSPLIB.search(head) or (path.suffix.lower() in (".tsp", ".atsp", ".vrp") and re.match(r"\s*NAME", head)):
        return read_tsplib(path, text, ignore)
    if re.search(r"READY TIME +DUE DATE", head, re.I):  # Solomon's format
        raise bad_file(path, f"this is a problem with time windows. {SUPPORTED}")
    return _read_csv(path, text, CsvOptions(decimal, demands, capacity, ALL_UNUSED not in ignore), ignore)


def _read_csv(path: Path, text: str, options: CsvOptions, ignore: Sequence[str]) -> Instance:
    table = split_table(path, text, MAX_ROWS)
    is_cut = len(table.rows) == MAX_ROWS
    table, ignored = without_columns(table, ignore)
    has_axes = names_axes(table.rows)
    if not has_axes and (columns := find_edge_columns(table.rows)):
        if is_cut:
            table, _ = without_columns(split_table(path, text, MAX_EDGES + MAX_ROWS), ignore)
        instance = read_edges(table, columns, options)
    elif is_cut:
        raise too_large(path, f"there are over {MAX_NODES:,}")
    elif matrix := find_matrix(table, has_axes):
        instance = read_matrix(table, matrix, options)
    else:
        instance = read_points(table, options)
    return dataclasses.replace(instance, ignored=ignored)
