"""What CSV files of points, matrices and edges share: their numbers, and a CVRP's demands."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rlrun.envs.routing.files.constraints import SUPPORTED, names_constraint
from rlrun.envs.routing.files.text import as_cvrp, checked
from rlrun.envs.routing.instance import Instance
from rlrun.tables import MARKS, Row, Table, bad_file, cell_at, column_at, decimal_mark, is_ambiguous, to_number

DEMAND_WORDS = {"demand", "demands", "load", "quantity", "qty"}


@dataclass(frozen=True)
class CsvOptions:
    """What a CSV file cannot say for itself."""

    decimal: str = "auto"  # "point" or "comma" settles numbers like 1.200
    demands: bool = False  # a column of demands makes it a CVRP
    capacity: float | None = None
    check_constraints: bool = True


def read_numbers(table: Table, cells: Sequence[str], lines: Sequence[int], what: str, decimal: str) -> list[float]:
    """`cells`, which stand on `lines`, with one decimal mark for all."""
    if decimal == "auto":
        fix = "Say which is the decimal mark with --decimal point or --decimal comma."
        mark = decimal_mark([cells], table.delimiter, lambda index: f"{table.path}, line {lines[index]}", fix)
        values = {cell: to_number(cell, mark if is_ambiguous(cell) else None) for cell in set(cells)}
    else:
        what = f"with --decimal {decimal}, {what}"
        values = {c: to_number(c, MARKS[decimal]) for c in set(cells)}
    return [checked(values[cell], cell, what, table.path, line) for cell, line in zip(cells, lines, strict=True)]


def load_columns(titles: Sequence[str]) -> dict[str, int]:
    """The places of `demand` and `capacity`, under titles such as `Demand (kg)` and `vehicle_capacity`."""
    places: dict[str, int] = {}
    for place, title in sorted(enumerate(titles), key=lambda entry: "demand" not in entry[1].lower()):
        words = set(re.findall(r"[a-z]+", re.sub(r"\(.*\)|\[.*\]", " ", title.lower())))
        if len(words) <= 2 and "capacity" in words:
            places.setdefault("capacity", place)
        elif len(words) <= 2 and words & DEMAND_WORDS and not names_constraint(title):  # as `load time` does
            places.setdefault("demand", place)
    return places


def harmless_loads(titles: Sequence[str], options: CsvOptions) -> list[int]:
    """The places of the demands and the capacity, if they are read or limit nothing. Demands alone do not."""
    loads = load_columns(titles)
    return list(loads.values()) if options.demands or len(loads) == 1 else []


def with_demands(
    instance: Instance, table: Table, rows: Sequence[Row], columns: dict[str, int], options: CsvOptions
) -> Instance:
    """The CVRP whose nodes are the `rows`, with its depot moved to the front."""
    lines = [line for line, _ in rows]
    names = instance.names
    cells = column_at(rows, columns["demand"])
    demands = read_numbers(table, [cell or "0" for cell in cells], lines, "a demand", options.decimal)
    capacity = options.capacity or _capacity(table, rows, columns.get("capacity"), options.decimal)
    idle = [place for place, demand in enumerate(demands) if demand == 0]
    if not idle or len(rows) < 2:
        raise bad_file(table.path, "a CVRP needs a depot, which is a row with a demand of 0, and customers.")
    named = [place for place in idle if re.search(r"\bdepot(\b|[_\d])", names[place], re.I)]
    named = named or [place for place in idle if "depot" in map(str.casefold, rows[place][1])]
    if len(named) > 1 and options.check_constraints:
        raise bad_file(table.path, f"{names[named[1]]} is a second depot. {SUPPORTED}", lines[named[1]])
    depot = (named or idle)[0]
    for place, cell in enumerate(cells):
        if not cell and place != depot:
            raise bad_file(table.path, f"{names[place]} has no demand. Write 0 if it has none.", lines[place])
    if len(idle) > 1:
        doubt = f"Of {len(idle)} rows with a demand of 0, {names[depot]} is taken as the depot"
        instance = dataclasses.replace(instance, notes=(*instance.notes, f"{doubt}, and the others as customers."))
    return as_cvrp(table.path, instance, demands, lines, capacity, depot)


def _capacity(table: Table, rows: Sequence[Row], column: int | None, decimal: str) -> float:
    given = [(cells[column], line) for line, cells in rows if column is not None and cell_at(cells, column)]
    if not given:
        reason = "it has demands, but no vehicle capacity. Add a column `capacity`, or give solve --capacity."
        raise bad_file(table.path, reason)
    cells, lines = zip(*given, strict=True)
    values = read_numbers(table, cells, lines, "the capacity", decimal)
    for value, line in zip(values, lines, strict=True):
        if value != values[0] or value <= 0:
            raise bad_file(table.path, f"all vehicles have one capacity above 0, and here it is {value:.15g}.", line)
    return values[0]
