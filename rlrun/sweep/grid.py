"""Every combination of the swept values, each validated before any job starts."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from rlrun.config.compose import Composed
from rlrun.errors import UsageError
from rlrun.sweep.plan import MAX_JOBS, Plan, count, values
from rlrun.sweep.record import Job

Point = Mapping[str, str]


class Grid:
    """Hands out jobs in order."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs = iter(list(jobs))

    def take(self) -> Job | None:
        return next(self._jobs, None)


def expand(plan: Plan) -> list[tuple[Point, Composed]]:
    for entry in plan.swept.values():
        if not entry.is_discrete_sweep():
            raise UsageError(
                f"A grid cannot list {entry.input_line}. Give its values, or search it with hydra/sweeper=optuna."
            )
    counts = {key: count(entry) for key, entry in plan.swept.items()}
    if (size := math.prod(counts.values())) > MAX_JOBS:
        sizes = " × ".join(f"{number:,} of {key}" for key, number in counts.items())
        raise UsageError(
            f"This grid has {size:,} jobs ({sizes}), and the limit is {MAX_JOBS:,}. "
            "Make it smaller, or add hydra/sweeper=optuna."
        )
    axes = {key: values(entry) for key, entry in plan.swept.items()}
    points = [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    return list(zip(points, _compose_all(plan, points), strict=True))


def warnings(plan: Plan, jobs: list[tuple[Point, Composed]]) -> Iterator[str]:
    for key, entry in plan.swept.items():
        if len(set(listed := values(entry))) < len(listed):
            yield f"{key} lists a value twice, so some jobs repeat others exactly."
    envs: dict[tuple[str, ...], dict[str, Point]] = defaultdict(dict)
    for point, composed in jobs:
        asked = tuple(value for key, value in point.items() if key.split(".")[0] in ("env", "experiment"))
        envs[asked].setdefault(composed.config.env.label, point)
    for found in envs.values():
        if len(found) > 1:
            cases = ", ".join(f"{_difference(point, found.values())} uses {env}" for env, point in found.items())
            yield f"The env changes within this sweep: {cases}. Add env=NAME to compare them on one env."
            return


def _compose_all(plan: Plan, points: list[dict[str, str]]) -> Iterator[Composed]:
    """Composing is slow, so once two seeds show that no other key follows the seed, the rest are copies."""
    first: dict[tuple[str, ...], Composed] = {}
    copyable = set()
    for point in points:
        setting = tuple(value for key, value in point.items() if key != "seed")
        if setting in copyable and point["seed"].isdecimal():
            yield _with_seed(first[setting], int(point["seed"]))
            continue
        composed = plan.compose(point)
        earlier = first.setdefault(setting, composed)
        if earlier.config.seed != composed.config.seed and _with_seed(earlier, composed.config.seed) == composed:
            copyable.add(setting)
        yield composed


def _with_seed(composed: Composed, seed: int) -> Composed:
    return dataclasses.replace(composed, config=dataclasses.replace(composed.config, seed=seed))


def _difference(point: Point, others: Iterable[Point]) -> str:
    others = list(others)
    return " ".join(f"{k}={v}" for k, v in point.items() if any(other[k] != v for other in others))
