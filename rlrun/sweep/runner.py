"""A sweep from start to end: plan it, claim its folder, run its jobs and report."""

import contextlib
import functools
import re
import secrets
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from rich.console import Console

from rlrun.config.compose import Composed
from rlrun.config.memory import check_memory
from rlrun.config.pinned import PinnedFiles
from rlrun.config.snapshot import CODE, Snapshot
from rlrun.config.user_code import with_absolute_paths
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource
from rlrun.runs.folder import fresh_folder
from rlrun.sweep import report
from rlrun.sweep.cluster import Cluster, run_on_cluster
from rlrun.sweep.devices import Pool, make_pool
from rlrun.sweep.display import showing
from rlrun.sweep.jobs import check_names, claim_dirs, expand, grid_warnings, invalid_job, make_job
from rlrun.sweep.launch import Stop
from rlrun.sweep.local import run_here
from rlrun.sweep.outcome import has_run
from rlrun.sweep.plan import Plan, make_plan
from rlrun.sweep.record import RECORD, Job, NextJob, Sources, Sweep, locked
from rlrun.sweep.search import Search, Space
from rlrun.sweep.trust import sign_sweep

# Trials at a time on a cluster, whose size is unknown. More at once means that fewer learn from the others.
CLUSTER_TRIALS = 4
# How a sweep ended: what `--json` prints, and the exit code.
Ending = tuple[dict[str, Any], int]


class Runner:
    """Building one validates the plan and touches no file. `samples` are the configs to check it by."""

    def __init__(self, plan: Plan, samples: Sequence[Composed], space: Space | None) -> None:
        self.plan = plan
        self.samples = samples
        self.space = space
        self._signed: set[str] = set()
        self.cluster = None if plan.is_local else Cluster(plan.launcher(Path.cwd()))
        self.pool: Pool = make_pool([sample.config for sample in samples], plan.is_local)
        for sample in samples if plan.is_local else ():
            check_memory(sample.config)
        if space and self.cluster and space.settings["n_jobs"] is None:
            space.settings["n_jobs"] = CLUSTER_TRIALS

    def cores(self, composed: Composed, at_once: int) -> int:
        """A job's share of the cores, if `at_once` jobs are to run."""
        return (self.cluster.cores or 1) if self.cluster else self.pool.share(at_once, composed.config.trainer.devices)

    def job(self, number: int, point: Mapping[str, Any], composed: Composed, at_once: int) -> Job:
        """The job for a point."""
        return make_job(self.plan, number, point, composed, self.cores(composed, at_once))

    def add(self, sweep: Sweep, job: Job) -> None:
        """Record a job in a running sweep, and sign the record again if the job may name more code."""
        texts = {line for line in job.overrides if not re.fullmatch(r"[\w.]+=[-+\d.e]+", line)}
        is_new = sweep.configs.has_grown or not texts <= self._signed
        sweep.add(job)
        if is_new:
            self._signed |= texts
            sign_sweep(sweep.folder)

    @contextlib.contextmanager
    def running(self, sweep: Sweep, next_job: NextJob, what: str) -> Iterator[Stop]:
        """Run the jobs, which `what` counts. The block comes after them, and no Ctrl-C cuts it short."""
        for found in (self.plan.secrets, *(sample.secrets for sample in self.samples)):
            sweep.secrets |= found
        sweep.save_configs()
        sweep.save()
        sign_sweep(sweep.folder)
        console = Console(highlight=False)
        where = f"through {self.cluster.name}" if self.cluster else f"on {self.pool}"
        console.out(f"Running {what} {where}, in {report.shown(sweep.folder)}")
        # Slurm's jobs go on without a terminal, and the sweep with them, since a search has more to submit.
        with Stop(outlive_terminal=bool(self.cluster and self.cluster.is_slurm)) as stop:
            with showing(sweep, stop, console) as show:
                if self.cluster:
                    cluster = Cluster(self.plan.launcher(sweep.folder))
                    run_on_cluster(sweep, next_job, cluster, self.pool, stop, show)
                else:
                    run_here(sweep, next_job, self.pool, stop, show, [sample.config for sample in self.samples])
            sweep.save()
            yield stop

    def run(self, sweep: Sweep, unfinished: list[Job]) -> Ending:
        """Run the unfinished jobs and a search's new ones, then print the summary."""
        count = len(unfinished)
        search = None
        if self.space:
            count += max(0, self.space.settings["n_trials"] - len(sweep.jobs))
            new_job = functools.partial(self._trial, sweep, {PurePath(job.dir): job for job in sweep.jobs})
            search = Search(self.space, sweep, unfinished, new_job, sweep.jobs)
        what = f"{count} {'trial' if search else 'job'}{'s' * (count != 1)}"
        next_job = search.take if search else functools.partial(next, iter(unfinished), None)
        with self.running(sweep, next_job, what) as stop:
            best = search.best() if search else None
            if best:
                report.save_best(sweep, best)
            complete = all(job.is_over if search else job.status == "finished" for job in sweep.jobs)
            print("\n".join(report.summary(sweep, best, stop.requested or not complete)))
        failed = not all(job.succeeded for job in sweep.jobs)
        return report.as_json(sweep, best), 128 + stop.received if stop.requested else int(failed)

    def _trial(self, sweep: Sweep, owners: dict[PurePath, Job], point: Mapping[str, Any]) -> Job:
        """Add the job for a proposed point."""
        assert self.space is not None
        number = len(sweep.jobs)
        settings = self.space.settings
        try:
            composed = self.plan.compose(point)
            sweep.secrets |= composed.secrets
            job = self.job(number, point, composed, min(settings["n_trials"], settings["n_jobs"] or sys.maxsize))
            claim_dirs([job], owners)
        except UsageError as error:
            job = invalid_job(self.plan, number, point, error)
        self.add(sweep, job)
        return job


