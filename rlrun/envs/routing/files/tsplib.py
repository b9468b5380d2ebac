"""TSP, ATSP and CVRP files in the TSPLIB format, which CVRPLIB shares."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rlrun.envs.routing.files.constraints import ALL_UNUSED, SUPPORTED, UnreadConstraints, constraint_in
from rlrun.envs.routing.files.text import as_cvrp, number, quoted, to_float, too_large, whole_number
from rlrun.envs.routing.instance import MAX_MAGNITUDE, MAX_NODES, Instance
from rlrun.envs.routing.metrics import TSPLIB_METRICS
from rlrun.errors import UsageError, did_you_mean
from rlrun.tables import bad_file, split_lines

POINTS = "NODE_COORD_SECTION"
DISPLAY = "DISPLAY_DATA_SECTION"
DEMANDS = "DEMAND_SECTION"
DEPOTS = "DEPOT_SECTION"
WEIGHTS = "EDGE_WEIGHT_SECTION"
KNOWN_SECTIONS = (POINTS, DISPLAY, DEMANDS, DEPOTS, WEIGHTS)
OTHER_TYPES = dict.fromkeys(["TSPTW", "VRPTW", "CVRPTW"], "a problem with time windows")
OTHER_TYPES["TOUR"] = "a solution, not a problem"
OTHER_SECTIONS = {
    "TIME_WINDOW_SECTION": "time windows",
    "SERVICE_TIME_SECTION": "service times",
    "FIXED_EDGES_SECTION": "edges that a tour must use",
    "EDGE_DATA_SECTION": "a graph that is not complete",
}
ROUTE_LIMITS = ("DISTANCE", "MAX_DISTANCE", "VEHICLES_MAX_DISTANCE", "VEHICLES_MAX_DURATION")
READ_KEYS = {"NAME", "TYPE", "DIMENSION", "CAPACITY", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT"}
HARMLESS_KEYS = {"COMMENT", "NODE_COORD_TYPE", "DISPLAY_DATA_TYPE", "BEST_KNOWN", "DATE", *ROUTE_LIMITS}
# One triangle by columns is the other by rows.
LOWER = ("LOWER_ROW", "LOWER_DIAG_ROW", "UPPER_COL", "UPPER_DIAG_COL")
UPPER = ("UPPER_ROW", "UPPER_DIAG_ROW", "LOWER_COL", "LOWER_DIAG_COL")
_KEYWORD = re.compile(r"([A-Za-z][A-Za-z0-9_]*)\s*([:=]?)\s*(.*)")
_FREE_TEXT = {"NAME", "COMMENT"}

Nodes = dict[int, tuple[int, list[float]]]
"""Each node's line and numbers."""


@dataclass
class Sections:
    """A TSPLIB file as written: `KEY : value` lines, and sections of numbers."""

    path: Path
    values: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # (line, text) by section
    lines: dict[str, int] = field(default_factory=dict)  # Where each keyword stands

    def error(self, reason: str, keyword: str = "") -> UsageError:
        """The error for this file, at the line of `keyword`."""
        return bad_file(self.path, reason, self.lines.get(keyword))

    def unread(self, reason: str, keyword: str) -> UsageError:
        """The refusal of a `keyword` that may be a constraint."""
        return UnreadConstraints(self.path, reason, [keyword], self.lines.get(keyword))

    def word(self, keyword: str) -> str:
        """A value's first word: some files add a remark, as in `TYPE: TSP (M.~Hofmeister)`."""
        match = re.search(r"\w+", self.values.get(keyword, ""))
        return match[0].upper() if match else ""

    def dimension(self) -> int:
        """The number of nodes, within the limit."""
        if "DIMENSION" not in self.values:
            raise self.error("DIMENSION is missing. Is this a whole TSPLIB or CVRPLIB file?")
        line = self.lines["DIMENSION"]
        count = whole_number(self.values["DIMENSION"], "DIMENSION", self.path, line)
        if count > MAX_NODES:
            raise too_large(self.path, f"DIMENSION gives {count:,}", line)
        if count < 1:
            raise self.error(f"DIMENSION must be at least 1, not {count}.", "DIMENSION")
        return count


def split_sections(path: Path, content: str) -> Sections:
    """Check a TSPLIB file's syntax, and sort its lines by keyword."""
    found = Sections(path)
    rows = None
    for line, raw in enumerate(split_lines(content), start=1):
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
        elif match and (match[2] or keyword in READ_KEYS | _FREE_TEXT):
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


