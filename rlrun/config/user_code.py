"""Finding the classes and files that a config names."""

import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from rlrun.config import objects
from rlrun.config.keys import Section, rules
from rlrun.config.schema import Config
from rlrun.errors import UsageError, did_you_mean, install_hint, tolerate_library_warnings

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
    if place.endswith(".py") and not Path(place).is_file():
        raise UsageError(f"{key}: there is no file {place}.")
    try:
        module = _import_file(Path(place).resolve()) if place.endswith(".py") else import_module(place)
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
    # `python -m rlrun` finds modules in the working directory, so the console script must too.
    if os.getcwd() not in sys.path:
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
    ours = str(Path(__file__).parent.parent) + os.sep
    return "site-packages" in file or file.startswith((ours, "<", os.path.dirname(os.__file__)))


def describe(error: BaseException) -> str:
    """An exception in one line, with the innermost place in the user's code or in an env that it passed through."""
    text = str(error).strip().partition("\n")[0].rstrip(".")[:400]
    frames = list(traceback.walk_tb(error.__traceback__))
    if error.__context__ and (inner := str(error.__context__)) and str(error).startswith(inner):
        frames += traceback.walk_tb(error.__context__.__traceback__)  # raised anew in more words, as gym.make does
    own = [(frame.f_code.co_filename, line) for frame, line in frames if _is_users_or_envs(frame)]
    place = ""
    if own:
        file, line = own[-1]
        in_package = file.rpartition("site-packages" + os.sep)[2] if "site-packages" in file else Path(file).name
        place = f" ({in_package}, line {line})"
        text = text or linecache.getline(file, line).strip()[:200]  # a bare assert says nothing else
    return f"{type(error).__name__}{': ' if text else ''}{text}{place}"


def _is_users_or_envs(frame: FrameType) -> bool:
    """An installed env is told by its methods, or by being what `gym.make` or rlrun called to build it."""
    if not is_library_file(frame.f_code.co_filename):
        return True
    module = frame.f_globals.get("__name__", "")
    if module.startswith(("rlrun.", "gymnasium.core", "gymnasium.envs.registration", "importlib")):
        return False
    owner = type(frame.f_locals.get("self"))
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    built = (
        caller in ("rlrun.envs.factory", "gymnasium.envs.registration") and "site-packages" in frame.f_code.co_filename
    )
    return built or (hasattr(owner, "step") and hasattr(owner, "reset"))


def with_absolute_paths(section: Any) -> Any:
    """A Config or section in which the user's files are named so that any working directory finds them."""
    changes = {}
    for name, value in vars(section).items():
        if isinstance(value, Section):
            changes[name] = with_absolute_paths(value)
        else:
            rule = rules(section)[name]
            # A run folder called CartPole-v1 or uniform must not stand in for the name.
            changes[name] = _absolute(value, rule.path, os.path.exists if rule.folder else os.path.isfile)
    return dataclasses.replace(section, **changes)


def references(section: Section, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each (key, text) under a Config or section that may name the user's code or data."""
    for name, value in vars(section).items():
        if isinstance(value, Section):
            yield from references(value, f"{prefix}{name}.")
        elif prefix + name == "eval.env":  # under the keys that a user overrides to point to a file that has moved
            for part, item in value.items():
                yield from ((f"eval.env.{part}", text) for text in _references(item, part == "wrappers"))
        elif name != "init_from":  # a run's folder, which only the first start reads
            yield from ((prefix + name, text) for text in _references(value, rules(section)[name].path))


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
    return bool(entry == "_target_" or (in_part and entry in ("id", "wrappers")))


def user_files(config: Config) -> Iterator[tuple[str, Path]]:
    """Each (key, file) of the user's code and data, in a config with absolute paths."""
    for key, text in references(config):
        place = _place(text)
        if place and place.is_absolute():
            yield key, place


def _place(value: Any) -> Path | None:
    if not isinstance(value, str) or not value:
        return None
    place, _ = split_reference(value)
    return Path(place if place.endswith(".py") else value).expanduser()


def _absolute(value: Any, names_file: bool, exists: Callable[[Path], bool]) -> Any:
    if isinstance(value, list):
        return [_absolute(item, names_file, exists) for item in value]
    if isinstance(value, dict):
        return {name: _absolute(item, _names_file(name, names_file), exists) for name, item in value.items()}
    place = _place(value) if names_file else None
    if place is None or not exists(place):
        return value
    file, name = split_reference(value)
    return os.path.abspath(place) + (f":{name}" if name and file.endswith(".py") else "")


def _import_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    # Named by place and content: two files called env.py stay apart, and a notebook sees an edit.
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Cached bytecode would miss an edit made within the second.
            exec(compile(source, str(path), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
