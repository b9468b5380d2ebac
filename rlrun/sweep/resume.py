"""Continuing a sweep: each run's own folder says whether it is done."""

import contextlib
import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import yaml

from rlrun.config.compose import Composed
from rlrun.config.overrides import key_of, literal
from rlrun.config.schema import Config, takes_any_text
from rlrun.config.secrets import FROM_ENVIRONMENT, REDACTED, refuse_unstored
from rlrun.config.snapshot import CODE
from rlrun.config.trees import KeyPath, escaped, flatten, leaves, map_leaves
from rlrun.config.user_code import with_absolute_paths
from rlrun.config.validate import defaults
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource, keep_earlier_copy
from rlrun.runs.folder import RunFolder
from rlrun.runs.migrations import FORMAT
from rlrun.runs.stored import resume_changes
from rlrun.runs.trust import check_run
from rlrun.sweep.cluster import withdraw_tickets
from rlrun.sweep.jobs import Point, check_names, claim_dirs, expand
from rlrun.sweep.outcome import has_run, read_run, take_result
from rlrun.sweep.plan import STEERING, Plan, make_plan, parse_values, values
from rlrun.sweep.record import Job, Sweep, locked
from rlrun.sweep.runner import Ending, Runner, search_runner, sweep_snapshot, warn
from rlrun.sweep.trust import check_sweep

# The jobs of a sweep that was just killed are still saving their checkpoints.
PATIENCE_SECONDS = 15.0
LEARNING_KEYS = ("env.", "model.", "algo.", "optim.", "total_steps")
HOW = "Give any change as KEY=VALUE, or start a new sweep."


def reopen(folder: Path) -> Sweep:
    """A trusted sweep, with the config files that it began with."""
    sweep = Sweep.load(folder)
    check_sweep(sweep)
    edited = sweep.configs.recover()
    how = "For the new ones, give its command again." if sweep.command else HOW
    warn(f"{path} has changed, and the sweep keeps the settings that it began with. {how}" for path in edited)
    return sweep


def amend(sweep: Sweep, overrides: Sequence[str]) -> None:
    """Lay `overrides` over the sweep's own, which must then have all their secrets."""
    if any(key_of(line) == "hydra/launcher" for line in overrides):
        sweep.overrides = [line for line in sweep.overrides if not key_of(line).startswith("hydra.launcher")]
    sweep.overrides = _replaced(sweep.overrides, overrides)
    if secret := next((key_of(line) for line in sweep.overrides if REDACTED in line), None):
        value = "A,B,..., in the sweep's order" if secret in _hidden_keys(sweep) else "VALUE"
        raise UsageError(f"{secret} is a secret, so it was not stored. Give it again as {secret}={value}.")


def catch_up(sweep: Sweep, wait: bool = True) -> None:
    """Take each job's state from its run. With `wait`, the runs that outlived their sweep end first."""
    if wait:
        _wait_for_strays(sweep)
    for job in sweep.jobs:
        _refresh(sweep, job)