def read_tsplib(path: Path, text: str, ignore: Sequence[str] = ()) -> Instance:
    """The file's instance, without the keys and sections in `ignore`."""
    file = split_sections(path, text)
    ignored = tuple(name for name in ignore if name.upper() in file.lines)
    for name in ignored:
        file.values.pop(name.upper(), None)
        file.rows.pop(name.upper(), None)
    has_demands = _check_problem(file)
    notes = () if ALL_UNUSED in ignore else _check_unread_keys(file, has_demands)
    count = file.dimension()
    metric = _metric(file)
    matrix = None
    points = None
    if metric == "EXPLICIT":
        matrix = _matrix(file, count)
        section = next((name for name in (DISPLAY, POINTS) if name in file.rows), None)
        if section:
            width = 3 if section == POINTS and file.word("NODE_COORD_TYPE") == "THREED_COORDS" else 2
            points = _table(file, section, count, width)
    else:
        points = _table(file, POINTS, count, TSPLIB_METRICS[metric].dimensions)
    demands = _table(file, DEMANDS, count, 1) if has_demands else None
    ids = sorted(points or demands or range(1, count + 1))
    instance = Instance(
        name=file.values.get("NAME", "").removesuffix(".tsp").removesuffix(".atsp").removesuffix(".vrp") or path.stem,
        ids=tuple(ids),
        metric=metric,
        coordinates=np.array([points[node][1] for node in ids]) if points else None,
        matrix=matrix,
        notes=notes,
        ignored=ignored,
    )
    return _with_demands(file, instance, demands) if demands else instance


def _check_unread_keys(file: Sections, has_demands: bool) -> tuple[str, ...]:
    """Refuse the keys that may limit a solution, and return notes on the others."""
    notes = []
    for key, value in file.values.items():
        if key in READ_KEYS | HARMLESS_KEYS:
            continue
        if key == "VEHICLES":
            # No solution has more routes than this.
            most = file.dimension() - 1 if has_demands else 1
            vehicles = to_float(value) or 0
            if vehicles < most or (vehicles > 1 and not has_demands):
                raise file.unread(f"the solver does not keep to VEHICLES : {value}.", key)
        elif constraint_in(key, [value]):
            raise file.unread(f"{key} : {value} may be a constraint, which the routes would ignore.", key)
        else:
            notes.append(f"{key} : {value} is not used.")
    return tuple(notes)


def _check_problem(file: Sections) -> bool:
    """Refuse what would be solved wrongly if it were skipped. Returns whether this is a CVRP."""
    kind = file.word("TYPE") or ("CVRP" if DEMANDS in file.rows or "CAPACITY" in file.values else "TSP")
    if kind not in ("TSP", "STSP", "ATSP", "CVRP", "ACVRP", "VRP"):
        what = OTHER_TYPES.get(kind, "another kind of problem")
        raise file.error(f"TYPE {kind} is {what}. {SUPPORTED}", "TYPE")
    for section in file.rows:
        if section in OTHER_SECTIONS:
            raise file.unread(f"{section} gives {OTHER_SECTIONS[section]}.", section)
        if section not in KNOWN_SECTIONS:
            hint = did_you_mean(section, KNOWN_SECTIONS)
            raise file.unread(f"{section} is unknown.{hint}", section)
    for key in ROUTE_LIMITS:
        if to_float(file.values.get(key, "0")) != 0:
            raise file.unread(f"{key} limits the length of a route.", key)
    if len(depots := _depots(file)) > 1:
        raise file.error(f"{DEPOTS} gives {len(depots)} depots. {SUPPORTED}", DEPOTS)
    if kind.endswith("TSP") and DEMANDS in file.rows:
        raise file.error(f"TYPE is {kind}, but there are demands. Should TYPE be CVRP?", DEMANDS)
    return kind.endswith("VRP")


def _metric(file: Sections) -> str:
    metric = file.word("EDGE_WEIGHT_TYPE") or ("EXPLICIT" if WEIGHTS in file.rows else "")
    known = [*TSPLIB_METRICS, "EXPLICIT"]
    if metric not in known:
        state = f"{metric} is not supported" if metric else "is missing"
        raise file.error(f"EDGE_WEIGHT_TYPE {state}. Use one of {', '.join(known)}.", "EDGE_WEIGHT_TYPE")
    if metric != "EXPLICIT" and WEIGHTS in file.rows:
        reason = f"there are weights, but EDGE_WEIGHT_TYPE is {metric}. Should it be EXPLICIT?"
        raise file.error(reason, WEIGHTS)
    return metric


