"""Finding the classes and files that a config names."""

import dataclasses
import functools
import importlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from rlrun.compat.frozen_imports import SourceFile, import_file
from rlrun.config import objects
from rlrun.config.keys import Section, rules
from rlrun.config.schema import DECLARED, Config
from rlrun.config.snapshot import Snapshot, active_snapshot, is_library_module
from rlrun.errors import UsageError, did_you_mean, install_hint, tolerate_library_warnings

COMMAND = "env.command"  # a program, which runs from where it lies
_PATH_KEYS = {key for key, kinds in DECLARED.items() if any(rule.path for _, rule in kinds)}
_BUILDS_ENVS = re.compile(r"/(rlrun/envs/factory|gymnasium/envs/registration)\.py$")
_NOT_AN_ENV = re.compile(r"site-packages/(rlrun/|torch/|lightning/|gymnasium/(core|envs/registration)\.py)")
_EXTRAS = {"mpe2": "mpe", "mujoco": "mujoco", "Box2D": "box2d", "minigrid": "minigrid", "ale_py": "atari"}


def split_reference(reference: str) -> tuple[str, str]:
    """`place:Name` as (place, Name). Without a colon, the name is empty."""
    place, colon, name = reference.rpartition(":")
    return (place, name) if colon else (reference, "")


def load_object(reference: str, key: str) -> Callable[..., Any]:
    """The class or function named by `package.module:Name` or `./file.py:Name`, the value of `key`."""
    place, name = split_reference(reference)
    if place == objects.PLACE:
        return objects.look_up(name, key)
    if not name and not place.endswith(".py"):
        place, _, name = reference.rpartition(".")
    if not place or not name:
        raise UsageError(f"{key}={reference} must look like package.module:Name or ./file.py:Name.")
    file = _users_file(place, key) if place.endswith(".py") else None
    try:
        module = import_file(file) if file else import_module(place)
    except (Exception, SystemExit) as error:  # a script without a __main__ guard may exit
        missing = getattr(error, "name", None) if isinstance(error, ImportError) else None
        hint = f" {install_hint(_EXTRAS[missing])}" if missing in _EXTRAS else ""
        raise UsageError(f"{key}: importing {place} failed with {describe(error)}.{hint}") from error
    tolerate_library_warnings()
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError as error:
        raise UsageError(f"{key}: {place} has no {name}.{did_you_mean(name, dir(module))}") from error
    if not callable(found):
        raise UsageError(f"{key}: {name} in {place} must be a class or a function.")
    return found


def import_module(name: str) -> ModuleType:
    """An installed module, or one in the working directory."""
    # `python -m rlrun` finds modules in the working directory, so the console script must too.
    if not is_library_module(name) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)


def check_arguments(factory: Callable[..., Any], positional: int, kwargs: Mapping[str, Any], key: str) -> None:
    """Refuse `key.kwargs` that `factory` cannot be called with, after `positional` arguments of ours."""
    try:
        signature = inspect.signature(factory)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*[None] * positional, **kwargs)
    except TypeError as error:
        hints = "".join(did_you_mean(name, signature.parameters) for name in kwargs if name not in signature.parameters)
        takes = ", ".join(signature.parameters)
        name = getattr(factory, "__name__", "it")
        raise UsageError(f"Cannot build {name}({takes}) with these {key}.kwargs: {error}.{hints}") from error


def is_library_file(file: str) -> bool:
    """Whether a file in a traceback is Python's, rlrun's or an installed package's."""
    ours = str(Path(__file__).parent.parent) + os.sep
    return "site-packages" in file or file.startswith((ours, "<", os.path.dirname(os.__file__)))


def describe(error: BaseException) -> str:
    """An exception in one line, with the innermost place in the user's code or in an env that it passed through."""
    text = str(error).strip().partition("\n")[0].rstrip(".")[:400]
    calls = list(traceback.extract_tb(error.__traceback__))
    if error.__context__ and (inner := str(error.__context__)) and str(error).startswith(inner):
        calls += traceback.extract_tb(error.__context__.__traceback__)  # raised anew in more words, as gym.make does
    env_files = _files_of_installed_envs(calls)
    place = ""
    if own := [call for call in calls if not is_library_file(call.filename) or call.filename in env_files]:
        file = own[-1].filename
        in_package = file.rpartition("site-packages" + os.sep)[2] if "site-packages" in file else Path(file).name
        place = f" ({in_package}, line {own[-1].lineno})"
        text = text or (own[-1].line or "")[:200]  # a bare assert says nothing else
    return f"{type(error).__name__}{': ' if text else ''}{text}{place}"


