"""A CSV edge list: a row for each way, with its origin, its destination and its cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlrun.envs.routing.files.columns import CsvOptions, read_numbers
from rlrun.envs.routing.files.constraints import check_unused_columns
from rlrun.envs.routing.instance import MAX_DIRECTED_NODES, Instance
from rlrun.tables import HEADER_SEARCH_ROWS, Row, Table, bad_file, cell_at, column_at, is_number, to_number

MAX_EDGES = MAX_DIRECTED_NODES**2
_ORIGINS = {"from", "origin", "source", "src", "start", "tail", "i", "u"}
_DESTINATIONS = {"to", "destination", "dest", "target", "dst", "end", "head", "j", "v"}


@dataclass(frozen=True)
class EdgeColumns:
    """Where an edge list has its ends."""

    origin: int
    destination: int
    first_row: int  # of the edges; the row above it is the header


def find_edge_columns(rows: Sequence[Row]) -> EdgeColumns | None:
    """By a header such as `from,to,minutes`, or else by two columns that pair the same nodes again and again."""
    for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
        words = [cell.casefold().replace("_", " ").partition(" ")[0] for cell in cells]
        origins = [place for place, word in enumerate(words) if word in _ORIGINS]
        destinations = [place for place, word in enumerate(words) if word in _DESTINATIONS]
        if origins and destinations:
            columns = EdgeColumns(origins[0], destinations[0], index + 1)
            pairs = _pairs(rows[index + 1 :], columns)
            linked = {origin for origin, _ in pairs} & {destination for _, destination in pairs}
            # After three other columns, `start` and `end` are more likely a stop's time window.
            if linked and (min(origins[0], destinations[0]) < 3 or not all(map(is_number, linked))):
                return columns
    for origin in (0, 1):  # pandas writes its index first
        pairs = _pairs(rows, EdgeColumns(origin, origin + 1, 0))
        counts = Counter(node for pair in pairs for node in pair if node)
        first_row = next((index for index, pair in enumerate(pairs) if any(counts[node] > 1 for node in pair)), 0)
        columns = EdgeColumns(origin, origin + 1, first_row)
        if _pairs_all_nodes(rows[first_row:], columns):
            return columns
    return None


def read_edges(table: Table, columns: EdgeColumns, options: CsvOptions) -> Instance:
    """Nodes are numbered as they first appear. If no edge is given in both directions, each stands for both."""
    path = table.path
    titles = table.rows[columns.first_row - 1][1] if columns.first_row else []
    rows = [row for row in table.rows[columns.first_row :] if row[1] != titles and not row[1][0].startswith("# ")]
    cost = _cost_column(table, titles, rows, columns)
    used = {columns.origin, columns.destination, cost}
    notes = check_unused_columns(table, titles, rows, used) if options.check_constraints else ()
    nodes: dict[str, int] = {}
    edges = []
    for (line, cells), (origin, destination) in zip(rows, _pairs(rows, columns), strict=True):
        if not origin or not destination:
            raise bad_file(path, "an edge needs both its origin and its destination.", line)
        tail = nodes.setdefault(origin, len(nodes))
        head = nodes.setdefault(destination, len(nodes))
        if tail != head:
            edges.append((line, tail, head, cell_at(cells, cost)))
    if len(nodes) > MAX_DIRECTED_NODES:
        raise bad_file(path, f"an edge list may have {MAX_DIRECTED_NODES:,} nodes, and this has more.")
    names = tuple(nodes)
    lines = [line for line, *_ in edges]
    costs = read_numbers(table, [cell for *_, cell in edges], lines, "an edge's cost", options.decimal)
    matrix = np.full((len(names), len(names)), np.nan)
    for (line, tail, head, _), value in zip(edges, costs, strict=True):
        earlier = matrix[tail, head]
        if value < 0 or (earlier >= 0 and earlier != value):
            fault = "negative" if value < 0 else f"{value:.15g} here and {earlier:.15g} above. Keep one"
            raise bad_file(path, f"the cost from {names[tail]} to {names[head]} is {fault}.", line)
        matrix[tail, head] = value
    if np.isnan(matrix + matrix.T).all():
        matrix = np.fmax(matrix, matrix.T)
        notes += ("No edge is given in both directions, so each stands for both.",)
    np.fill_diagonal(matrix, 0.0)
    for tail, head in np.argwhere(np.isnan(matrix))[:1]:
        fix = "Every pair of nodes needs a row. Where no road leads, give a large number."
        raise bad_file(path, f"there is no edge from {names[tail]} to {names[head]}. {fix}")
    return Instance(path.stem, tuple(range(1, len(names) + 1)), "EXPLICIT", matrix=matrix, labels=names, notes=notes)


def _pairs(rows: Sequence[Row], columns: EdgeColumns) -> list[tuple[str, str]]:
    return [(cell_at(cells, columns.origin), cell_at(cells, columns.destination)) for _, cells in rows]


def _pairs_all_nodes(rows: Sequence[Row], columns: EdgeColumns) -> bool:
    """Names need only recur on both sides. Numbers might be coordinates, so they must make a complete graph."""
    pairs = _pairs(rows, columns)
    origins = {origin for origin, _ in pairs}
    destinations = {destination for _, destination in pairs}
    nodes = origins | destinations
    recur = len(origins) < len(pairs) and 2 * len(origins & destinations) >= min(len(origins), len(destinations))
    if not recur or "" in nodes or len(rows[-1][1]) <= columns.destination + 1:
        return False
    if not any(map(is_number, nodes)):
        return True
    costs = column_at(rows, columns.destination + 1)
    free_loops = all(not to_number(cost) for (a, b), cost in zip(pairs, costs, strict=True) if a == b)
    complete = 2 * len({frozenset(pair) for pair in pairs if pair[0] != pair[1]}) == len(nodes) * (len(nodes) - 1)
    return len(nodes) >= 3 and complete and free_loops and len(set(pairs)) == len(pairs)


def _cost_column(table: Table, titles: Sequence[str], rows: Sequence[Row], columns: EdgeColumns) -> int:
    numeric = [
        place
        for place in range(max(len(cells) for _, cells in rows))
        if place not in (columns.origin, columns.destination)
        and 2 * sum(map(is_number, column_at(rows[:100], place))) >= len(rows[:100])
    ]
    # Row numbers come first, and pandas gives them no title.
    titled = [place for place in numeric if cell_at(titles, place)]
    numeric = [place for place in numeric if place > columns.origin] or titled or numeric
    if not numeric:
        raise bad_file(table.path, "this edge list has no column of costs. Give each row a plain number.")
    if len(numeric) > 1:
        names = [cell_at(titles, place) or str(place + 1) for place in numeric]
        fix = "Delete all but one, or name the others with solve --ignore or env.ignore."
        raise bad_file(table.path, f"any of the columns {', '.join(names)} may be the cost of an edge. {fix}")
    return numeric[0]