def _matrix(file: Sections, count: int) -> np.ndarray:
    """The [N, N] matrix, with a zero diagonal."""
    layout = file.word("EDGE_WEIGHT_FORMAT")
    layouts = ["FULL_MATRIX", *LOWER, *UPPER]
    if layout not in layouts:
        hint = did_you_mean(layout, layouts) or f" Use one of {', '.join(layouts)}."
        reason = f"an EXPLICIT file needs a matrix layout, and EDGE_WEIGHT_FORMAT is {layout or 'missing'}."
        raise file.error(reason + hint, "EDGE_WEIGHT_FORMAT")
    if WEIGHTS not in file.rows:
        raise file.error(f"{WEIGHTS} is missing. Is the file cut short?")
    triangle = np.tri(count, k=0 if "DIAG" in layout else -1, dtype=bool)
    given = triangle if layout in LOWER else triangle.T if layout in UPPER else np.ones_like(triangle)
    rows = [_weights(file, line, text) for line, text in file.rows[WEIGHTS]]
    ends = np.cumsum([0, *map(len, rows)])
    if ends[-1] != given.sum():
        cause = "Is the file cut short, or DIMENSION wrong?" if ends[-1] < given.sum() else "Check both."
        raise file.error(
            f"{WEIGHTS} has {ends[-1]:,} weights, but {layout} at DIMENSION {count} has {given.sum():,}. {cause}",
            WEIGHTS,
        )
    matrix = np.zeros((count, count))
    matrix[given] = np.concatenate([np.zeros(0), *rows])
    if layout != "FULL_MATRIX":
        matrix.T[given] = matrix[given]
    np.fill_diagonal(matrix, 0.0)
    for place in np.flatnonzero(matrix[given] < 0)[:1]:
        line, _ = file.rows[WEIGHTS][np.searchsorted(ends, place, side="right") - 1]
        raise bad_file(file.path, f"the weight {matrix[given][place]:.15g} is negative.", line)
    return matrix


def _weights(file: Sections, line: int, text: str) -> np.ndarray:
    words = text.split()
    try:
        weights = np.array(words, dtype=float)
        if (np.abs(weights) <= MAX_MAGNITUDE).all():
            return weights
    except ValueError:
        pass
    # The slow way names the culprit.
    return np.array([number(word, "a weight", file.path, line) for word in words])


def _table(file: Sections, section: str, count: int, width: int) -> Nodes:
    if section not in file.rows:
        raise file.error(f"{section} is missing. Is the file cut short?")
    what = "demand" if section == DEMANDS else "coordinate"
    table: Nodes = {}
    for line, text in file.rows[section]:
        words = text.split()
        if len(words) != width + 1:
            expected = f"a node id and {f'{width} coordinates' if width > 1 else 'a demand'}"
            raise bad_file(file.path, f"expected {expected}, not {quoted(text)}.", line)
        node = whole_number(words[0], "a node id", file.path, line)
        if node < 0:
            raise bad_file(file.path, f"the node id {node} is negative.", line)
        if node in table:
            raise bad_file(file.path, f"node {node} was already given on line {table[node][0]}.", line)
        table[node] = line, [number(word, f"node {node}'s {what}", file.path, line) for word in words[1:]]
    if len(table) != count:
        cause = "Is the file cut short, or DIMENSION wrong?" if len(table) < count else "Correct DIMENSION."
        raise file.error(f"DIMENSION is {count}, but {section} has {len(table)} nodes. {cause}", "DIMENSION")
    return table


def _depots(file: Sections) -> list[int]:
    nodes = [
        whole_number(word, "a depot's node id", file.path, line)
        for line, text in file.rows.get(DEPOTS, [])
        for word in text.split()
    ]
    return [node for node in nodes if node != -1]


def _with_demands(file: Sections, instance: Instance, demands: Nodes) -> Instance:
    for node in sorted(demands.keys() - instance.ids):
        raise bad_file(file.path, f"node {node} has a demand but no coordinates.", demands[node][0])
    depots = _depots(file)
    if not depots and "EOF" not in file.lines:
        raise file.error(f"no depot is given under {DEPOTS}. Is the file cut short?", DEPOTS)
    depot = depots[0] if depots else min(demands)
    if depot not in demands:
        raise file.error(f"the depot, {depot}, is not one of the nodes.", DEPOTS)
    line, (demand,) = demands[depot]
    if demand:
        reason = f"the depot, node {depot}, has demand {demand:.15g}. Make it 0, or correct {DEPOTS}."
        raise bad_file(file.path, reason, line)
    if "CAPACITY" not in file.values:
        raise file.error("CAPACITY is missing, and a CVRP needs it.")
    capacity = number(file.values["CAPACITY"], "CAPACITY", file.path, file.lines["CAPACITY"])
    if capacity <= 0:
        raise file.error(f"CAPACITY must be above 0, not {capacity:.15g}.", "CAPACITY")
    if len(demands) == 1:
        raise file.error(f"there are no customers, only the depot, node {depot}.", "DIMENSION")
    lines = [demands[node][0] for node in instance.ids]
    loads = [demands[node][1][0] for node in instance.ids]
    return as_cvrp(file.path, instance, loads, lines, capacity, instance.ids.index(depot))
