"""What a run was made with: versions, the git commit, and the user's own files."""

import contextlib
import functools
import hashlib
import os
import platform
import shlex
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from rlrun.config.objects import PLACE
from rlrun.config.schema import Config
from rlrun.config.snapshot import Snapshot
from rlrun.config.user_code import COMMAND, imports_for, references

_PACKAGES = ("rlrun", "torch", "lightning", "gymnasium", "numpy", "numba", "hydra-core", "wandb")
_SCRIPTS = (".py", ".js", ".jl", ".lua", ".rb", ".sh", ".R", ".jar")


@functools.cache
def versions() -> dict[str, str]:
    """Python's version, and those of the installed packages that can affect a result."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def git_commit() -> str | None:
    """The working directory's commit, with `-dirty` after uncommitted changes."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or of a folder's files in the order of their names. Without any, of its folders'."""
    digest = hashlib.sha256()
    if (path / "run.json").is_file() and (path / "checkpoints" / "last.ckpt").is_file():
        path = path / "checkpoints" / "last.ckpt"  # a run's other files change as it is looked at
    entries = sorted(path.iterdir()) if path.is_dir() else [path]
    for file in entries if any(entry.is_file() for entry in entries) else sorted(path.rglob("*")):
        if file.is_file():
            with file.open("rb") as content:
                hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()


def file_records(config: Config, run_dir: Path, snapshot: Snapshot) -> list[dict[str, Any]]:
    """Where each file that the config names lies, also as seen from the run's folder, in case both move together."""
    records = []
    for key, text in references(config):
        imports = [] if text.startswith(PLACE) else imports_for(key, text)
        if file := next(filter(None, map(snapshot.get, imports)), None):
            path = str(file.path) if file.is_module else file.imported_as
            relative = os.path.relpath(file.path, run_dir)
            record = {"path": path, "relative": relative, "sha256": hashlib.sha256(file.source).hexdigest()}
            records.append({"key": key} | record | ({"import_root": str(file.root)} if file.is_module else {}))
        else:
            for place in _program_files(text) if key == COMMAND else [text]:
                if os.path.isabs(place) and os.path.exists(place):
                    record = {"path": place, "relative": os.path.relpath(place, run_dir)}
                    records.append({"key": key} | record | {"sha256": content_hash(Path(place))})
    return records


def _program_files(command: str) -> list[str]:
    """The script that an interpreter is given, or else the program. Other words may be files that it writes."""
    words = [command] if os.path.isfile(command) else shlex.split(command)
    return [word for word in words if word.endswith(_SCRIPTS)][:1] or words[:1]
