"""Reading config files: .yaml or .yml, with or without a byte-order mark."""

import contextlib
import functools
import importlib.resources
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config import pinned
from rlrun.config.groups import SUFFIXES
from rlrun.config.overrides import first_line
from rlrun.config.schema import holds_text
from rlrun.errors import UsageError


def find_file(name: str, folders: Sequence[Path]) -> Path | None:
    """The first of the folders' files that Hydra's name, such as env/maze, stands for."""
    candidates = (folder / (name + suffix) for folder in folders for suffix in (*SUFFIXES, ""))
    return next((path for path in candidates if pinned.is_file(path)), None)


def source_folder(scheme: str, place: str) -> Path | None:
    """The folder of an entry SCHEME://PLACE of Hydra's search path, if it has one."""
    if scheme == "pkg":
        package, *inside = place.replace("/", ".").split(".")
        with contextlib.suppress(ImportError, TypeError):
            return Path(str(importlib.resources.files(package)), *inside)
    return Path(place) if scheme in ("", "file", "folder") else None


def read_config(path: Path, name: str = "") -> Any:
    """A file's plain values, with interpolations as written. They are shared and read-only. `name` is Hydra's."""
    text = pinned.read_text(path)
    package = package_of(text) or name.rpartition("/")[0].replace("/", ".")
    return _parse(text, path, package.removeprefix("_global_").lstrip("."))


def package_of(text: str) -> str | None:
    """Where a file's `# @package` header puts its keys."""
    header = re.match(r"(?:\s*#\s*@.*)*?\s*#\s*@package[ \t]+(\S+)", text)
    return header[1] if header else None


@functools.lru_cache(maxsize=256)
def _parse(text: str, path: Path, package: str) -> Any:
    try:
        values = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<file>", ', "").split())
        raise UsageError(f"{path} is not valid YAML: {reason}") from error
    except (OmegaConfBaseException, OSError, ValueError, AssertionError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as settings, such as `seed: 1`. {first_line(error)}") from error
    return _with_text(values, yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), package)


def _with_text(value: Any, typed: Any, key: str) -> Any:
    """`typed` is the same tree with each value as it was typed."""
    if isinstance(value, dict) and isinstance(typed, dict):
        return {name: _with_text(item, typed.get(name), f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list) and isinstance(typed, list):
        return [_with_text(item, text, key) for item, text in zip(value, typed, strict=True)]
    return typed if isinstance(value, int | float) and isinstance(typed, str) and holds_text(key) else value
