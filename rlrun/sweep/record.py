"""A sweep's folder, and its record in sweep.json."""

import contextlib
import dataclasses
import errno
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config.secrets import Secrets
from rlrun.config.snapshot import CODE
from rlrun.errors import UsageError
from rlrun.runs.files import despite_stale_handles, write_atomically
from rlrun.runs.lock import locking

FORMAT = 1
RECORD = "sweep.json"
# What the sweep itself keeps in its folder.
RESERVED = (RECORD, "logs", "wandb", CODE)


@dataclass(frozen=True)
class Sources:
    """Where configs come from, besides the overrides."""

    config_dirs: Sequence[Path] = ()
    primary: Path | None = None

    def flags(self) -> list[str]:
        flags = [f"--config-dir={folder}" for folder in self.config_dirs]
        return [*flags, f"--config={self.primary}"] if self.primary else flags


@dataclass
class Job:
    """`status` is queued, running, or what became of the run: finished, timed_out, interrupted or failed."""

    number: int
    dir: str
    overrides: list[str]
    label: str  # what sets it apart from the other jobs
    name: str  # in wandb
    total_steps: int
    ranks: int = 1
    threads: int = 1  # of each rank
    cores: int = 1
    group: str | None = None  # the user's logger.group
    wandb_dir: str | None = None  # the user's logger.dir
    params: dict[str, Any] = field(default_factory=dict)  # its value of each swept key
    changes: list[str] = field(default_factory=list)  # overrides that its run has yet to take on
    status: str = "queued"
    device: str = ""
    steps: int = 0
    mean_return: float | None = None
    eval_metric: dict[str, Any] | None = None  # its name and value, unless it is the return
    cause: str | None = None

    @property
    def score(self) -> float | None:
        """What a search ranks it by, once it has a result."""
        return self.eval_metric["value"] if self.eval_metric and self.mean_return is not None else self.mean_return

    @property
    def score_name(self) -> str:
        return str(self.eval_metric["name"]).removeprefix("eval/") if self.eval_metric else "return"

    @property
    def succeeded(self) -> bool:
        return self.status in ("finished", "timed_out")

    @property
    def is_over(self) -> bool:
        return self.succeeded or self.status == "failed"


@dataclass
class Sweep:
    folder: Path
    cwd: Path
    sources: Sources
    overrides: list[str]
    group: str
    jobs: list[Job] = field(default_factory=list)
    secrets: Secrets = field(default_factory=Secrets)

    @property
    def working_dir(self) -> Path:
        return self.cwd if self.cwd.is_dir() else Path.cwd()

    def run_dir(self, job: Job) -> Path:
        return self.folder / job.dir

    def log(self, job: Job) -> Path:
        return self.folder / "logs" / f"{job.number}.log"

    def wandb_dir(self, job: Job) -> Path:
        return self.cwd / Path(job.wandb_dir).expanduser() if job.wandb_dir else self.folder

    def mark(self, job: Job, status: str, cause: str | None = None) -> None:
        job.status, job.cause = status, cause and self.secrets.scrub(cause)
        self.save()

    def mark_running(self, job: Job, device: str) -> None:
        job.device, job.mean_return = device, None
        self.mark(job, "running")

    def save(self) -> None:
        primary = self.sources.primary
        record = {
            "format": FORMAT,
            "overrides": self.overrides,
            "cwd": str(self.cwd),
            "config_dirs": [str(folder) for folder in self.sources.config_dirs],
            "config": primary and str(primary),
            "group": self.group,
            "jobs": [vars(job) for job in self.jobs],
        }
        try:
            write_atomically(self.folder / RECORD, json.dumps(self.secrets.hide(record), indent=1).encode())
        except OSError as error:
            # The next save writes the whole record, and `resume` takes each job's state from its run.
            if error.errno != errno.ESTALE:
                raise

    @classmethod
    def load(cls, folder: Path) -> "Sweep":
        path = folder / RECORD
        try:
            record = json.loads(despite_stale_handles(path.read_bytes))
            if record["format"] > FORMAT:
                raise UsageError(f"{path} comes from a newer rlrun. Upgrade rlrun to resume it.")
            primary = record["config"] and Path(record["config"])
            sources = Sources([Path(name) for name in record["config_dirs"]], primary)
            known = {entry.name for entry in dataclasses.fields(Job)}
            jobs = [Job(**{key: job[key] for key in job.keys() & known}) for job in record["jobs"]]
            return cls(folder, Path(record["cwd"]), sources, list(record["overrides"]), record["group"], jobs)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{path} is damaged ({type(error).__name__}: {error}). Each of its runs can still be "
                "resumed by its own folder."
            ) from error


def locked(folder: Path) -> contextlib.AbstractContextManager[None]:
    return locking(folder / ".sweep.lock", f"A sweep is running in {folder}. Wait for it, or stop it with Ctrl-C.")
