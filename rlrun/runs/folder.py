"""A run's folder: claiming it, locking it, and its run.json and config.yaml. Imports no torch."""

import contextlib
import dataclasses
import enum
import itertools
import json
import re
import shlex
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rlrun.config.schema import Config
from rlrun.config.secrets import FROM_ENVIRONMENT, Secrets
from rlrun.config.signatures import SIGNATURES
from rlrun.config.snapshot import CODE, ORIGINS
from rlrun.config.trees import KeyPath, escaped, map_leaves
from rlrun.errors import UsageError
from rlrun.runs.files import (
    FolderLost,
    check_ours,
    despite_stale_handles,
    is_locked,
    locking,
    lost_folder,
    short_path,
    strict_json,
    write_atomically,
)
from rlrun.runs.metrics import read_metrics
from rlrun.runs.migrations import FORMAT, migrate_config

OUTPUTS = Path("outputs")
# config.yaml as the run last used it, against which a resume finds the edits made to that file.
USED_CONFIG = ".config.used"
_OURS = ("run.json", "config.yaml", "metrics.jsonl", "train.log", "curve.png", "checkpoints", "fault", CODE, ORIGINS)
# The entries of run.json that commands rely on, with their types. The last two are null at times.
_ENTRIES = {"status": str, "steps": int, "warnings": list, "resumes": list, "eval": dict | None, "fault": dict | None}