def resume(folder: Path, overrides: Sequence[str], code: str | None = None) -> Ending:
    """Run what a sweep has left, with `overrides`, whose lists grow a grid. `code` is the value of `--code`."""
    folder = folder.absolute()
    with locked(folder), contextlib.ExitStack() as stack:
        sweep = reopen(folder)
        stack.enter_context(sweep.configs.in_use())
        source = CodeSource.of_folder(folder, code, {})
        catch_up(sweep)
        hidden = _hidden_keys(sweep)
        # Swept secrets keep their places, which decide the order of the grid.
        listed = {key_of(line): line for line in overrides if key_of(line) in hidden}
        sweep.overrides = [listed.get(key_of(line), line) for line in sweep.overrides]
        overrides = [line for line in overrides if key_of(line) not in hidden]
        lists = [line for line in overrides if parse_values(line).is_sweep_override()]
        singles = [line for line in overrides if line not in lists]
        changes = [line for line in singles if not key_of(line).startswith((*STEERING, "sweep."))]
        swept = {key for job in sweep.jobs for key in job.params}
        for key in map(key_of, singles):
            if key in (*swept, "hydra/sweeper") or key.startswith(("hydra.sweep.", "hydra.sweeper.params")):
                grow = f", or grow a grid with a list, as in {key}=A,B" * (key in swept)
                raise UsageError(f"{key} defines this sweep's jobs, so it cannot change. Start a new sweep{grow}.")
        amend(sweep, singles)
        _keep_old_settings(sweep)
        plan = make_plan(sweep.overrides, sweep.sources)
        # Relative paths in the overrides start where the sweep did.
        with contextlib.chdir(sweep.working_dir):
            if hidden:
                _restore_points(sweep, plan, hidden)
            added = _widen(sweep, plan, lists) if lists else []
            unfinished = _take_changes(sweep, plan, changes)
            for job in unfinished:
                job.changes = _replaced(job.changes, secrets_for(sweep, plan, job))
            if plan.is_search:
                runner = search_runner(plan)
            else:
                points = [*(job.params for job in unfinished), *(point for point, _ in added)]
                settings = {_setting(point): point for point in points or [sweep.jobs[0].params]}
                runner = Runner(plan, list(map(plan.compose, settings.values())), None)
            for sample in runner.samples:
                refuse_unstored(flatten(dataclasses.asdict(sample.config)), optional=())
            snapshot = sweep_snapshot(source, runner.samples, "sweep")
            if added:
                with snapshot.in_use():
                    check_names(sample.config for sample in runner.samples)
                unfinished += _add_jobs(sweep, runner, added)
        if source.frozen and snapshot.files and not source.kept.files:
            raise UsageError(f"{folder} has no copy of its code. Leave out --code run.")
        for job in unfinished:
            if has_run(sweep.run_dir(job)):
                check_run(RunFolder.open(sweep.run_dir(job)))
        withdraw_tickets(sweep)
        number = len(list(folder.glob(f"{CODE}_before_resume_*"))) + 1
        keep_earlier_copy(folder, number, bool(source.changes(snapshot)))
        snapshot.save(folder)
        return runner.run(sweep, unfinished)


def _hidden_keys(sweep: Sweep) -> set[str]:
    return {key for job in sweep.jobs for key, value in job.params.items() if REDACTED in str(value)}


def _restore_points(sweep: Sweep, plan: Plan, hidden: set[str]) -> None:
    """Give each job of a grid its values of the swept keys that are `hidden` in the record."""
    names = ", ".join(sorted(hidden))
    if plan.is_search:
        raise UsageError(f"The trials' values of {names} are secrets, which were not stored. Start a new search.")
    points = expand(plan)
    if len(points) != len(sweep.jobs):
        raise UsageError(f"This sweep has {len(sweep.jobs)} jobs. List the values of {names} as it began with them.")
    for job, (point, composed) in zip(sweep.jobs, points, strict=True):
        sweep.secrets |= composed.secrets
        job.params = dict(point)
        job.overrides = _replaced(job.overrides, [line for line in plan.overrides(point) if key_of(line) in hidden])


def secrets_for(sweep: Sweep, plan: Plan, job: Job) -> list[str]:
    """Overrides that give a job's run the secrets that it did not store, wherever the sweep has them from."""
    file = sweep.run_dir(job) / "config.yaml"
    if not file.is_file() or REDACTED not in file.read_text("utf-8", errors="replace"):
        return []
    composed = plan.compose(job.params)
    sweep.secrets |= composed.secrets
    now = dict(leaves(dataclasses.asdict(composed.config)))

    def restored(path: KeyPath, value: Any) -> Any:
        """A text that also reads the environment is left for the user to give, who has its reference."""
        if REDACTED not in str(value) or FROM_ENVIRONMENT.search(str(value)) or path not in now:
            return value
        return escaped(now[path]) if isinstance(now[path], str) else now[path]

    stored = RunFolder.open(sweep.run_dir(job)).read_config()
    before = flatten(stored)
    after = flatten(map_leaves(stored, restored))
    return [f"{key}={literal(value)}" for key, value in after.items() if value != before[key]]


