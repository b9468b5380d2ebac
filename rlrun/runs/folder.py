"""A run's folder: claiming it, locking it, and its run.json and config.yaml. Imports no torch."""

import contextlib
import dataclasses
import itertools
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rlrun.config.schema import Config
from rlrun.config.secrets import Secrets
from rlrun.errors import UsageError
from rlrun.runs.files import short_path, strict_json, write_atomically
from rlrun.runs.migrations import FORMAT, migrate_config

OUTPUTS = Path("outputs")
# config.yaml as the run last used it, against which a resume finds the edits made to that file.
USED_CONFIG = ".config.used"
_OURS = ("run.json", "config.yaml", "metrics.jsonl", "train.log", "curve.png", "checkpoints", "fault")


class RunFolder:
    def __init__(self, path: Path, record: dict[str, Any] | None = None) -> None:
        self.path = path.absolute()  # the working directory may change under a long run
        self.record = record or {}  # the content of run.json
        self.secrets = Secrets()
        self.metrics_file, self.log_file = self.path / "metrics.jsonl", self.path / "train.log"
        self.checkpoints, self.bundle_file = self.path / "checkpoints", self.path / "fault" / "bundle.pt"
        self._lock = FileLock(self.path / ".lock")

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        path = Path(path).expanduser()
        if not (path / "run.json").is_file():
            inside = sorted(path.glob("*/run.json")) if path.is_dir() else []
            hint = f" It holds runs, such as {inside[-1].parent}." if inside else ""
            reason = "it has no run.json" if path.exists() else "it does not exist"
            raise UsageError(f"{path} is not a run folder: {reason}.{hint}")
        try:
            record = json.loads((path / "run.json").read_bytes())
            newer = record["format"] > FORMAT
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path / 'run.json'} is damaged: {error}.") from error
        if newer:
            raise UsageError(
                f"{path} has format {record['format']}, written by a newer rlrun; "
                f"this one reads up to format {FORMAT}. Upgrade rlrun."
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
                if not folder.record.get("steps"):
                    folder._discard(keep_folder=existed)
                raise

    def _refuse_to_overwrite(self) -> None:
        if (self.path / "run.json").exists() or (self.path / "sweep.json").exists():
            raise UsageError(
                f"{self} already holds a run. Continue it with `rlrun resume {self}`, or choose another hydra.run.dir."
            )
        for name in _OURS:
            if (self.path / name).exists():
                raise UsageError(f"A run would overwrite {self.path / name}. Choose another hydra.run.dir.")

    def _discard(self, keep_folder: bool) -> None:
        if not keep_folder:
            shutil.rmtree(self.path, ignore_errors=True)
        for path in (self.path / name for name in (*_OURS, USED_CONFIG, ".lock")):
            if path.is_file():
                path.unlink()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self._lock.acquire(timeout=0.2)  # long enough to outwait an `is_busy` of another process
        except Timeout as error:
            raise UsageError(f"{self} is in use: another process is running it.") from error
        except OSError as error:
            raise UsageError(f"Cannot write to {self}: {error.strerror}.") from error
        try:
            yield
        finally:
            self._lock.release()

    def is_busy(self) -> bool:
        """Whether a live process is writing this run."""
        try:
            with self._lock.acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def update(self, **fields: Any) -> None:
        """Change run.json. A field set to None is stored as null."""
        self.record |= fields
        text = strict_json(self.secrets.hide(self.record), indent=2)
        write_atomically(self.path / "run.json", f"{text}\n".encode())

    def public_config(self, config: Config) -> dict[str, Any]:
        hidden: dict[str, Any] = self.secrets.hide(dataclasses.asdict(config))
        return hidden

    def write_config(self, config: Config) -> None:
        from omegaconf import OmegaConf  # it quotes text that Hydra would read back as a number

        text = OmegaConf.to_yaml(self.public_config(config))
        for name in (USED_CONFIG, "config.yaml"):
            write_atomically(self.path / name, text.encode())

    def config_files(self) -> list[Path]:
        return [path for path in (self.path / "config.yaml", self.path / USED_CONFIG) if path.exists()]

    def read_config(self, as_used: bool = False) -> dict[str, Any]:
        file = self.path / (USED_CONFIG if as_used and (self.path / USED_CONFIG).exists() else "config.yaml")
        try:
            stored = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(f"Cannot read {file}: {' '.join(str(error).split())}") from error
        if not isinstance(stored, dict):
            raise UsageError(f"{file} is damaged: it holds no config.")
        return migrate_config(stored, self.record.get("format", FORMAT))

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
