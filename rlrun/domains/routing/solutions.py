"""Solutions as TSPLIB `.tour` and CVRPLIB `.sol` files."""

import re
from itertools import takewhile
from pathlib import Path

from rlrun.envs.routing.files.text import read_lines
from rlrun.envs.routing.files.tsplib import split_sections
from rlrun.envs.routing.instance import Instance, Solution
from rlrun.tables import printable

SUFFIXES = {"tsp": ".tour", "atsp": ".tour", "cvrp": ".sol"}


def _sol_offset(instance: Instance) -> int:
    """A `.sol` file counts from 0, so it gives the node id less one, unless the ids start at 0 too."""
    return min(1, *instance.ids)


def write_solution(path: Path, instance: Instance, solution: Solution) -> None:
    """Write a TSP's `.tour` or a CVRP's `.sol` file."""
    if instance.demands is None:
        lines = [
            f"NAME : {printable(path.name)}",
            f"COMMENT : Length {solution.cost}",
            "TYPE : TOUR",
            f"DIMENSION : {len(instance.ids)}",
            "TOUR_SECTION",
            *map(str, solution.routes[0]),
            "-1",
            "EOF",
        ]
    else:
        offset = _sol_offset(instance)
        lines = [
            f"Route #{number}: {' '.join(str(node - offset) for node in route)}"
            for number, route in enumerate(solution.routes, start=1)
        ]
        lines.append(f"Cost {solution.cost}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def read_routes(path: Path, instance: Instance) -> list[list[int]]:
    """The routes of a `.tour` or `.sol` file, in the instance's node ids."""
    if instance.demands is None:
        rows = split_sections(path, read_lines(path)).rows["TOUR_SECTION"]
        return [list(takewhile(lambda node: node >= 0, (int(word) for _, row in rows for word in row.split())))]
    offset = _sol_offset(instance)
    routes = re.findall(r"Route\s*#\d+\s*:(.*)", "".join(read_lines(path)))
    return [[int(word) + offset for word in route.split()] for route in routes]