def _widen(sweep: Sweep, plan: Plan, lists: Sequence[str]) -> list[tuple[Point, Composed]]:
    """Add the values in `lists` to the grid, and return its points whose config no job has."""
    if plan.is_search:
        raise UsageError("A search keeps its space. For more trials, raise hydra.sweeper.n_trials.")
    for line in lists:
        key = key_of(line)
        earlier = plan.entries.get(key)
        plan.add(line)
        if earlier and not earlier.is_delete() and plan.entries[key].is_discrete_sweep():
            kept = values(earlier) if earlier.is_sweep_override() else [str(earlier.input_line).partition("=")[2]]
            line = f"{line.partition('=')[0]}={','.join(dict.fromkeys([*kept, *values(plan.entries[key])]))}"
            plan.add(line)
            for job in sweep.jobs if not earlier.is_sweep_override() else ():
                job.params[key] = kept[0]
        sweep.overrides = _replaced(sweep.overrides, [line])
    known = {repr(plan.compose(job.params).config): job for job in sweep.jobs}
    added: dict[str, tuple[Point, Composed]] = {}
    for point, composed in expand(plan):
        if composed.secrets.hide(point) != point:
            raise UsageError("A grid over secrets cannot grow, since it knows its jobs by their order.")
        if same := known.get(repr(composed.config)):
            same.params = {**point, **same.params}
        else:
            added.setdefault(repr(composed.config), (point, composed))
    return list(added.values())


def _add_jobs(sweep: Sweep, runner: Runner, added: Sequence[tuple[Point, Composed]]) -> list[Job]:
    size = len(sweep.jobs) + len(added)
    jobs = [runner.job(number, *point, size) for number, point in enumerate(added, len(sweep.jobs))]
    claim_dirs(jobs, {PurePath(job.dir): job for job in sweep.jobs})
    if taken := next(filter(has_run, map(sweep.run_dir, jobs)), None):
        raise UsageError(f"{taken} holds a run that is not this sweep's. Move it away.")
    sweep.jobs += jobs
    _keep_old_settings(sweep)
    return jobs


def _keep_old_settings(sweep: Sweep) -> None:
    """Where a default has changed since the sweep's runs were made, its other jobs keep the earlier one too."""
    given = {"env.id", *map(key_of, sweep.overrides)}
    kept: dict[tuple[object, ...], list[str]] = {}
    for job in sweep.jobs:
        if _parts(job) not in kept and read_run(sweep.run_dir(job)).get("format", FORMAT) < FORMAT:
            old = _old_settings(sweep, job)
            kept[_parts(job)] = [f"{key}={literal(value)}" for key, value in old.items() if key not in given]
    if kept and kept.keys() >= set(map(_parts, sweep.jobs)):  # for a search's new trials
        sweep.overrides += sorted(set.intersection(*map(set, kept.values())))
    for job in sweep.jobs:
        job.overrides = _replaced(job.overrides, kept.get(_parts(job), []))


def _old_settings(sweep: Sweep, job: Job) -> dict[str, Any]:
    """Those of a job's run that its format implied, or for which its overrides would now give another value."""
    folder = RunFolder.open(sweep.run_dir(job))
    migrated = flatten(folder.read_config())
    stored = flatten(yaml.safe_load((folder.path / "config.yaml").read_bytes()))
    with contextlib.chdir(sweep.working_dir):
        now = flatten(dataclasses.asdict(make_plan(sweep.overrides, sweep.sources).compose(job.params).config))
    # A key that its release did not have yet is read with its default.
    kinds = {group: {"kind": migrated.get(f"{group}.kind", "")} for group in ("env", "model", "algo", "optim")}
    then = {key: value for key, value in flatten(defaults(kinds)).items() if value != {}} | migrated
    return {
        key: value
        for key, value in then.items()
        if (key in migrated and stored.get(key, ...) != value)
        or (now.get(key, value) != value and key.startswith(LEARNING_KEYS) and not takes_any_text(key))
    }


