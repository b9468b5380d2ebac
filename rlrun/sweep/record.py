"""A sweep's folder, and its record in sweep.json."""

import contextlib
import dataclasses
import errno
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config.pinned import PinnedFiles
from rlrun.config.secrets import Secrets
from rlrun.config.snapshot import CODE
from rlrun.errors import UsageError
from rlrun.runs.files import check_ours, despite_stale_handles, locking, write_atomically

FORMAT = 2  # format 1 had neither the journal nor the copy of the config files
RECORD = "sweep.json"
# A line for each change to a job since sweep.json was last written.
JOURNAL = ".journal.jsonl"
CONFIGS = ".configs.json"
# sweep.json is written after as many changes as this share of the jobs, so a change costs the same in any sweep.
JOURNAL_SHARE = 0.02
# What the sweep itself keeps in its folder.
RESERVED = (RECORD, JOURNAL, CONFIGS, "logs", "wandb", CODE)


@dataclass(frozen=True)
class Sources:
    """Where configs come from, besides the overrides."""

    config_dirs: Sequence[Path] = ()
    primary: Path | None = None

    def flags(self) -> list[str]:
        """The same, as a job's command line says it."""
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
    validates_once: bool = False  # a trial with eval.episodes=0, which a search must still rank
    fingerprint: str = ""  # in a tuning or a study, of its settings and code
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
        """What `score` measures."""
        return str(self.eval_metric["name"]).removeprefix("eval/") if self.eval_metric else "return"

    @property
    def succeeded(self) -> bool:
        """Whether its run has a result."""
        return self.status in ("finished", "timed_out")

    @property
    def is_over(self) -> bool:
        """Whether it has succeeded or failed."""
        return self.succeeded or self.status == "failed"


# Gives the next job of a grid or a search, or None when there is none until a running one ends.
NextJob = Callable[[], Job | None]


@dataclass
class Sweep:
    """A sweep's jobs and what they share. `cwd` is where it was started, and `group` its name in wandb."""

    folder: Path
    cwd: Path
    sources: Sources
    overrides: list[str]
    group: str
    jobs: list[Job] = field(default_factory=list)
    configs: PinnedFiles = field(default_factory=PinnedFiles)
    secrets: Secrets = field(default_factory=Secrets)
    command: dict[str, Any] = field(default_factory=dict)  # if `tune` or `study` made it: `name`, and its arguments
    on_change: Callable[[Job], None] | None = None  # for the display
    _journal_lines: int = 0

    @property
    def working_dir(self) -> Path:
        """Where its jobs start."""
        return self.cwd if self.cwd.is_dir() else Path.cwd()

    def run_dir(self, job: Job) -> Path:
        """A job's run folder."""
        return self.folder / job.dir

    def log(self, job: Job) -> Path:
        """The file of what a job printed."""
        return self.folder / "logs" / f"{job.number}.log"

    def wandb_dir(self, job: Job) -> Path:
        """The folder in which a job's wandb/ lies."""
        return self.cwd / Path(job.wandb_dir).expanduser() if job.wandb_dir else self.folder

    def add(self, job: Job) -> None:
        """Record a new job, with the config files that only it has read."""
        self.jobs.append(job)
        self.save_configs()
        self.mark(job, job.status, job.cause)

    def mark(self, job: Job, status: str, cause: str | None = None) -> None:
        """Record a job's new status, with any other change to it."""
        job.status = status
        job.cause = cause and self.secrets.scrub(cause)
        if status not in ("queued", "running"):
            self.secrets.scrub_file(self.log(job))  # its worker processes and native code print there unfiltered
        if self.on_change:
            self.on_change(job)
        self._journal_lines += 1
        if self._journal_lines > JOURNAL_SHARE * len(self.jobs):
            self.save()
            return
        check_ours(self.folder)
        (row,) = self.secrets.hide({"jobs": [vars(job)]})["jobs"]
        with _surviving_stale_handles(), (self.folder / JOURNAL).open("a") as journal:
            journal.write(f"{json.dumps(row)}\n")

    def mark_running(self, job: Job, device: str) -> None:
        """Record that a job has started."""
        job.device = device
        job.mean_return = None
        self.mark(job, "running")

    def save_configs(self) -> None:
        """Store the config files, if any has been read since they were last stored."""
        if self.configs.has_grown:
            write_atomically(self.folder / CONFIGS, self.configs.stored(self.secrets))

    def save(self) -> None:
        """Write sweep.json, which then holds all that the journal did."""
        primary = self.sources.primary
        record = {
            "format": FORMAT,
            "overrides": self.overrides,
            "cwd": str(self.cwd),
            "config_dirs": [str(folder) for folder in self.sources.config_dirs],
            "config": primary and str(primary),
            "group": self.group,
            "command": self.command,
            "jobs": [vars(job) for job in self.jobs],
        }
        with _surviving_stale_handles():
            write_atomically(self.folder / RECORD, json.dumps(self.secrets.hide(record), indent=1).encode())
            (self.folder / JOURNAL).unlink(missing_ok=True)
            self._journal_lines = 0

    @classmethod
    def load(cls, folder: Path) -> "Sweep":
        """Read a sweep of any format. Its secrets are not stored."""
        path = folder / RECORD
        try:
            record = json.loads(_read(path))
            if record["format"] > FORMAT:
                raise UsageError(f"{path} comes from a newer rlrun. Upgrade rlrun to resume it.")
            primary = record["config"] and Path(record["config"])
            sources = Sources([Path(name) for name in record["config_dirs"]], primary)
            known = {entry.name for entry in dataclasses.fields(Job)}
            rows = {row["number"]: row for row in [*record["jobs"], *_journal(folder)]}
            jobs = [Job(**{key: row[key] for key in row.keys() & known}) for row in rows.values()]
            configs = PinnedFiles.load(folder / CONFIGS, _read) if (folder / CONFIGS).exists() else PinnedFiles()
            sweep = cls(folder, Path(record["cwd"]), sources, list(record["overrides"]), record["group"], jobs, configs)
            sweep.command = dict(record.get("command", {}))
            return sweep
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{path} is damaged ({type(error).__name__}: {error}). Each of its runs can still be "
                "resumed by its own folder."
            ) from error


def _read(file: Path) -> bytes:
    return despite_stale_handles(file.read_bytes)


def _journal(folder: Path) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(FileNotFoundError):
        for line in _read(folder / JOURNAL).splitlines():
            with contextlib.suppress(ValueError):  # a kill may have cut it short
                yield json.loads(line)


@contextlib.contextmanager
def _surviving_stale_handles() -> Iterator[None]:
    """The next save writes the whole record, and `resume` takes each job's state from its run."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise


def locked(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Keep any other sweep out of a folder."""
    return locking(folder / ".sweep.lock", f"A sweep is running in {folder}. Wait for it, or stop it with Ctrl-C.")