def _files_of_installed_envs(calls: list[traceback.FrameSummary]) -> set[str]:
    """An env's file is told by its `step` or `reset`, or by being what `gym.make` or rlrun called to build it."""
    paths = [Path(call.filename).as_posix() for call in calls]
    return {
        call.filename
        for call, path, caller in zip(calls, paths, ["", *paths], strict=False)
        if "site-packages" in path
        and not _NOT_AN_ENV.search(path)
        and (call.name in ("step", "reset") or _BUILDS_ENVS.search(caller))
    }


def with_absolute_paths(section: Any, kept: Snapshot | None = None) -> Any:
    """A Config or section in which the user's files are named so that any working directory finds them.

    `kept` has copies of files that may be gone.
    """

    def is_file(path: str) -> bool:
        return os.path.isfile(path) or bool(kept and kept.get(path))

    changes = {}
    for name, value in vars(section).items():
        if isinstance(value, Section):
            changes[name] = with_absolute_paths(value, kept)
        else:
            rule = rules(section)[name]
            # A run folder called CartPole-v1 or uniform must not stand in for the name.
            changes[name] = _absolute(
                value, rule.path, os.path.exists if rule.folder and ".py:" not in str(value) else is_file
            )
    return dataclasses.replace(section, **changes)


def references(config: Config | Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each (key, text) that may name the user's code or data, in a Config or in a config as it is stored."""
    for name, value in _entries(config):
        if name in _PATH_KEYS or not isinstance(value, Section | Mapping):
            keys = [(name, value)]
        else:
            keys = [(f"{name}.{key}", item) for key, item in _entries(value)]
        for key, item in keys:
            if key == "eval.env" and isinstance(item, Mapping):  # by the keys that point to a file that has moved
                for part, inner in item.items():
                    yield from ((f"eval.env.{part}", text) for text in _references(inner, part != "kwargs"))
            elif key != "init_from":  # a run's folder, which only the first start reads
                yield from ((key, text) for text in _references(item, key in _PATH_KEYS or key.endswith("_target_")))


def imports_for(key: str, reference: str) -> list[str]:
    """The modules, or the file's absolute path, that loading the value of `key` begins with."""
    place, name = split_reference(reference)
    if key == COMMAND:
        return []
    if place == objects.PLACE:
        return objects.modules_of(name)
    if place.endswith(".py"):
        return [os.path.abspath(place)]
    if spec := getattr(sys.modules.get("gymnasium"), "registry", {}).get(reference):  # as a script may have done
        entry = spec.entry_point or spec.vector_entry_point
        return [entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", None) or "builtins"]
    module = place if name else place.rpartition(".")[0]
    return [module] if re.fullmatch(r"[\w-]+(\.[\w-]+)*", module) else []


def _entries(section: Any) -> list[tuple[str, Any]]:
    return [(str(name), value) for name, value in (section if isinstance(section, Mapping) else vars(section)).items()]


def _references(value: Any, names_file: bool) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item, names_file)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _references(item, _names_file(name, names_file))
    elif names_file and isinstance(value, str):
        yield value


def _names_file(entry: Any, in_part: bool) -> bool:
    return bool(entry == "_target_" or (in_part and (entry in ("id", "wrappers") or str(entry).isdecimal())))


def _absolute(value: Any, names_file: bool, exists: Callable[[str], bool]) -> Any:
    if isinstance(value, list):
        return [_absolute(item, names_file, exists) for item in value]
    if isinstance(value, dict):
        return {name: _absolute(item, _names_file(name, names_file), exists) for name, item in value.items()}
    if not (names_file and isinstance(value, str) and value):
        return value
    file, name = split_reference(value)
    is_code = bool(name) and file.endswith(".py")
    path = os.path.abspath(os.path.expanduser(file if is_code else value))
    return path + f":{name}" * is_code if exists(path) else value


def _users_file(place: str, key: str) -> SourceFile:
    """From the snapshot in use, if there is one."""
    snapshot = active_snapshot()
    if snapshot and (held := snapshot.get(os.path.abspath(place))):
        return held
    path = Path(place).resolve()
    if not path.is_file():
        raise UsageError(f"{key}: there is no file {place}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    return SourceFile(str(path), path, path.read_bytes())
