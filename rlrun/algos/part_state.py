"""Checkpointing a part that has no state_dict of its own, so that it resumes exactly without asking."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

Path = tuple[Any, ...]  # attribute names, keys and positions, from the part down
_SCALARS = (type(None), bool, int, float, str, bytes, np.generic)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_HOLDER = object()
_SCALAR, _ON_DEVICE = "__scalar__", "__on_device__"


class PartState:
    """Saves a part's attributes: numbers, arrays, tensors, lists, sets and dicts of these, random generators,
    whatever has a `state_dict`, and the same inside the objects that it was built with.

    A number that is still as it was built is left out, so that a setting changed on resume takes effect. So are
    the attributes that a class lists in `transient`.
    """

    def __init__(self, part: Any, device: torch.device, shared: Iterable[Any] = ()) -> None:
        """`shared` are objects that the part refers to, and that others save."""
        self.part, self.device = part, device
        self._shared = [*shared]
        found = list(self._walk())
        self._built = {path: value for path, value in found if isinstance(value, _SCALARS)}
        self._holders = {path for path, value in found if value is _HOLDER}
        self._objects = {path for path, value in found if _is_whole(value)}
        self.unsaved: set[str] = set()  # attributes that came later, and hold what no checkpoint can

    def state_dict(self) -> dict[str, Any]:
        entries = []
        for path, value in self._walk():
            if value is _HOLDER or (isinstance(value, _SCALARS) and self._built.get(path, _HOLDER) == value):
                continue
            if path and path[:-1] not in self._holders:
                self.unsaved.add(str(next(step for end, step in enumerate(path, 1) if path[:end] not in self._holders)))
            elif _is_whole(value) and path not in self._objects:
                self.unsaved.add(str(path[-1]))  # a resumed run has nothing there to load it into
            else:
                entries.append((path, _saved(value)))
        return {"entries": entries}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for path, (kind, stored) in state["entries"]:
            holder, present = None, self.part
            for step in path:
                holder, present = present, _children(present).get(step)
            if kind == "data":
                self._put(holder, path[-1], present, _mapped(self._unpacked, stored))
            elif present is None:
                self.unsaved.add(str(path[-1]))
            elif isinstance(present, np.random.Generator):
                present.bit_generator.state = stored
            elif isinstance(present, torch.Generator | np.random.RandomState):
                present.set_state(stored)
            elif isinstance(present, random.Random):
                present.setstate(stored)
            else:
                present.load_state_dict(stored)

    def _put(self, holder: Any, name: Any, present: Any, value: Any) -> None:
        # In place where it fits, since an optimizer or a view may refer to it.
        fits = hasattr(value, "shape") and getattr(present, "shape", None) == value.shape
        if fits and isinstance(present, torch.Tensor) and present.dtype == value.dtype:
            present.detach().copy_(value)
        elif fits and isinstance(present, np.ndarray) and present.dtype == value.dtype and present.flags.writeable:
            present[...] = value
        else:
            (holder if isinstance(holder, list | deque | dict) else vars(holder))[name] = value

    def _unpacked(self, value: Any) -> Any:
        if isinstance(value, dict) and _SCALAR in value:
            return value[_SCALAR][()]
        return value[_ON_DEVICE].to(self.device) if isinstance(value, dict) else value

    def _walk(self) -> Iterator[tuple[Path, Any]]:
        """Each thing to save, and as _HOLDER each object that is searched for more."""
        seen = {id(item) for item in self._shared}

        def walk(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
            if _is_data(value):
                yield path, value
            elif id(value) not in seen:
                seen.add(id(value))
                whole = _is_whole(value)
                transient = _transient(value)
                yield path, value if whole else _HOLDER
                for step, child in () if whole else _children(value).items():
                    if step not in transient:
                        yield from walk((*path, step), child)

        return walk((), self.part)


def _is_whole(value: Any) -> bool:
    return (hasattr(value, "state_dict") and hasattr(value, "load_state_dict")) or isinstance(value, _GENERATORS)


def _transient(value: Any) -> set[str]:
    """A subclass adds to the names of its bases."""
    lists = [vars(kind).get("transient") for kind in type(value).__mro__] + [getattr(value, "transient", None)]
    names = [[one] if isinstance(one, str) else one for one in lists if isinstance(one, (str, *_COLLECTIONS))]
    return {name for one in names for name in one}


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, _COLLECTIONS):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    is_code = isinstance(value, type | type(np) | type(_children))
    return {} if is_code else getattr(value, "__dict__", {})


def _is_data(value: Any) -> bool:
    if type(value) in _COLLECTIONS:
        # Weights are restored one by one, in place: a list of copies would no longer be the network's.
        return all(_is_data(item) and not _is_weight(item) for item in value)
    if type(value) is dict:
        return all(map(_is_data, value.items()))
    return isinstance(value, (*_SCALARS, torch.Tensor)) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (
        isinstance(value, torch.nn.Parameter) or (value.is_leaf and value.requires_grad)
    )


def _saved(value: Any) -> tuple[str, Any]:
    if isinstance(value, random.Random):
        return "generator", value.getstate()
    if isinstance(value, np.random.Generator):
        return "generator", value.bit_generator.state
    if isinstance(value, torch.Generator | np.random.RandomState):
        return "generator", value.get_state()
    return ("data", _mapped(_packed, value)) if _is_data(value) else ("state", value.state_dict())


def _packed(value: Any) -> Any:
    """Marks what a checkpoint would forget: a NumPy scalar's precision, and that a tensor was on the GPU."""
    if isinstance(value, np.number):
        return {_SCALAR: np.asarray(value)}
    return {_ON_DEVICE: value} if isinstance(value, torch.Tensor) and not value.is_cpu else value


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict and not value.keys() & {_SCALAR, _ON_DEVICE}:
        return {key: _mapped(function, item) for key, item in value.items()}
    if type(value) not in (list, tuple, deque):
        return function(value)
    items = [_mapped(function, item) for item in value]
    return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
