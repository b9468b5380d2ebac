"""The folder of a tuning or a study: one sweep, whose jobs are kept for as long as their settings and code hold."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.overrides import literal
from rlrun.config.schema import Config
from rlrun.config.snapshot import Snapshot, fingerprint, stored_files
from rlrun.config.trees import escaped, flatten
from rlrun.config.user_code import references, with_absolute_paths
from rlrun.runs.code import CodeSource
from rlrun.runs.provenance import file_records
from rlrun.runs.trust import is_code
from rlrun.sweep.jobs import make_job
from rlrun.sweep.outcome import has_run
from rlrun.sweep.plan import Plan, label
from rlrun.sweep.record import Job, Sweep
from rlrun.sweep.resume import secrets_for
from rlrun.sweep.runner import Runner

# With its dot, `compare` and `ls` pass it by.
REPLACED = ".replaced"
# The keys that change no result.
INCIDENTAL = ("logger.", "sweep.", "trainer.threads", "trainer.verbose", "trainer.checkpoint_seconds")


class Ledger:
    """Knows a job by its folder, and by a fingerprint of all that decides its result. Only `enter` writes."""

    def __init__(self, sweep: Sweep, runner: Runner, code: CodeSource, at_once: int) -> None:
        """`at_once` is how many jobs could run at a time, which decides their share of the cores."""
        self.sweep = sweep
        self.entered: list[Job] = []
        self.replaced = 0
        self._runner = runner
        self._code = code
        self._at_once = at_once
        self._jobs = {job.dir: job for job in sweep.jobs}
        self._numbers = itertools.count(max((job.number for job in sweep.jobs), default=-1) + 1)
        self._files: dict[object, list[Any]] = {}
        self._attic = sweep.folder / REPLACED / str(len(list(sweep.folder.glob(f"{REPLACED}/*"))) + 1)

    def fingerprint(self, samples: Sequence[Composed], *more: str) -> str:
        """A hash of the samples' settings, code and data files. A secret that changes leaves it as it is."""
        digest = hashlib.sha256(repr(more).encode())
        for sample in samples:
            settings = flatten(dataclasses.asdict(sample.config))
            kept = {key: value for key, value in sorted(settings.items()) if not key.startswith(INCIDENTAL)}
            digest.update(sample.secrets.scrub(repr(kept)).encode())
            digest.update(json.dumps(self._files_of(with_absolute_paths(sample.config))).encode())
        return digest.hexdigest()[:16]

    def find(self, place: str, wanted: str) -> Job | None:
        """The job in a folder, unless it is stale. `wanted` is the fingerprint that it must have."""
        job = self._jobs.get(place)
        if job is None or job.fingerprint != wanted:
            return None
        # Modules that were imported by a computed name are known only from the run's own copy.
        reader = Snapshot(self._code.kept, self._code.frozen)
        for file in stored_files(self.sweep.run_dir(job)):
            now = reader.read(file.imported_as, file.location) if file.dynamic else file
            if now and fingerprint(now.source) != fingerprint(file.source):
                return None
        return job

    def state(self, place: str, wanted: str) -> str:
        """The status of the job in a folder, or else `stale` or `missing`."""
        if job := self.find(place, wanted):
            return "missing" if job.status == "queued" else job.status
        return "stale" if has_run(self.sweep.folder / place) else "missing"

    def job(self, plan: Plan, point: Mapping[str, Any], labels: Mapping[str, str], more: Sequence[str] = ()) -> Job:
        """A job that has yet to be entered. `more` are further overrides."""
        composed = plan.compose(point)
        self.sweep.secrets |= composed.secrets
        job = make_job(plan, 0, point, composed, self._runner.cores(composed, self._at_once))
        job.overrides += [*more, *(f"logger.labels.{key}={literal(escaped(text))}" for key, text in labels.items())]
        job.label = ", ".join([*labels.values(), label(point)])
        name = ", ".join(filter(None, [composed.config.logger.name, *labels.values(), f"seed {point['seed']}"]))
        job.name = composed.secrets.scrub(name)
        return job

    def enter(self, plan: Plan, job: Job, place: str, wanted: str) -> Job:
        """Record a job in a folder. It continues the run there if that is current, and else sets it aside."""
        job.dir = place
        job.fingerprint = wanted
        earlier = self._jobs.get(place)
        if earlier and self.find(place, wanted):
            job.number = earlier.number
            job.steps = earlier.steps
            job.changes = secrets_for(self.sweep, plan, job)
        else:
            job.number = next(self._numbers)
            self._set_aside(place, earlier)
        self._jobs[place] = job
        self.entered.append(job)
        if earlier:
            self.sweep.jobs.remove(earlier)
        self._runner.add(self.sweep, job)
        if earlier:
            self.sweep.save()  # the journal cannot take a job away
        return job

    def _set_aside(self, place: str, job: Job | None) -> None:
        folder = self.sweep.folder / place
        if folder.exists():
            kept = self._attic / place
            kept.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(kept)
            self.replaced += 1
            if job and self.sweep.log(job).exists():
                self.sweep.log(job).rename(kept / "job.log")

    def _files_of(self, config: Config) -> list[Any]:
        """Code counts by its syntax, and data by its bytes."""
        named = tuple(references(config))
        if named not in self._files:
            snapshot = self._code.snapshot(config)
            data = [entry["sha256"] for entry in file_records(config, Path.cwd(), snapshot) if not is_code(entry)]
            self._files[named] = [sorted(snapshot.fingerprints().values()), data]
        return self._files[named]
