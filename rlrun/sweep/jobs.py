"""From a plan to jobs: a grid's points, each validated before any starts, and a job's threads, folder and name."""

import itertools
import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.resources import threads_per_rank
from rlrun.config.schema import Config
from rlrun.config.sections.env import GymEnv
from rlrun.config.snapshot import active_snapshot
from rlrun.config.trees import flatten
from rlrun.config.user_code import load_object, split_reference, with_absolute_paths
from rlrun.errors import UsageError, nearest
from rlrun.sweep.plan import MAX_JOBS, Plan, count, label, values
from rlrun.sweep.record import RESERVED, Job

DATA_KEYS = ("env.prices", "env.data", "init_from")
Point = Mapping[str, str]


def expand(plan: Plan) -> list[tuple[Point, Composed]]:
    """Every combination of the swept values, with its validated config."""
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


def grid_warnings(plan: Plan, jobs: list[tuple[Point, Composed]]) -> Iterator[str]:
    """What the user may not have meant: jobs that repeat others, or an env that changes unasked."""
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
    return replace(composed, config=replace(composed.config, seed=seed))


def _difference(point: Point, others: Iterable[Point]) -> str:
    others = list(others)
    return " ".join(f"{k}={v}" for k, v in point.items() if any(other[k] != v for other in others))


def make_job(plan: Plan, number: int, point: Mapping[str, Any], composed: Composed, cores: int) -> Job:
    """`cores` is the job's share, for all of its ranks."""
    config = composed.config
    ranks = config.trainer.devices
    threads = threads_per_rank(config, cores)
    name = " ".join(filter(None, [config.logger.name, label(point)])) or f"job {number}"
    return Job(
        number=number,
        dir=plan.subdir(point, number, config),
        overrides=plan.overrides(point),
        label=label(point),
        name=composed.secrets.scrub(name),
        total_steps=config.total_steps,
        ranks=ranks,
        threads=threads,
        cores=max(cores, ranks * threads),
        group=config.logger.group,
        wandb_dir=config.logger.dir,
        params=dict(point),
        validates_once=plan.is_search and config.eval.episodes == 0,
    )


def invalid_job(plan: Plan, number: int, point: Mapping[str, Any], error: UsageError) -> Job:
    """A search's trial whose values are invalid only in combination. It fails without running, and has no name."""
    overrides = plan.overrides(point)
    return Job(
        number, str(number), overrides, label(point), "", 0, params=dict(point), status="failed", cause=str(error)
    )


def claim_dirs(jobs: Iterable[Job], owners: dict[PurePath, Job]) -> None:
    """Add the jobs to `owners`, by folder. Each needs one to itself, inside the sweep's."""
    for job in jobs:
        path = PurePath(job.dir)
        if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] in RESERVED:
            raise UsageError(
                f"hydra.sweep.subdir gives job {job.number} the folder {job.dir!r}. It must lie inside the "
                f"sweep's folder, and not in {' or '.join(RESERVED[3:])}."
            )
        if (other := owners.setdefault(path, job)) is not job:
            raise UsageError(
                f"hydra.sweep.subdir gives jobs {other.number} and {job.number} the same folder, {job.dir}. "
                "Put ${hydra.job.num} in it."
            )


def check_names(configs: Iterable[Config]) -> None:
    """Refuse a missing file, package or env id, which composing does not look up. None of the user's code runs."""
    names = set()
    for config in map(with_absolute_paths, configs):
        names |= {(group, getattr(getattr(config, group), "id", "")) for group in ("env", "model", "optim")}
        settings = flatten(asdict(config))
        logs = ["pretrain.data"] if Path(config.pretrain.data or "").suffix else []  # and not the id of a dataset
        for key in (*DATA_KEYS, *logs):
            if settings.get(key) and not os.path.exists(settings[key]):
                raise UsageError(f"{key}: there is no file or folder {settings[key]}.")
    for group, name in sorted(names):
        place, attribute = split_reference(name)
        is_file = place.endswith(".py")
        if is_file and attribute.isidentifier() and (meant := _meant_instead(Path(place), attribute)):
            raise UsageError(f"{group}.id: {place} has no {attribute}. Did you mean {meant}?")
        is_held = (snapshot := active_snapshot()) and snapshot.get(os.path.abspath(place) if is_file else place)
        if is_held:
            continue
        if (is_file and not Path(place).is_file()) or (not is_file and ":" in name and _lacks_package(place)):
            load_object(name, f"{group}.id")  # which words the error
        if group == "env" and name not in ("", GymEnv.id) and not set(name) & set(":."):
            _check_registered(name)


def _meant_instead(file: Path, name: str) -> str | None:
    """The class or function of which `name` is a misspelling, as far as the file's text shows."""
    source = file.read_text(errors="replace") if file.is_file() else ""
    if re.search(rf"\b{name}\b|import \*|__getattr__|globals\(|setattr\(", source):
        return None
    return nearest(name, re.findall(r"^(?:class|def) (\w+)", source, re.MULTILINE))


def _lacks_package(module: str) -> bool:
    top = module.partition(".")[0]
    return top.isidentifier() and not (PathFinder.find_spec(top, [os.getcwd()]) or top in sys.modules or find_spec(top))


def _check_registered(name: str) -> None:
    import gymnasium  # slow, and most sweeps name no id

    from rlrun.envs.factory import EnvFactory

    if not any(name in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        EnvFactory(name)()  # which words the error