def _parts(job: Job) -> tuple[object, ...]:
    """Those of its swept values that decide which keys it has."""
    return tuple(value for key, value in job.params.items() if key in ("env", "model", "algo", "optim", "experiment"))


def _refresh(sweep: Sweep, job: Job) -> None:
    """The record lags behind a run that outlived its sweep, or that was resumed alone."""
    run = read_run(sweep.run_dir(job))
    status = run.get("status")
    job.steps = run.get("steps") or 0
    job.mean_return = None
    if status in ("finished", "timed_out") and not job.changes:
        job.status = status
        job.cause = None
        take_result(job, run)
    elif status == "failed" or job.status == "failed":
        job.status = "failed"
    else:
        job.status = "interrupted" if run else "queued"
        job.cause = None


def _take_changes(sweep: Sweep, plan: Plan, changes: list[str]) -> list[Job]:
    """Give `changes` to the jobs that have work left, and return those."""
    unfinished = []
    too_late = set()
    extends = "total_steps" in map(key_of, changes)
    for job in sweep.jobs:
        if plan.is_search and job.status == "failed":
            continue  # a failed trial is a result
        done = job.succeeded if plan.is_search else job.status == "finished"
        if done and not changes:
            continue
        if changes:
            composed = plan.compose(job.params)
            sweep.secrets |= composed.secrets
            if done and not (extends and composed.config.total_steps > job.steps):
                too_late |= _missed_changes(sweep, job, composed.config, changes)
                continue
            if has_run(sweep.run_dir(job)):
                resume_changes(RunFolder.open(sweep.run_dir(job)), with_absolute_paths(composed.config), changes)
                job.changes = _replaced(job.changes, changes)
            job.overrides = _replaced(job.overrides, changes)
            job.total_steps = composed.config.total_steps
            job.validates_once = plan.is_search and composed.config.eval.episodes == 0
            job.threads = composed.config.trainer.threads or job.threads
            job.cores = max(job.cores, job.ranks * job.threads)
        job.status = "queued"
        job.cause = job.mean_return = None
        unfinished.append(job)
    if too_late:
        missed = sweep.secrets.scrub(", ".join(sorted(too_late)))
        if not unfinished and not plan.is_search:
            raise UsageError(f"Every job is finished, so it is too late to change {missed}. Raise total_steps too.")
        warn([f"For the jobs that are finished, it is too late to change {missed}."])
    return unfinished


def _missed_changes(sweep: Sweep, job: Job, config: Config, changes: list[str]) -> set[str]:
    """What `changes` would change in a finished job. Refuses what no run can change."""
    others = [line for line in changes if key_of(line) != "total_steps"]
    missed = resume_changes(RunFolder.open(sweep.run_dir(job)), with_absolute_paths(config), others)
    if others != changes and config.total_steps < job.total_steps:
        missed["total_steps"] = {"from": job.total_steps, "to": config.total_steps}
    return {f"{key} from {change['from']} to {change['to']}" for key, change in missed.items()}


def _wait_for_strays(sweep: Sweep) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    for job in sweep.jobs:
        while has_run(sweep.run_dir(job)) and RunFolder(sweep.run_dir(job)).is_busy():
            if time.monotonic() > deadline:
                raise UsageError(f"Job {job.number} is still running, in {sweep.run_dir(job)}. Let it end first.")
            time.sleep(0.2)


def _setting(point: Mapping[str, Any]) -> tuple[object, ...]:
    return tuple(item for item in point.items() if item[0] != "seed")


def _replaced(lines: Sequence[str], newer: Sequence[str]) -> list[str]:
    keys = set(map(key_of, newer))
    return [*(line for line in lines if key_of(line) not in keys), *newer]
