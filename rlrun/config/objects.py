"""Python objects given to `rlrun.train`. A config holds a name for each, which only this process can look up."""

import atexit
import contextlib
import hashlib
import inspect
import io
import os
import pickle
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.config.snapshot import active_snapshot
from rlrun.errors import UsageError

PLACE = "<object>"
GIVEN: dict[str, Any] = {}


@dataclass(frozen=True)
class Ready:
    """Stands where a class would, for an object that is already built."""

    value: Any

    def __call__(self) -> Any:
        return self.value


def name_in_module(thing: Any) -> str | None:
    """The name under which a class's or function's module holds it. A class made by a call may have another."""
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    names = [getattr(thing, "__name__", ""), *(vars(module) if module and inspect.isclass(thing) else ())]
    return next((name for name in names if getattr(module, name, None) is thing), None)


def as_reference(thing: Any) -> str:
    """`package.module:Name` where any process could import it, and otherwise a name in GIVEN."""
    if (name := name_in_module(thing)) and thing.__module__ != "__main__":
        return f"{thing.__module__}:{name}"
    value = thing.value if isinstance(thing, Ready) else thing
    name = getattr(value, "__name__", type(value).__name__).strip("<>")
    # Equal objects get equal names, so that `compare` groups their runs.
    name = f"{name}_{_describe(value)[0][:6]}"
    GIVEN[name] = thing
    return f"{PLACE}:{name}"


def as_part(thing: Any) -> Any:
    """A class or function to build with, or an object to use as it is."""
    if isinstance(thing, list | tuple):
        return [as_part(item) for item in thing]
    if isinstance(thing, Mapping):
        return {key: as_part(item) if key in ("id", "_target_") else as_value(item) for key, item in thing.items()}
    if isinstance(thing, str | os.PathLike | None):
        return as_value(thing)
    return as_reference(thing if inspect.isclass(thing) or inspect.isroutine(thing) else Ready(thing))


def as_value(thing: Any) -> Any:
    """What YAML can hold as it is, and anything else as a `_target_` that gives it back."""
    if isinstance(thing, np.generic):
        return thing.item()
    if isinstance(thing, os.PathLike):
        return os.fspath(thing)
    if isinstance(thing, Mapping):
        return {key: as_value(item) for key, item in thing.items()}
    if type(thing) in (list, tuple) or type(thing).__name__ == "ListConfig":
        return [as_value(item) for item in thing]
    return thing if isinstance(thing, str | int | float | None) else {"_target_": as_reference(Ready(thing))}


def look_up(name: str, key: str) -> Any:
    """The object that `key` names, or an error that says how to do without it."""
    if name not in GIVEN:
        raise UsageError(
            f"{key} was given to rlrun.train as the Python object {written_name(name)}, which this process does not "
            f"have. Save it in a file, and add {override_for(key, [name])}."
        )
    return GIVEN[name]


def written_name(name: str) -> str:
    """An object's name without its hash."""
    return name.rpartition("_")[0]


def override_for(key: str, names: list[str]) -> str:
    """An example of the override that takes these objects from a file."""
    parts = ",".join(f"./file.py:{written_name(name).replace('lambda', 'make')}" for name in names)
    if key.endswith("kwargs"):
        return f"'{key}.NAME={{_target_:./file.py:make}}'"
    return f"'{key}=[{parts}]'" if key.endswith(("callbacks", "wrappers", "others")) else f"{key}={parts}"


def for_another_process(settings: Any) -> bytes:
    """The snapshot of the user's code and the objects that `settings` name, for `adopt`."""
    import cloudpickle

    named = {name: thing for name, thing in GIVEN.items() if f"{PLACE}:{name}" in repr(settings)}
    try:
        return pickle.dumps(active_snapshot()) + bytes(cloudpickle.dumps(named))
    except Exception as error:
        raise UsageError(
            f"{', '.join(map(written_name, named))} cannot be sent to another process: {error}. "
            "Save it in a file, or use env.vectorization=sync and trainer.devices=1."
        ) from error


def adopt(pickled: bytes) -> None:
    """Make this process use the code and the objects of the one that started it."""
    stream = io.BytesIO(pickled)
    snapshot = pickle.load(stream)  # first, since the objects may import from it
    if snapshot and not active_snapshot():
        for_life = contextlib.ExitStack()  # a worker or a rank serves one run
        for_life.enter_context(snapshot.in_use())
        atexit.register(for_life.close)
    GIVEN.update(pickle.load(stream))


def modules_of(name: str) -> list[str]:
    """The modules that a given object refers to."""
    return sorted(_describe(GIVEN.get(name))[1])


def _describe(value: Any) -> tuple[str, set[str]]:
    """A hash of its pickle that is the same in every process and wherever its lines stand; and the modules in it."""
    import cloudpickle

    modules: set[str] = set()
    incidental: set[str] = set()

    class Describer(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            module = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
            modules.update([module] if isinstance(module, str) else [])
            if inspect.iscode(thing):
                return self.dispatch_table[type(thing)](thing.replace(co_firstlineno=1, co_linetable=b""))
            reduced = super().reducer_override(thing)
            if inspect.isclass(thing) and isinstance(reduced, tuple):  # cloudpickle gives it a random id
                incidental.update(item for item in reduced[1] if re.fullmatch("[0-9a-f]{32}", str(item)))
            return reduced

        def persistent_id(self, thing: Any) -> int | None:
            return 0 if type(thing) is str and thing in incidental else None

    stream = io.BytesIO()
    try:
        Describer(stream).dump(value)
    except Exception:  # it holds a lock, a socket or the like
        stream.write(str(id(value)).encode())
    return hashlib.sha256(stream.getbuffer()).hexdigest(), modules
