"""TSP, ATSP and CVRP files in the TSPLIB format, which CVRPLIB shares."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rlrun.domains.routing.files.matrix import read_matrix
from rlrun.domains.routing.files.sections import Sections, split_sections
from rlrun.domains.routing.files.text import bad_file, number, quoted, to_float, whole_number
from rlrun.domains.routing.instance import Instance
from rlrun.domains.routing.metrics import TSPLIB_METRICS
from rlrun.errors import did_you_mean

SUPPORTED = "Only TSP, asymmetric TSP and capacitated VRP with one depot are supported."
POINTS, DISPLAY = "NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"
DEMANDS, DEPOTS = "DEMAND_SECTION", "DEPOT_SECTION"
KNOWN_SECTIONS = (POINTS, DISPLAY, DEMANDS, DEPOTS, "EDGE_WEIGHT_SECTION")
OTHER_TYPES = {
    "TSPTW": "a problem with time windows",
    "VRPTW": "a problem with time windows",
    "CVRPTW": "a problem with time windows",
    "TOUR": "a solution, not a problem",
}
OTHER_SECTIONS = {
    "TIME_WINDOW_SECTION": "time windows",
    "SERVICE_TIME_SECTION": "service times",
    "FIXED_EDGES_SECTION": "edges that a tour must use",
    "EDGE_DATA_SECTION": "a graph that is not complete",
}
ROUTE_LIMITS = ("DISTANCE", "MAX_DISTANCE", "VEHICLES_MAX_DISTANCE", "VEHICLES_MAX_DURATION")
READ_KEYS = {"NAME", "TYPE", "DIMENSION", "CAPACITY", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT"}
HARMLESS_KEYS = {"COMMENT", "NODE_COORD_TYPE", "DISPLAY_DATA_TYPE", "BEST_KNOWN", *ROUTE_LIMITS}

Table = dict[int, tuple[int, list[float]]]
"""Each node's line and numbers."""


def read_tsplib(path: Path, lines: Iterable[str]) -> Instance:
    file = split_sections(path, lines)
    has_demands = _check_problem(file)
    count, metric = file.dimension(), _metric(file)
    matrix, points = None, None
    if metric == "EXPLICIT":
        matrix = read_matrix(file, count)
        section = next((name for name in (DISPLAY, POINTS) if name in file.rows), None)
        if section:
            width = 3 if section == POINTS and file.word("NODE_COORD_TYPE") == "THREED_COORDS" else 2
            points = _table(file, section, count, width)
    else:
        points = _table(file, POINTS, count, TSPLIB_METRICS[metric].dimensions)
    demands = _table(file, DEMANDS, count, 1) if has_demands else None
    ids = sorted(points or demands or range(1, count + 1))
    capacity = float("inf")
    if demands:
        for node, (line, _) in demands.items():
            if points and node not in points:
                raise bad_file(path, f"node {node} has a demand but no coordinates.", line)
        first = ids.index(_depot(file, demands))
        order = [first, *range(first), *range(first + 1, count)]
        ids = [ids[place] for place in order]
        matrix = None if matrix is None else matrix[np.ix_(order, order)]
        capacity = _capacity(file, demands, ids[0])
    return Instance(
        name=file.values.get("NAME", "").removesuffix(".tsp").removesuffix(".atsp").removesuffix(".vrp") or path.stem,
        ids=tuple(ids),
        metric=metric,
        coordinates=_array(points, ids) if points else None,
        matrix=matrix,
        demands=_array(demands, ids)[:, 0] if demands else None,
        capacity=capacity,
        notes=tuple(
            f"{key} : {value} is not enforced."
            for key, value in file.values.items()
            if key not in READ_KEYS | HARMLESS_KEYS
        ),
    )


