"""Looking inside an env, to put a name to what its behaviour has already shown. It may run in a worker."""

import hashlib
import inspect
import itertools
import math
import random
from collections import deque
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from rlrun.envs.access import layers
from rlrun.seeding import GENERATORS

_DEPTH = 2
_ITEMS = 200
_ARRAY_SIZE = 1_000_000


class Value(NamedTuple):
    """An attribute's value, in a form that can be compared and sent between processes."""

    text: str  # a number as it is written, or else a digest
    is_number: bool
    is_generator: bool
    is_data: bool = False  # an array, or a container of no objects


Values = dict[str, Value]


def own_values(env: Any) -> Values:
    """The attributes of the env and its wrappers."""
    return {
        f"{type(layer).__name__}.{name.replace('_np_random', 'np_random')}": _value(value)
        for layer in layers(env)
        for name, value in getattr(layer, "__dict__", {}).items()
        if name != "_np_random_seed" and not hasattr(type(value), "step")
    }


def shared_values(env: Any, other: Any) -> Values:
    """What two copies have in common: objects that both hold, and their classes' and modules' variables."""
    found: dict[str, Any] = {}
    for layer, twin in zip(layers(env), layers(other), strict=False):
        for owner in type(layer).__mro__:
            module = getattr(inspect.getmodule(owner), "__dict__", {})
            if owner.__module__ not in ("builtins", "typing", "abc"):
                found |= {f"the module's variable {name}": value for name, value in module.items()}
                found |= {f"{owner.__name__}.{name}": value for name, value in vars(owner).items()}
        for name, value in getattr(layer, "__dict__", {}).items():
            if value is vars(twin).get(name) and not isinstance(value, int | float | str | tuple | None):
                found[f"{type(layer).__name__}.{name}"] = value
    return {name: _value(value) for name, value in found.items() if "__" not in name}


def changed(before: Values, after: Values) -> list[str]:
    """The names whose values differ."""
    return [name for name in before if name in after and before[name] != after[name]]


def clearly_differ(one: Value, other: Value) -> bool:
    """Whether plain data differs by more than the little that an engine's solver passes on to a number."""
    if one.is_number and other.is_number and "." in one.text and "." in other.text:
        return not math.isclose(float(one.text), float(other.text), rel_tol=0.1)
    return one.is_data and one != other


def freeze_statistics(env: Any) -> None:
    """Stop Gymnasium's normalising wrappers from updating, since that would hide every other change."""
    for layer in layers(env):
        if hasattr(type(layer), "update_running_mean"):
            layer.update_running_mean = False


def _value(value: Any) -> Value:
    if isinstance(value, int | float | np.number | np.bool_):
        return Value(f"{value:.6g}" if isinstance(value, float | np.floating) else str(value), True, False, True)
    digest = hashlib.sha256(repr(_content(value, _DEPTH)).encode()).hexdigest()
    items = value.values() if isinstance(value, Mapping) else value
    flat = isinstance(value, Mapping | list | tuple | set | deque) and not any(
        hasattr(item, "__dict__") for item in itertools.islice(items, _ITEMS)
    )
    is_generator = isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)
    return Value(digest, False, is_generator, flat or isinstance(value, np.ndarray | str | None))


def _content(value: Any, depth: int) -> Any:
    if isinstance(value, int | float | str | np.generic | None):
        return value
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.flat[:_ARRAY_SIZE].tobytes()).digest() if value.dtype != object else value.shape
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return _content(value.get_state(), 1)
    if type(value) is random.Random:
        return value.getstate()
    if not depth or callable(value) or isinstance(value, ModuleType):
        return None
    if not isinstance(value, Mapping | list | tuple | set | deque):
        value = getattr(value, "__dict__", ())
    items = value.values() if isinstance(value, Mapping) else value
    return len(value), [_content(item, depth - 1) for item in itertools.islice(items, _ITEMS)]