class _ConfigDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Writes what `OmegaConf.to_yaml` does, which takes a seventh of a tiny run."""


# Unlike PyYAML, Hydra reads 1e3 as a number, so such a text needs quotes.
_ConfigDumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), None)
_ConfigDumper.add_multi_representer(enum.Enum, lambda dumper, member: dumper.represent_data(member.value))


class RunFolder:
    """The files of one run. Only the process that holds `locked` writes them."""

    def __init__(self, path: Path, record: dict[str, Any] | None = None) -> None:
        self.path = path.absolute()  # the working directory may change under a long run
        self.record = record or {}  # the content of run.json
        self.secrets = Secrets()
        self._has_record = False  # on disk, by this object's doing
        self.metrics_file = self.path / "metrics.jsonl"
        self.log_file = self.path / "train.log"
        self.checkpoints = self.path / "checkpoints"
        self.bundle_file = self.path / "fault" / "bundle.pt"

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        """An existing run, whose run.json this release can read."""
        path = Path(path).expanduser()
        if not despite_stale_handles((path / "run.json").is_file):
            inside = sorted(path.glob("*/run.json")) if path.is_dir() else []
            hint = f" It holds runs, such as {inside[-1].parent}." if inside else ""
            reason = "it has no run.json" if path.exists() else "it does not exist"
            raise UsageError(f"{path} is not a run folder: {reason}.{hint}")
        try:
            record = json.loads(despite_stale_handles((path / "run.json").read_bytes))
            newer = record["format"] > FORMAT
        except KeyError as error:
            raise UsageError(f"{path / 'run.json'} is damaged: it has no {error}.") from error
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"{path / 'run.json'} is damaged: {error}.") from error
        if newer:
            raise UsageError(
                f"{path} has format {record['format']}, written by a newer rlrun; "
                f"this one reads up to format {FORMAT}. Upgrade rlrun."
            )
        record = {"warnings": [], "resumes": [], "eval": None, "fault": None} | record
        for name, kind in _ENTRIES.items():
            if not isinstance(record.get(name), kind):
                raise UsageError(
                    f"{path / 'run.json'} is damaged: it has no valid {name!r}. Restore the file, or repeat the run "
                    f"with `python -m rlrun --config {shlex.quote(str(path / 'config.yaml'))}`."
                )
        return cls(path, record)

    @classmethod
    @contextlib.contextmanager
    def claim(cls, requested: Path | None, label: str) -> Iterator["RunFolder"]:
        """A locked folder that holds no run: `requested`, or a fresh one under outputs/."""
        existed = requested is not None and requested.exists()
        try:
            if requested:
                requested.mkdir(parents=True, exist_ok=True)
            folder = cls(requested or fresh_folder(label))
        except OSError as error:
            raise UsageError(f"Cannot create {error.filename}: {error.strerror}. Set hydra.run.dir.") from error
        folder._refuse_to_overwrite()
        with folder.locked():
            folder._refuse_to_overwrite()
            try:
                yield folder
            except UsageError:
                # A config that proves unusable before any step leaves nothing behind to block the next try.
                if not folder.record.get("steps") and not lost_folder(folder.path):
                    folder._discard(keep_folder=existed)
                raise

    def _refuse_to_overwrite(self) -> None:
        if (self.path / "run.json").exists() or (self.path / "sweep.json").exists():
            raise UsageError(
                f"{self} already holds a run. Continue it with `rlrun resume {shlex.quote(str(self))}`, "
                "or choose another hydra.run.dir."
            )
        for name in _OURS:
            if (self.path / name).exists():
                raise UsageError(f"A run would overwrite {self.path / name}. Choose another hydra.run.dir.")

    def _discard(self, keep_folder: bool) -> None:
        if not keep_folder:
            shutil.rmtree(self.path, ignore_errors=True)
        for path in (self.path / name for name in (*_OURS, USED_CONFIG, SIGNATURES, ".lock")):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keep other processes from writing this run."""
        return locking(self.path / ".lock", f"{self} is in use: another process is running it.")

    def is_busy(self) -> bool:
        """Whether a live process is writing this run."""
        return is_locked(self.path / ".lock")

    def check(self) -> None:
        """Raises FolderLost once the folder is gone or emptied. `rm RUN/*` leaves the lock in place."""
        check_ours(self.path)
        if self._has_record and not despite_stale_handles((self.path / "run.json").exists):
            raise FolderLost(self.path)

    def update(self, **fields: Any) -> None:
        """Change run.json. A field set to None is stored as null."""
        self.check()
        self._has_record = True
        self.record |= fields
        text = strict_json(self.secrets.hide(self.record), indent=2)
        write_atomically(self.path / "run.json", f"{text}\n".encode())

    def public_config(self, config: Config) -> dict[str, Any]:
        """The config without its secrets, as it is stored and logged."""
        hidden: dict[str, Any] = self.secrets.hide(dataclasses.asdict(config))
        return hidden

    def write_config(self, config: Config) -> None:
        """Write config.yaml, and the copy against which a resume finds edits."""

        def stored(_: KeyPath, value: Any) -> Any:
            """The config is resolved, so any `${` in it is text, unless it refers to the environment."""
            return escaped(value) if isinstance(value, str) and not FROM_ENVIRONMENT.search(value) else value

        tree = map_leaves(self.public_config(config), stored)
        text = yaml.dump(tree, Dumper=_ConfigDumper, allow_unicode=True, sort_keys=False)
        for name in (USED_CONFIG, "config.yaml"):
            write_atomically(self.path / name, text.encode())

    def config_files(self) -> list[Path]:
        """The files that `write_config` has written."""
        return [path for path in (self.path / "config.yaml", self.path / USED_CONFIG) if path.exists()]

    def read_config(self, as_used: bool = False) -> dict[str, Any]:
        """The stored config in the present format. `as_used` gives it without later edits of config.yaml."""
        file = self.path / (USED_CONFIG if as_used and (self.path / USED_CONFIG).exists() else "config.yaml")
        try:
            stored = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(f"Cannot read {file}: {' '.join(str(error).split())}") from error
        if not isinstance(stored, dict):
            raise UsageError(f"{file} is damaged: it holds no config.")
        return migrate_config(stored, self.record.get("format", FORMAT), self.record.get("warnings", ()))

    def __str__(self) -> str:
        return short_path(self.path)


def fresh_folder(label: str) -> Path:
    """A new folder under outputs/. Creating it is what claims it, so runs of one second cannot collide."""
    OUTPUTS.mkdir(exist_ok=True)
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}"
    for attempt in itertools.count(1):
        path = OUTPUTS / (stem if attempt == 1 else f"{stem}_{attempt}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


class Run:
    """A run that has ended: its `dir`, its `status`, and its run.json as `record`."""

    def __init__(self, folder: RunFolder, exit_code: int) -> None:
        self.dir: Path = folder.path
        self.record: dict[str, Any] = folder.secrets.hide(folder.record)  # run.json
        self.status: str = folder.record["status"]
        self.exit_code = exit_code
        self._metrics_file = folder.metrics_file

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of metrics.jsonl."""
        return read_metrics(self._metrics_file)

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of every metric, and the final evaluation as `eval/mean_return`."""
        latest = {key: value for row in self.history for key, value in row.items()}
        return latest | ({"eval/mean_return": self.record["eval"]["mean_return"]} if self.record["eval"] else {})

    def __repr__(self) -> str:
        return f"Run(dir={str(self.dir)!r}, status={self.status!r})"