def _check_problem(file: Sections) -> bool:
    """Refuse what would be solved wrongly if it were skipped. Returns whether this is a CVRP."""
    kind = file.word("TYPE") or ("CVRP" if DEMANDS in file.rows or "CAPACITY" in file.values else "TSP")
    if kind not in ("TSP", "STSP", "ATSP", "CVRP", "ACVRP", "VRP"):
        what = OTHER_TYPES.get(kind, "another kind of problem")
        raise file.error(f"TYPE {kind} is {what}. {SUPPORTED}", "TYPE")
    for section in file.rows:
        if section in OTHER_SECTIONS:
            raise file.error(f"{section} gives {OTHER_SECTIONS[section]}. {SUPPORTED}", section)
        if section not in KNOWN_SECTIONS:
            raise file.error(f"{section} is unknown.{did_you_mean(section, KNOWN_SECTIONS)} {SUPPORTED}", section)
    for key in ROUTE_LIMITS:
        if to_float(file.values.get(key, "0")) != 0:
            raise file.error(f"{key} limits the length of a route. {SUPPORTED}", key)
    if kind.endswith("TSP") and DEMANDS in file.rows:
        raise file.error(f"TYPE is {kind}, but there are demands. Should TYPE be CVRP?", DEMANDS)
    return kind.endswith("VRP")


def _metric(file: Sections) -> str:
    metric = file.word("EDGE_WEIGHT_TYPE") or ("EXPLICIT" if "EDGE_WEIGHT_SECTION" in file.rows else "")
    known = [*TSPLIB_METRICS, "EXPLICIT"]
    if metric not in known:
        state = f"{metric} is not supported" if metric else "is missing"
        raise file.error(f"EDGE_WEIGHT_TYPE {state}. Use one of {', '.join(known)}.", "EDGE_WEIGHT_TYPE")
    if metric != "EXPLICIT" and "EDGE_WEIGHT_SECTION" in file.rows:
        reason = f"there are weights, but EDGE_WEIGHT_TYPE is {metric}. Should it be EXPLICIT?"
        raise file.error(reason, "EDGE_WEIGHT_SECTION")
    return metric


def _table(file: Sections, section: str, count: int, width: int) -> Table:
    if section not in file.rows:
        raise file.error(f"{section} is missing. Is the file cut short?")
    what = "demand" if section == DEMANDS else "coordinate"
    table: Table = {}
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


def _array(table: Table, ids: Sequence[int]) -> np.ndarray:
    return np.array([table[node][1] for node in ids])


def _depot(file: Sections, demands: Table) -> int:
    depots = [
        whole_number(word, "a depot's node id", file.path, line)
        for line, text in file.rows.get(DEPOTS, [])
        for word in text.split()
    ]
    depots = [node for node in depots if node != -1]
    if not depots and "EOF" not in file.lines:
        raise file.error(f"no depot is given under {DEPOTS}. Is the file cut short?", DEPOTS)
    if len(depots) > 1:
        raise file.error(f"{DEPOTS} gives {len(depots)} depots. {SUPPORTED}", DEPOTS)
    depot = depots[0] if depots else min(demands)
    if depot not in demands:
        raise file.error(f"the depot, {depot}, is not one of the nodes.", DEPOTS)
    line, (demand,) = demands[depot]
    if demand:
        reason = f"the depot, node {depot}, has demand {demand:.15g}. Make it 0, or correct {DEPOTS}."
        raise bad_file(file.path, reason, line)
    return depot


def _capacity(file: Sections, demands: Table, depot: int) -> float:
    if "CAPACITY" not in file.values:
        raise file.error("CAPACITY is missing, and a CVRP needs it.")
    capacity = number(file.values["CAPACITY"], "CAPACITY", file.path, file.lines["CAPACITY"])
    if capacity <= 0:
        raise file.error(f"CAPACITY must be above 0, not {capacity:.15g}.", "CAPACITY")
    if len(demands) == 1:
        raise file.error(f"there are no customers, only the depot, node {depot}.", "DIMENSION")
    for node, (line, (demand,)) in demands.items():
        if not 0 <= demand <= capacity:
            fault = "negative" if demand < 0 else f"above the capacity of {capacity:.15g}"
            raise bad_file(file.path, f"customer {node} has demand {demand:.15g}, which is {fault}.", line)
    return capacity
