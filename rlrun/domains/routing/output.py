"""What `rlrun solve` shows and saves."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.domains.routing.solve import Solved
from rlrun.envs.routing.embedding import picture_points
from rlrun.envs.routing.instance import Instance, Solution
from rlrun.errors import UsageError
from rlrun.tables import printable, write_csv

SUFFIXES = {"tsp": ".tour", "atsp": ".tour", "cvrp": ".sol"}
STOP_COLUMNS = ("route", "stop", "id", "name", "cost_to_next")


class OutFolder:
    """Saves each solution with its list of stops and its picture, under the name of the problem's file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: set[Path] = set()
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise UsageError(f"Cannot write to the folder --out {path}: {error.strerror}.") from error

    def save(self, file: Path, instance: Instance, solved: Solved) -> list[Path]:
        """Write the files of one solution, and return their paths."""
        from rlrun.envs.routing.plot import can_draw, draw_tours, is_own_picture

        stem = Path(file.name.removesuffix(".gz")).stem
        for name in itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2))):
            text, stops, picture = (self.path / (name + end) for end in (SUFFIXES[instance.kind], "-stops.csv", ".png"))
            # Only an earlier call's files are replaced, never a published solution or its picture.
            free = is_own_picture(picture) if text.exists() else not picture.exists()
            if free and text not in self.written and (not stops.exists() or _is_own_list(stops)):
                break
        self.written.add(text)
        title = f"{instance.name}: cost {spell_cost(solved.solution.cost)}"
        try:
            write_solution(text, instance, solved.solution)
            write_stops(stops, instance, solved.solution)
            labels = [
                name if can_draw(name) else str(node) for node, name in zip(instance.ids, instance.names, strict=True)
            ]
            points = picture_points(instance)
            depot = instance.kind == "cvrp"
            draw_tours(picture, [points], [solved.tour.tolist()], [title], depot, labels, instance.directed)
        except OSError as error:
            raise UsageError(f"Cannot write {error.filename or text}: {error.strerror}.") from error
        return [text, stops, picture]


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
        offset = min(1, *instance.ids)  # a `.sol` file counts from 0
        lines = [
            f"Route #{number}: {' '.join(str(node - offset) for node in route)}"
            for number, route in enumerate(solution.routes, start=1)
        ]
        lines.append(f"Cost {solution.cost}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_stops(path: Path, instance: Instance, solution: Solution) -> None:
    """A row for each stop, in the order of the visits. A route begins at its depot, and its last leg leads back."""
    places = {node: place for place, node in enumerate(instance.ids)}
    names = instance.names
    details = {}
    if instance.coordinates is not None:
        geographic = instance.metric == "great-circle km"
        details = dict(zip(("lat", "lon") if geographic else "xyz", instance.coordinates.T, strict=False))
    if instance.demands is not None:
        details["demand"] = instance.demands
    rows: list[list[str | float]] = []
    for number, route in enumerate(solution.routes, start=1):
        cycle = [0] * (instance.demands is not None) + [places[node] for node in route]
        legs = instance.lengths(np.array(cycle), np.roll(cycle, -1))
        for stop, (place, leg) in enumerate(zip(cycle, legs.tolist(), strict=True)):
            values = [float(column[place]) for column in details.values()]
            rows.append([number, stop, instance.ids[place], printable(names[place]), leg, *values])
    write_csv(path, [*STOP_COLUMNS, *details], rows)


def _is_own_list(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.readline().startswith(",".join(STOP_COLUMNS))
    except OSError:
        return False


def spell_cost(cost: float) -> str:
    """Seven digits, and never an exponent for a large cost."""
    return f"{cost:.0f}" if abs(cost) >= 1e7 else f"{cost:.7g}"


def as_dict(file: Path, instance: Instance, solved: Solved, written: list[Path]) -> dict[str, Any]:
    """An entry of `solutions` in the JSON."""
    routes = solved.solution.routes
    result = {
        "name": instance.name,
        "file": str(file),
        "nodes": len(instance.ids),
        "metric": instance.metric,
        "cost": solved.solution.cost,
        "policy_cost": solved.policy_cost,
        **({"tour": routes[0]} if instance.demands is None else {"routes": routes}),
        "notes": list(instance.notes),
        "ignored": list(instance.ignored),
        "written": [str(path) for path in written],
    }
    if instance.labels:
        names = dict(zip(instance.ids, instance.names, strict=True))
        named = [[names[node] for node in route] for route in routes]
        result |= {"labels": named[0]} if instance.demands is None else {"labels": named, "depot": instance.names[0]}
    return result


def as_text(result: dict[str, Any], polished: bool) -> str:
    """An `as_dict` result for the terminal."""
    cost = f"cost {spell_cost(result['cost'])}"
    if polished:
        cost += f" polished, {spell_cost(result['policy_cost'])} by the policy alone"
    lines = [f"{result['name']}: {cost} ({result['nodes']:,} nodes, {result['metric']}, verified)"]
    lines += [f"  note: {note}" for note in result["notes"]]
    if result["ignored"]:
        lines.append(f"  ignored, as asked: {', '.join(result['ignored'])}")
    if "tour" in result:
        lines.append(f"  tour: {_spell_route(result['tour'], result.get('labels'))}")
    for place, route in enumerate(result.get("routes", [])):
        names = [result["depot"], *result["labels"][place], result["depot"]] if "labels" in result else None
        lines.append(f"  route {place + 1}: {_spell_route(route, names)}")
    if result["written"]:
        lines.append(f"  wrote {', '.join(result['written'])}")
    return "\n".join(map(printable, lines))


def _spell_route(ids: list[int], names: list[str] | None) -> str:
    if not names:
        return " ".join(map(str, ids))
    return (" > " if any("," in name for name in names) else ", ").join(names)
