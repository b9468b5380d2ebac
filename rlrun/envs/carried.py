"""What an env without `state_dict` carries from one episode to the next, such as a count of episodes or of visits.

A replay repeats one episode in a new env, so it loses that. A checkpoint therefore holds the attributes that have
changed since the env was built, as far as they are numbers. Text is never stored, since it may be a secret.
"""

import base64
import contextlib
import copy
import enum
import json
import random
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlrun.config.user_code import is_library_file
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.layers import is_shipped, layers_of_all_copies
from rlrun.seeding import GENERATORS

# Of one attribute. One that is larger from the start is taken for a data set, and never looked at.
MAX_ITEMS = 20_000
MAX_BYTES = 1 << 20
# Numbers that stand for something outside the process's memory, which a new env does not have.
_HANDLE = re.compile(r"(^|_)(p?id|uid|fd|port|handle)s?$|[a-z]I[dD]s?$")
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_UNSAVED = "?"  # begins the text of a value that can be compared, but not stored
_SHORT = 200  # characters up to which a first value is kept, so that it can be put back

Texts = Mapping[str, str]  # attributes' values as JSON, by their paths


class CarriedState:
    """The attributes of a newly built env, its wrappers, and the plain objects that those hold."""

    def __init__(self, env: Any) -> None:
        self._layers = [layer for layer in layers_of_all_copies(env) if _may_carry_state(layer)]
        self._first: dict[str, str] = {}
        self._data_sets: set[str] = set()
        self._holders = dict(self._find_holders())
        self._at_reset: dict[str, dict[str, Any]] = {}
        for path, holder, name in self._attributes():
            try:
                self._first[path] = _brief(_text(name, vars(holder)[name]))
            except _TooLarge:
                self._data_sets.add(path)

    def __bool__(self) -> bool:
        return bool(self._layers)

    def note_reset(self) -> None:
        """Call it before each reset. The copies are shallow, so they keep numbers and what is replaced whole."""
        self._at_reset = {path: vars(holder).copy() for path, holder in self._holders.items()}

    def state_dict(self) -> dict[str, Texts]:
        """`now` holds the attributes that have changed, and `at_reset` those that were otherwise before the reset."""
        now = {}
        at_reset = {}
        for path, holder, name in self._attributes():
            value = vars(holder)[name]
            text = _bounded_text(name, value)
            if _brief(text) != self._first.get(path):
                now[path] = text
            earlier = self._at_reset.get(path.rpartition(".")[0], {}).get(name, value)
            if earlier is not value and (before := _bounded_text(name, earlier)) != text:
                at_reset[path] = before
        return {"now": now, "at_reset": at_reset} if now or at_reset else {}

    def restore(self, texts: Texts) -> list[str]:
        """Set the attributes of an env that has been reset. Returns the names of those that differ and cannot be."""
        wanted = {path: text for path, text in self._first.items() if not text.startswith("#")} | dict(texts)
        found = {path: (holder, name) for path, holder, name in self._attributes()}
        values = [vars(holder)[name] for holder, name in found.values()]
        viewed = {id(value.base) for value in values if isinstance(value, np.ndarray)}
        lost = []
        # The arrays that others are views of come first, which puts those right too.
        for path in sorted(wanted, key=lambda path: path not in found or id(getattr(*found[path])) not in viewed):
            place, _, name = path.rpartition(".")
            holder = self._holders.get(place)
            current = vars(holder).get(name) if holder is not None else None
            if path in found and _bounded_text(name, current) == wanted[path]:
                continue
            try:
                in_place = current is not None and id(current) in viewed
                vars(holder)[name] = _decoded_over(current, json.loads(wanted[path]), in_place)
            except (ValueError, TypeError):
                lost += [path.partition(":")[2]] if path in texts else []
        return lost

    def _attributes(self) -> Iterator[tuple[str, Any, str]]:
        self._holders = dict(self._find_holders())
        for place, holder in self._holders.items():
            for name in list(vars(holder)):
                path = f"{place}.{name}"
                if path not in self._data_sets and path not in self._holders and name != "_np_random_seed":
                    yield path, holder, name

    def _find_holders(self) -> Iterator[tuple[str, Any]]:
        for number, layer in enumerate(self._layers):
            place = f"{number}:{type(layer).__name__}"
            yield place, layer
            yield from ((f"{place}.{name}", held) for name, held in vars(layer).items() if _is_part_of(held, layer))


