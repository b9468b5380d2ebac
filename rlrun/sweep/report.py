"""The end of a sweep: what failed and why, the best trial, and what to run next."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlrun.config.overrides import parse_single
from rlrun.runs.files import short_path
from rlrun.runs.wandb_tracker import sync_command
from rlrun.sweep.display import tally, title
from rlrun.sweep.outcome import logger_trouble
from rlrun.sweep.record import Job, Sweep


def summary(sweep: Sweep, best: Job | None, can_resume: bool) -> Iterator[str]:
    yield f"Jobs: {tally(sweep.jobs) or 'none'}."
    for job in sweep.jobs:
        if job.cause:
            yield f"  {title(sweep, job)} {job.status}: {job.cause}"
            if (sweep.run_dir(job) / "fault").is_dir():
                yield f"    More: rlrun explain {shown(sweep.run_dir(job))}"
            elif sweep.log(job).exists():
                yield f"    Log: {shown(sweep.log(job))}"
    if best:
        yield f"Best trial: job {best.number}, with an evaluation {best.score_name} of {best.score:.6g}."
        yield f"Best overrides: {sweep.secrets.scrub(shlex.join(best.overrides))}"
    yield f"Folder: {shown(sweep.folder)}"
    yield from (f"wandb has runs to upload: {command}" for command in sync_commands(sweep))
    yield from dict.fromkeys(line for job in sweep.jobs for line in logger_trouble(sweep.log(job)))
    if can_resume:
        yield f"To run what is unfinished: rlrun resume {shown(sweep.folder)}"
    if not best and sum(job.status == "finished" for job in sweep.jobs) > 1:
        yield f"Next: rlrun compare {shown(sweep.folder)}"


def as_json(sweep: Sweep, best: Job | None) -> dict[str, Any]:
    def row(job: Job) -> dict[str, Any]:
        keys = ("overrides", "status", "steps", "mean_return", "score", "cause")
        return {"dir": str(sweep.run_dir(job)), **{key: getattr(job, key) for key in keys}}

    result = {"dir": str(sweep.folder), "jobs": list(map(row, sweep.jobs)), "best": best and row(best)}
    return dict(sweep.secrets.hide(result))


def save_best(sweep: Sweep, best: Job) -> None:
    """The file in which Hydra's own Optuna plugin leaves its result."""
    params = {key: parse_single(f"x={value}").value() for key, value in best.params.items()}
    result = {"name": "optuna", "best_params": params, "best_value": best.score, "best_run": best.dir}
    OmegaConf.save(sweep.secrets.hide(result), sweep.folder / "optimization_results.yaml")


def sync_commands(sweep: Sweep) -> list[str]:
    folders = dict.fromkeys(map(sweep.wandb_dir, sweep.jobs))
    return [sync_command(folder) for folder in folders if any(folder.glob("wandb/offline-run-*"))]


def shown(path: Path) -> str:
    return shlex.quote(short_path(path))
