"""Finding the runs under some folders, and the sweep jobs that should be there and are not."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError

# Any of these shows that a run began, even if the others are lost.
_RUN_FILES = {"run.json", "metrics.jsonl"}
_NO_RUNS_INSIDE = {"wandb", "checkpoints", "fault"}


@dataclass(frozen=True)
class Planned:
    """A sweep's job. Those of one `family` differ in their seed alone."""

    family: tuple[str, ...]
    seed: int


@dataclass(frozen=True)
class Excluded:
    """A run that is not compared, and why."""

    run: Path
    reason: str
    job: str = ""  # in a sweep, the overrides that set it apart
    planned: Planned | None = None

    def __str__(self) -> str:
        return f"{self.run} ({self.job}): {self.reason}" if self.job else f"{self.run}: {self.reason}"


@dataclass
class Found:
    """The runs under some folders, and what else is there or should be."""

    runs: list[Path] = field(default_factory=list)
    excluded: list[Excluded] = field(default_factory=list)
    jobs: dict[Path, str] = field(default_factory=dict)  # what each job of a sweep is called
    planned: dict[Path, Planned] = field(default_factory=dict)  # by resolved path, also where no run lies
    repeats: int = 0  # runs that more than one of the given paths lead to


def discover(folders: Sequence[Path]) -> Found:
    """Each run once, in the order of `folders` and then of names."""
    found = Found()
    runs: dict[Path, Path] = {}
    excluded: dict[Path, Excluded] = {}
    for folder in folders:
        if not os.path.exists(folder):
            raise UsageError(f"There is no folder {folder}.")
        items = _search(folder, set()) if folder.is_dir() else [Excluded(folder, "a file, not a run folder")]
        for item in items or [Excluded(folder, "holds no runs")]:
            if isinstance(item, Excluded):
                excluded.setdefault(item.run.resolve(), item)
            else:
                place = item.resolve()
                found.repeats += place in runs
                runs.setdefault(place, item)
    found.runs = list(runs.values())
    found.excluded = [item for place, item in excluded.items() if place not in runs]
    found.jobs = {path: excluded[place].job for place, path in runs.items() if place in excluded}
    found.planned = {place: item.planned for place, item in excluded.items() if item.planned}
    return found


def _search(folder: Path, visited: set[Path]) -> list[Path | Excluded]:
    if (place := folder.resolve()) in visited:  # links may form a loop
        return []
    visited.add(place)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (len(entry.name), entry.name))  # 2 before 10
    except OSError as error:
        return [Excluded(folder, f"cannot be read: {error.strerror}")]
    names = {entry.name for entry in entries}
    is_run = bool(names & _RUN_FILES) or {"config.yaml", "checkpoints"} <= names
    items: list[Path | Excluded] = [folder] if is_run else []
    for entry in entries:
        skipped = entry.name.startswith(".") or (entry.name in _NO_RUNS_INSIDE and (is_run or "sweep.json" in names))
        if os.path.isdir(entry) and not skipped:
            items += _search(folder / entry.name, visited)
        elif entry.is_symlink() and not os.path.exists(entry) and not skipped:
            items.append(Excluded(folder / entry.name, "a link to nothing"))
    if "sweep.json" in names:
        items += _planned_jobs(folder)
    return items


def _planned_jobs(sweep: Path) -> list[Excluded]:
    """Every job of a sweep, as never started. `discover` withdraws those whose run it finds."""
    try:
        jobs = json.loads((sweep / "sweep.json").read_bytes())["jobs"]
        return [
            Excluded(
                sweep / job["dir"], _why_no_run(job), job.get("label") or " ".join(job["overrides"]), _plan(sweep, job)
            )
            for job in jobs
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return [Excluded(sweep / "sweep.json", "damaged, so jobs that never started cannot be listed")]


def _plan(sweep: Path, job: Mapping[str, Any]) -> Planned | None:
    seeds = {line: int(match[1]) for line in job["overrides"] if (match := re.fullmatch(r"\+*seed=(\d+)", line))}
    others = [line for line in job["overrides"] if line not in seeds]
    return Planned((str(sweep.resolve()), *others), list(seeds.values())[-1]) if seeds else None


def _why_no_run(job: Mapping[str, Any]) -> str:
    if job.get("status") in ("finished", "timed_out"):
        return "its run is gone from the sweep's folder"
    return "never started" + (f": {job['cause']}" if job.get("cause") else "")