def _may_carry_state(layer: Any) -> bool:
    """An env with `state_dict` answers for itself. Of the shipped wrappers, only the normalising ones carry any."""
    if hasattr(type(layer), "state_dict") or isinstance(layer, CompiledEnv):
        return False
    # `__dict__` comes last: once it has been asked for, CPython reads each attribute more slowly.
    return (not is_shipped(layer) or hasattr(type(layer), "update_running_mean")) and hasattr(layer, "__dict__")


def _is_part_of(held: Any, layer: Any) -> bool:
    """Whether it is a plain object of the env's author. The insides of other libraries' objects are left alone."""
    kind = type(held)  # asked in its place, since the client of a simulator may pass every name on
    if not kind.__dictoffset__ or callable(held) or hasattr(kind, "reset") or hasattr(kind, "sample"):
        return False
    if issubclass(kind, enum.Enum | dict) or kind.__name__.endswith("Spec"):
        return False
    module = kind.__module__
    if kind is SimpleNamespace or module.partition(".")[0] == type(layer).__module__.partition(".")[0]:
        return True
    return not is_library_file(getattr(sys.modules.get(module), "__file__", None) or "<built in>")


class _TooLarge(Exception):
    pass


def _text(name: str, value: Any) -> str:
    try:
        text = json.dumps(_encoded(value, [MAX_ITEMS]))
    except (TypeError, ValueError, RuntimeError):
        size = len(value) if isinstance(value, list | tuple | dict | set | deque) else ""
        digest = zlib.crc32(ascii(value).encode()) if isinstance(value, str | enum.Enum) else size
        return f"{_UNSAVED}{type(value).__name__}{digest}"
    return _UNSAVED + text[:_SHORT] if _HANDLE.search(name) else text


def _bounded_text(name: str, value: Any) -> str:
    with contextlib.suppress(_TooLarge):
        return _text(name, value)
    return f"{_UNSAVED}{len(value)}"


def _brief(text: str) -> str:
    return text if len(text) <= _SHORT else f"#{zlib.crc32(text.encode())}"


def _encoded(value: Any, budget: list[int]) -> Any:
    """As JSON, with every type and bit. Raises TypeError for what is not made of numbers, besides a dict's keys."""
    kind = type(value)
    if value is None or kind in (bool, int, float):
        return value
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
        if value.nbytes > MAX_BYTES:
            raise _TooLarge
        return ["array", value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode(), kind is np.ndarray]
    if isinstance(value, GENERATORS):
        return ["generator", kind.__name__, _generator_state(value)]
    if not (isinstance(value, dict) or kind is deque or kind in _CONTAINERS.values()):
        raise TypeError
    budget[0] -= len(value)
    if budget[0] < 0:
        raise _TooLarge
    if isinstance(value, dict):
        keys = (key if type(key) is str else _encoded(key, budget) for key in value)
        pairs = [[key, _encoded(item, budget)] for key, item in zip(keys, value.values(), strict=True)]
        return ["dict", kind.__name__, pairs]
    items = [_encoded(item, budget) for item in value]
    return ["deque", value.maxlen, *items] if kind is deque else [kind.__name__, *items]


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        if type(generator) is not random.Random:
            raise TypeError
        return generator.getstate()
    legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if legacy else generator.bit_generator.state
    return json.loads(json.dumps(state, default=np.ndarray.tolist))


def _decoded(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    kind, *rest = data
    if kind == "array":
        array = np.frombuffer(base64.b64decode(rest[2]), rest[0]).reshape(rest[1]).copy()
        return array if rest[3] else array[()]
    if kind == "dict" and rest[0] == "dict":
        return {_decoded(key): _decoded(item) for key, item in rest[1]}
    if kind == "deque":
        return deque(map(_decoded, rest[1:]), rest[0])
    if kind not in _CONTAINERS:
        raise TypeError
    return _CONTAINERS[kind](map(_decoded, rest))


def _decoded_over(current: Any, data: Any, in_place: bool) -> Any:
    """The value that takes the place of `current`, which may be shared with others and is then left as it is."""
    if isinstance(data, list) and data[:2] == ["generator", type(current).__name__]:
        state = data[2]
        if isinstance(current, random.Random):
            current.setstate((state[0], tuple(state[1]), state[2]))
        elif isinstance(current, np.random.RandomState):
            current.set_state(state)
        else:
            current.bit_generator.state = state
        return current
    if isinstance(data, list) and data[:2] == ["dict", type(current).__name__]:
        own = copy.copy(current)  # which keeps a defaultdict's factory
        own.clear()
        own.update(_decoded(["dict", "dict", data[2]]))
        return own
    value = _decoded(data)
    if in_place and np.shape(value) == current.shape:
        current[...] = value
        return current
    return value
