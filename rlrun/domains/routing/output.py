"""What `rlrun solve` shows and saves."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

from rlrun.domains.routing.solutions import SUFFIXES, write_solution
from rlrun.domains.routing.solve import Solved
from rlrun.envs.routing.embedding import picture_points
from rlrun.envs.routing.instance import Instance
from rlrun.errors import UsageError


class OutFolder:
    """Saves each solution beside its picture, under the name of the problem's file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: set[Path] = set()
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise UsageError(f"Cannot write to the folder --out {path}: {error.strerror}.") from error

    def save(self, file: Path, instance: Instance, solved: Solved) -> list[Path]:
        from rlrun.envs.routing.plot import draw_tours, is_own_picture

        stem = Path(file.name.removesuffix(".gz")).stem
        for name in itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2))):
            text, picture = self.path / (name + SUFFIXES[instance.kind]), self.path / f"{name}.png"
            # Only an earlier call's pair is replaced, never a published solution or its picture.
            free = is_own_picture(picture) if text.exists() else not picture.exists()
            if free and text not in self.written:
                break
        self.written.add(text)
        title = f"{instance.name}: cost {spell_cost(solved.solution.cost)}"
        try:
            write_solution(text, instance, solved.solution)
            points, depot = picture_points(instance), instance.kind == "cvrp"
            draw_tours(picture, [points], [solved.tour.tolist()], [title], depot, instance.names, instance.directed)
        except OSError as error:
            raise UsageError(f"Cannot write {error.filename or text}: {error.strerror}.") from error
        return [text, picture]


def spell_cost(cost: float) -> str:
    return f"{cost:.0f}" if abs(cost) >= 1e7 else f"{cost:.7g}"


def as_dict(file: Path, instance: Instance, solved: Solved, written: list[Path]) -> dict[str, Any]:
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
        "written": [str(path) for path in written],
    }
    if instance.labels:
        names = dict(zip(instance.ids, instance.names, strict=True))
        named = [[names[node] for node in route] for route in routes]
        result |= {"labels": named[0]} if instance.demands is None else {"labels": named, "depot": instance.names[0]}
    return result


def as_text(result: dict[str, Any], polished: bool) -> str:
    cost = f"cost {spell_cost(result['cost'])}"
    if polished:
        cost += f" polished, {spell_cost(result['policy_cost'])} by the policy alone"
    lines = [f"{result['name']}: {cost} ({result['nodes']:,} nodes, {result['metric']}, verified)"]
    lines += [f"  note: {note}" for note in result["notes"]]
    if "tour" in result:
        lines.append(f"  tour: {_spell_route(result['tour'], result.get('labels'))}")
    for place, route in enumerate(result.get("routes", [])):
        names = [result["depot"], *result["labels"][place], result["depot"]] if "labels" in result else None
        lines.append(f"  route {place + 1}: {_spell_route(route, names)}")
    if result["written"]:
        lines.append(f"  wrote {' and '.join(result['written'])}")
    return "\n".join(lines)


def _spell_route(ids: list[int], names: list[str] | None) -> str:
    if not names:
        return " ".join(map(str, ids))
    return (" > " if any("," in name for name in names) else ", ").join(names)