def start(overrides: Sequence[str], sources: Sources, code: CodeSource, configs: PinnedFiles) -> Ending:
    """Validate a new sweep, and run it. `configs` are the pinned files that are in use."""
    plan = make_plan(overrides, sources)
    if plan.is_search:
        runner = search_runner(plan)
        jobs = []
        if "seed" in plan.swept:
            warn(["The search treats seed as a setting to tune, so its best trial may only be the luckiest."])
    else:
        points = expand(plan)
        runner = Runner(plan, [composed for _, composed in points], None)
        jobs = [runner.job(number, *point, len(points)) for number, point in enumerate(points)]
        claim_dirs(jobs, {})
        warn(grid_warnings(plan, points))
    snapshot = sweep_snapshot(code, runner.samples, "run")
    with snapshot.in_use():
        check_names(sample.config for sample in runner.samples)
    warn(dict.fromkeys(notice for sample in runner.samples for notice in sample.notices))
    if any(line.lstrip("+").startswith("hydra.run.dir") for line in plan.steering):
        warn(["hydra.run.dir does not apply to a sweep. Its folder is hydra.sweep.dir."])
    folder = make_folder(plan.folder(runner.samples[0].config))
    with locked(folder):
        refuse_used(folder, jobs)
        group = f"{folder.name}-{secrets.token_hex(3)}"
        snapshot.save(folder)
        return runner.run(Sweep(folder, Path.cwd(), sources, list(overrides), group, jobs, configs), list(jobs))


def search_runner(plan: Plan) -> Runner:
    """A runner that has validated the corners of the search space."""
    space = Space(plan)
    samples = [plan.compose(point) for point in space.corners()]
    space.follow([sample.config.eval for sample in samples])
    return Runner(plan, samples, space)


def sweep_snapshot(code: CodeSource, samples: Sequence[Composed], kept_by: str) -> Snapshot:
    """The code for all jobs. It warns of what differs from the copy that a "run" or a "sweep" has kept."""
    snapshot = code.snapshot_for_all(with_absolute_paths(sample.config) for sample in samples)
    warn(notice.removeprefix("Warning: ") for notice in code.notices(snapshot, kept_by))
    return snapshot


def warn(messages: Iterable[str]) -> None:
    """Print warnings."""
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)


def make_folder(asked: Path | None, option: str = "hydra.sweep.dir") -> Path:
    """The folder that `option` has asked for, or a new one."""
    try:
        if asked:
            asked.mkdir(parents=True, exist_ok=True)
        return (asked or fresh_folder("sweep")).absolute()
    except OSError as error:
        raise UsageError(f"Cannot create {error.filename}: {error.strerror}. Set {option}.") from error


def refuse_used(folder: Path, jobs: list[Job], option: str = "hydra.sweep.dir", written: Sequence[str] = ()) -> None:
    """Refuse a folder with a sweep or a run in it, or with one of the names that will be `written` there."""
    other = f"Choose another {option}"
    if (folder / RECORD).exists():
        raise UsageError(f"{folder} holds a sweep. {other}, or continue it: rlrun resume {report.shown(folder)}")
    for name in (CODE, *written):
        if (folder / name).exists():
            raise UsageError(f"A sweep would overwrite {folder / name}. {other}.")
    for place in (folder, *(folder / job.dir for job in jobs), *folder.iterdir()):
        if has_run(place):
            raise UsageError(f"{place} holds a run. {other}.")
