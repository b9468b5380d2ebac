"""What a run was made with: versions, the git commit, and the user's own files."""

import hashlib
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from rlrun.config.schema import Config
from rlrun.config.user_code import is_library_file, references, split_reference, user_files

_PACKAGES = ("rlrun", "torch", "lightning", "gymnasium", "numpy", "numba", "hydra-core", "wandb")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def git_commit() -> str | None:
    """The working directory's commit, with `-dirty` after uncommitted changes."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or of a folder's files in the order of their names."""
    digest = hashlib.sha256()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as content:
                while block := content.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()


def file_records(config: Config, run_dir: Path) -> list[dict[str, Any]]:
    """Where each of the user's files lies, also as seen from the run's folder, in case both move together."""
    found = [(key, path, None) for key, path in user_files(config)] + list(_modules(config))
    return [
        {
            "key": key,
            "path": str(path),
            "relative": os.path.relpath(path, run_dir),
            "sha256": content_hash(path),
        }
        | ({"import_root": str(root)} if root else {})
        for key, path, root in found
        if path.exists()
    ]


def _modules(config: Config) -> Iterator[tuple[str, Path, Any]]:
    """The user's imported `package.module:Name` files, each with the folder that makes it importable."""
    for key, text in references(config):
        place, name = split_reference(text)
        module = place if name else place.rpartition(".")[0]
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and module != "__main__" and not is_library_file(file):
            path = Path(file).absolute()
            yield key, path, path.parents[module.count(".") + (path.name == "__init__.py")]
