"""What `tune` and `study` share: methods on envs, each tuned and then run on new seeds, all in one sweep."""

import contextlib
import dataclasses
import functools
import secrets
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.secrets import refuse_unstored
from rlrun.config.trees import flatten
from rlrun.config.user_code import with_absolute_paths
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource
from rlrun.sweep import report
from rlrun.sweep.cluster import withdraw_tickets
from rlrun.sweep.jobs import check_names
from rlrun.sweep.ledger import REPLACED, Ledger
from rlrun.sweep.plan import Plan
from rlrun.sweep.record import RECORD, Job, Sweep, locked
from rlrun.sweep.resume import catch_up
from rlrun.sweep.runner import Runner, make_folder, refuse_used, warn
from rlrun.sweep.tuner import Tuner, Winner


@dataclass
class StudyCase:
    """One method on one env. `labels` name it in wandb and on the screen."""

    plan: Plan
    samples: Sequence[Composed]
    seeds: Sequence[int]
    folder: str  # of the runs on `seeds`
    labels: Mapping[str, str] = field(default_factory=dict)
    phase: str = "final"
    tuner: Tuner | None = None
    trials_folder: str = ""
    control_folder: str = ""  # if given, the untuned settings run on `seeds` too
    winner: Winner | None = None
    jobs: dict[str, Job] = field(default_factory=dict)  # by folder, the current ones of the runs on `seeds`
    _waiting: deque[tuple[str, dict[str, Any], str]] | None = None  # each with its folder, point and fingerprint

    def start(self, ledger: Ledger) -> dict[str, str]:
        """Take up what the folder has, and return by folder why each other job has to run."""
        if self.tuner:
            self.tuner.start(ledger, self.trials_folder, self.labels)
            if lacking := self.tuner.lacking():
                folders = filter(None, [self.folder, self.control_folder])
                return lacking | {f"{folder}/{seed}": "after tuning" for folder in folders for seed in self.seeds}
        return {place: ledger.state(place, wanted) for place, _, wanted in self._plan_runs(ledger)}

    def take(self, ledger: Ledger) -> Job | None:
        """Its next job, if one may start now."""
        if self._waiting is None and self.tuner:
            if (trial := self.tuner.take()) or not self.tuner.is_over:
                return trial
            self._plan_runs(ledger)
        if not self._waiting:
            return None
        place, point, wanted = self._waiting.popleft()
        phase = self.phase if place.startswith(f"{self.folder}/") else "default"
        job = ledger.job(self.plan, point, {**self.labels, "phase": phase})
        job.validates_once = False
        self.jobs[place] = ledger.enter(self.plan, job, place, wanted)
        return job

    @property
    def is_complete(self) -> bool:
        """Whether it has all of its results."""
        has_started = self._waiting is not None and not self._waiting and bool(self.jobs)
        return has_started and all(job.succeeded for job in self.jobs.values())

    def _plan_runs(self, ledger: Ledger) -> deque[tuple[str, dict[str, Any], str]]:
        self._waiting = deque()
        self.winner = self.tuner.winner() if self.tuner else None
        if self.tuner and not self.winner:
            return self._waiting
        arms = {self.folder: self.winner.point if self.winner else {}}
        if self.control_folder:
            arms = (arms if arms[self.folder] else {}) | {self.control_folder: {}}
        for seed in self.seeds:
            for folder, settings in arms.items():
                place = f"{folder}/{seed}"
                point = {**settings, "seed": seed}
                wanted = ledger.fingerprint([self.plan.compose(point)])
                if (job := ledger.find(place, wanted)) and job.status == "finished":
                    self.jobs[place] = job
                else:
                    self._waiting.append((place, point, wanted))
        return self._waiting


def _take_in_turn(cases: deque[StudyCase], ledger: Ledger) -> Job | None:
    """The cases take turns, so that few trials of one search run at once, and each learns from more of the others."""
    for _ in range(len(cases)):
        cases.rotate(-1)
        if job := cases[-1].take(ledger):
            return job
    return None


@dataclass(frozen=True)
class Outcome:
    """`planned` has, by folder, why each job had to run. `signal` is the one that stopped the sweep, or 0."""

    planned: dict[str, str]
    ran: int = 0
    signal: int = 0
    exit_code: int = 0


@contextlib.contextmanager
def carry_out(
    sweep: Sweep, cases: Sequence[StudyCase], code: CodeSource, out: Path | None, dry_run: bool = False
) -> Iterator[Outcome]:
    """Run what the folder `out`, or a new one, lacks for `cases`. It becomes that of `sweep`, locked in the block."""
    samples = [sample for case in cases for sample in case.samples]
    runner = Runner(cases[0].plan, samples, None)
    for sample in samples:
        refuse_unstored(flatten(dataclasses.asdict(sample.config)), optional=())
        sweep.secrets |= sample.secrets
    snapshot = code.snapshot_for_all(with_absolute_paths(sample.config) for sample in samples)
    with snapshot.in_use():
        check_names(sample.config for sample in samples)
    warn(dict.fromkeys(notice for case in cases for notice in case.samples[0].notices))
    with contextlib.ExitStack() as stack:
        if not dry_run:
            sweep.folder = make_folder(out and out.expanduser(), "--out")
            stack.enter_context(locked(sweep.folder))
        _take_over(sweep, dry_run)
        at_once = sum(case.tuner.space.settings["n_jobs"] if case.tuner else len(case.seeds) for case in cases)
        ledger = Ledger(sweep, runner, code, at_once)
        planned = {place: why for case in cases for place, why in case.start(ledger).items()}
        if dry_run:
            yield Outcome(planned)
            return
        withdraw_tickets(sweep)
        snapshot.save(sweep.folder)
        reasons = ", ".join(f"{count:,} {why}" for why, count in Counter(planned.values()).items())
        what = f"{'up to ' * ('after tuning' in reasons)}{len(planned):,} job{'s' * (len(planned) != 1)}"
        next_job = functools.partial(_take_in_turn, deque(cases), ledger)
        with runner.running(sweep, next_job, f"{what} ({reasons})" if planned else what) as stop:
            is_complete = all(case.is_complete for case in cases)
            jobs = [job for case in cases for job in [*(case.tuner.trials if case.tuner else ()), *case.jobs.values()]]
            print("\n".join(report.summary(dataclasses.replace(sweep, jobs=jobs), None, not is_complete)))
        if ledger.replaced:
            print(f"Stale runs: {ledger.replaced:,}, now kept in {report.shown(sweep.folder / REPLACED)}")
        ran = sum(job.status != "queued" for job in ledger.entered)
        yield Outcome(planned, ran, stop.received, 128 + stop.received if stop.requested else int(not is_complete))


def _take_over(sweep: Sweep, dry_run: bool) -> None:
    """Take the jobs and the wandb group of the folder's record. What a job runs never comes from that record."""
    name = sweep.command["name"]
    sweep.group = f"{sweep.folder.name}-{secrets.token_hex(3)}"
    if not (sweep.folder / RECORD).exists():
        if sweep.folder.is_dir():
            refuse_used(sweep.folder, [], "--out", ["runs", "tuning", "confirm", "report", "best.yaml"])
        return
    earlier = Sweep.load(sweep.folder)
    if earlier.command.get("name") != name:
        raise UsageError(f"{sweep.folder} holds a sweep that `rlrun {name}` did not make. Choose another --out.")
    sweep.group = earlier.group
    sweep.jobs = earlier.jobs
    catch_up(sweep, wait=not dry_run)
