"""The end of a sweep: what failed and why, the best trial, and what to run next."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlrun.config.overrides import parse_single
from rlrun.runs.files import short_path
from rlrun.runs.loggers.wandb_client import sync_command
from rlrun.runs.loggers.wandb_worker import unsynced_logs
from rlrun.sweep.display import tally, title
from rlrun.sweep.outcome import logger_trouble
from rlrun.sweep.record import Job, Sweep
from rlrun.sweep.trials import Best


def summary(sweep: Sweep, best: Best | None, can_resume: bool) -> Iterator[str]:
    """The lines that end a sweep."""
    yield f"Jobs: {tally(sweep) or 'none'}."
    for job in sweep.jobs:
        if job.cause:
            yield f"  {title(sweep, job)} {job.status}: {job.cause}"
            if (sweep.run_dir(job) / "fault").is_dir():
                yield f"    More: rlrun explain {shown(sweep.run_dir(job))}"
            elif sweep.log(job).exists():
                yield f"    Log: {shown(sweep.log(job))}"
    if best:
        yield from _verdict(sweep, best)
    yield f"Folder: {shown(sweep.folder)}"
    yield from (f"wandb has runs to upload: {command}" for command in _sync_commands(sweep))
    yield from dict.fromkeys(line for job in sweep.jobs for line in logger_trouble(sweep.log(job)))
    if can_resume:
        yield f"To run what is unfinished: rlrun resume {shown(sweep.folder)}"
    if not best and not sweep.command and sum(job.status == "finished" for job in sweep.jobs) > 1:
        yield f"Next: rlrun compare {shown(sweep.folder)}"


def as_json(sweep: Sweep, best: Best | None) -> dict[str, Any]:
    """What `--json` prints."""

    def row(job: Job) -> dict[str, Any]:
        keys = ("overrides", "status", "steps", "mean_return", "score", "cause")
        return {"dir": str(sweep.run_dir(job)), **{key: getattr(job, key) for key in keys}}

    chosen = best and row(best.trial.job) | _scores(best)
    result = {"dir": str(sweep.folder), "jobs": list(map(row, sweep.jobs)), "best": chosen}
    return dict(sweep.secrets.hide(result))


def save_best(sweep: Sweep, best: Best) -> None:
    """The file in which Hydra's own Optuna plugin leaves its result."""
    job = best.trial.job
    params = {key: parse_single(f"x={value}").value() for key, value in job.params.items()}
    scores = _scores(best)
    result = {"name": "optuna", "best_params": params, "best_value": scores.pop("score"), "best_run": job.dir, **scores}
    OmegaConf.save(sweep.secrets.hide(result), sweep.folder / "optimization_results.yaml")


def _scores(best: Best) -> dict[str, Any]:
    return {"score": best.trial.score, "validation_score": best.trial.value, "ties": [job.dir for job in best.ties]}


def _verdict(sweep: Sweep, best: Best) -> Iterator[str]:
    trial = best.trial
    job = trial.job
    if trial.score is None:
        again = f"rlrun eval {shown(sweep.run_dir(job))} seed=1000"
        yield f"Best trial: job {job.number}. Its final episodes chose it, so score it on others: {again}"
    else:
        score = f"{trial.metric.name.removeprefix('eval/')} of {trial.score:.6g}"
        if (estimate := trial.estimate()).margin:
            score += f" (95% interval {estimate.ci_low:.4g} to {estimate.ci_high:.4g})"
        cut = ", some of them cut short" if trial.final.get("cut_episodes") else ""
        repeats = trial.final.get("training_episodes") or trial.final.get("validation_episodes")
        episodes = "episodes that repeat earlier ones" if repeats else "episodes that chose nothing"
        yield f"Best trial: job {job.number}, with an evaluation {score} on {episodes}{cut}."
        if repeats:
            yield "That flatters it. Give the evaluation's env other data through eval.env.kwargs."
    if best.ties and trial.estimate().error is None:
        yield f"It is a tie with the other {best.others} trials until new seeds confirm it: its score has no spread."
    elif best.ties:
        tied = "any" if len(best.ties) == best.others else len(best.ties)
        yield f"It is a tie: its episodes do not show it to beat {tied} of the other {best.others} trials."
    elif best.others:
        yield f"It beats the other {best.others} trials there. Each ran one seed, so confirm it on new seeds."
    yield f"Best overrides: {shlex.join(map(sweep.secrets.scrub, job.overrides))}"


def _sync_commands(sweep: Sweep) -> list[str]:
    folders = dict.fromkeys(map(sweep.wandb_dir, sweep.jobs))
    return [sync_command(folder) for folder in folders if unsynced_logs(folder / "wandb")]


def shown(path: Path) -> str:
    """A path as a printed command has it: short, and quoted for the shell."""
    return shlex.quote(short_path(path))
