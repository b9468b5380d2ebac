"""Checkpointing a part that has no state_dict of its own, so that it resumes exactly without asking.

The objects that a part was built with are its *anchors*. A resumed run builds them again and refills them in place,
so that whatever refers to them still does. All else is saved by value: as plain data if it can be, or else in one
pickle, which refers to the anchors by their paths.
"""

import contextlib
import copy
import functools
import inspect
import io
import logging
import numbers
import random
import sys
import threading
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import nn

from rlrun.compat.variables import outside_variables
from rlrun.config.user_code import describe, is_library_file
from rlrun.envs.access import unpacked
from rlrun.errors import UsageError

Path = tuple[Any, ...]  # attribute names, keys and positions, from the part down
# "data", "state" and "generator" refill the anchor at the path. "new" and "deleted" change an attribute.
Entry = tuple[Path, tuple[str, Any]]

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_CONTAINERS = (list, deque, set, dict, defaultdict, OrderedDict, Counter)
_STATELESS = (logging.Logger, type(threading.Lock()), type(threading.RLock()))
_GLOBAL_GENERATORS = (random.random.__self__, np.random.rand.__self__, torch.default_generator)  # type: ignore[attr-defined]
_TORCHS_ATTRIBUTES = {*vars(nn.Module()), "defaults", "state", "param_groups"} - {"training"}
_SCALAR = "__scalar__"
_ON_DEVICE = "__on_device__"
_ABSENT = object()


class PartState:
    """Saves and restores a part's attributes, and names in `unsaved` whatever it cannot.

    A setting that is still as it was built is left out, so that a change on resume takes effect and no key is stored.
    So are the attributes that a class lists in `transient`.
    """

    def __init__(
        self,
        part: Any,
        device: torch.device,
        shared: Iterable[Any] = (),
        networks: Iterable[nn.Module] = (),
        frozen: bool = False,
    ) -> None:
        """`shared` are objects that others save; of a user's model or optimizer among them, only the `state_dict`.

        `networks` are saved even if no attribute of the part leads to them. A `frozen` part does not train its
        modules, so their weights are never saved.
        """
        self.part = part
        self.device = device
        self.frozen = frozen
        self.unsaved: set[str] = set()
        self._built: dict[Path, Any] = {}
        self._paths: dict[int, Path] = {}  # of each anchor, by its id
        self._refilled: dict[Path, Any] = {}  # arrays, containers, generators and objects with a state_dict
        self._members: dict[Path, dict[Any, Any]] = {}  # the attributes or items that each anchor was built with
        self._holders: dict[Path, Callable[[], dict[str, Any]]] = {}  # reads an anchor's attributes
        self._code: list[Any] = []
        self._opaque: dict[Path, Any] = {}  # objects that hide their state, and are anchors only while unchanged
        others = _by_class_name([device, *_GLOBAL_GENERATORS, *shared])
        for path, other in others.items():
            self._anchor(path, other)
        self._anchor_layers(others)
        self._visit((), part)
        for path, network in _by_class_name(networks, "trained ").items():
            self._visit(path, network)
        for path, other in others.items():
            self._visit_users_attributes(path, other)
        self._checksums = {path: self._checksum(value) for path, value in self._opaque.items()}
        self._outside: dict[str, tuple[Callable[[], Any], int | None]] = {}
        for name, read in list(outside_variables(self._code, _is_users)):
            if isinstance(read(), nn.Module):
                continue
            if isinstance(read(), _GENERATORS) and (name,) not in self._built:
                self._visit((name,), read())
            self._outside[name] = (read, self._checksum(read()))

    def check(self) -> None:
        """Bring `unsaved` up to date, without asking any object for its `state_dict`."""
        self._encoded(self._entries(trial=True))

    def state_dict(self) -> dict[str, Any]:
        """Plain data, with a pickle's bytes among it only if the part holds other objects."""
        return self._encoded(self._entries(trial=False)) | {"unsaved": sorted(self.unsaved)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Afterwards `unsaved` also names what this state lacks, and what the part no longer has a place for."""
        self.unsaved.update(state.get("unsaved", ()))
        for path, (kind, stored) in self._decoded(state):
            present = self._built.get(path)
            if kind == "data" and _refill(present, stored):
                continue
            if kind in ("state", "generator") and _is_stateful(present):
                _load_state(present, stored)
            elif kind in ("data", "new", "deleted") and path[:-1] in self._members:
                _assign(self._built[path[:-1]], path[-1], _ABSENT if kind == "deleted" else stored)
            else:
                self.unsaved.add(_name(path))

    def snapshot(self) -> dict[Path, Any]:
        """A copy of the state of its generators and of its objects with a `state_dict`, for `rewind`."""
        stateful = {path: value for path, value in self._refilled.items() if _is_stateful(value)}
        return copy.deepcopy({path: _contents(value)[1] for path, value in stateful.items()})

    def rewind(self, snapshot: Mapping[Path, Any]) -> None:
        """Put a `snapshot` back."""
        for path, stored in copy.deepcopy(snapshot).items():
            _load_state(self._refilled[path], stored)

    def forget(self, shared: Any) -> None:
        """Leave a shared object's attributes out of later states, so that it resumes as it is built."""
        root = self._paths[id(shared)]
        for table in (self._refilled, self._holders):
            for path in [path for path in table if path[: len(root)] == root]:
                del table[path]

    def _anchor(self, path: Path, value: Any) -> None:
        self._built[path] = value
        self._paths.setdefault(id(value), path)

    def _anchor_layers(self, modules: Mapping[Path, Any]) -> None:
        """What a module's `state_dict` restores in place."""
        for path, module in modules.items():
            if isinstance(module, nn.Module):
                for name, inner in (*module.named_modules(), *module.named_parameters()):
                    self._anchor((*path, f".{name}"), inner)

    def _visit(self, path: Path, value: Any) -> None:
        """Make anchors of `value` and of all within it."""
        self._built[path] = value
        if self._is_known(value):
            return
        if _is_stateful(value):
            self._anchor(path, value)
            if not (self.frozen and isinstance(value, nn.Module)) or _is_users(type(value).state_dict):
                self._refilled[path] = value
            self._anchor_layers({path: value})
            self._visit_users_attributes(path, value)
        elif _is_array(value):
            self._anchor(path, value)
            if isinstance(value, torch.Tensor) or value.flags.writeable:
                self._refilled[path] = value
        elif type(value) in _CONTAINERS:
            self._refilled[path] = value
            self._visit_members(path, value, _items(value))
        elif (parts := _fixed_parts(value)) is not None:
            self._visit_members(path, value, parts)
            if not all(map(self._is_known, parts.values())):
                del self._paths[id(value)]
                self._opaque[path] = value
        elif not path or (_is_plain_object(value) and (not _is_foreign(value) or self._can_pickle(value))):
            self._visit_attributes(path, value, functools.partial(_attributes, value))
        elif _is_constant(value):
            self._anchor(path, value)
            self._code.append(value)
        else:
            self._opaque[path] = value

    def _visit_members(self, path: Path, value: Any, members: dict[Any, Any]) -> None:
        self._anchor(path, value)
        self._members[path] = members
        for step, member in members.items():
            if not isinstance(member, _SCALARS):
                self._visit((*path, step), member)

    def _visit_attributes(self, path: Path, value: Any, read: Callable[[], dict[str, Any]]) -> None:
        self._holders[path] = read
        self._code.append(type(value))
        self._visit_members(path, value, read())

    def _visit_users_attributes(self, path: Path, value: Any) -> None:
        """The `state_dict` that a user's module or optimizer inherits from torch leaves out its plain attributes."""
        if _is_users(getattr(type(value), "state_dict", None)):
            return
        for name, layer in value.named_modules() if isinstance(value, nn.Module) else [("", value)]:
            is_torchs = isinstance(layer, nn.Module | torch.optim.Optimizer)
            if _is_users(type(layer)) and (is_torchs or not _is_stateful(layer)):
                read = functools.partial(_attributes_beyond_torchs if is_torchs else _attributes, layer)
                self._visit_attributes((*path, f".{name}") if name else path, layer, read)

    def _is_known(self, value: Any) -> bool:
        # There is only one empty tuple, and it is also the part's own path.
        return isinstance(value, _SCALARS) or id(value) in self._paths or (type(value) is tuple and not value)

    def _is_as_built(self, built: Any, value: Any) -> bool:
        if isinstance(value, _SCALARS):
            return type(built) is type(value) and bool(built == value)
        return built is value and self._is_known(value)

    def _compare_with_built(self) -> None:
        for value in self._opaque.values():
            self._paths.pop(id(value), None)
        self.unsaved.update(name for name, (read, built) in self._outside.items() if self._checksum(read()) != built)
        checksums = {path: self._checksum(value) for path, value in self._opaque.items()}
        for path, value in self._opaque.items():
            if checksums[path] is not None and checksums[path] == self._checksums[path]:
                self._anchor(path, value)

    def _entries(self, trial: bool) -> list[Entry]:
        self._compare_with_built()
        entries: list[Entry] = []
        for path, value in self._refilled.items():
            if type(value) in _CONTAINERS:
                if not self._can_leave_out(path, value):
                    entries.append((path, ("data", dict(value) if isinstance(value, dict) else list(value))))
            elif not trial or (isinstance(value, np.ndarray) and value.dtype.hasobject):
                entries.append((path, _contents(value)))
        for path, read in self._holders.items():
            built = self._members[path]
            present = read()
            changed = [name for name in present if not self._is_as_built(built.get(name, _ABSENT), present[name])]
            entries += [((*path, name), ("new", present[name])) for name in changed]
            entries += [((*path, name), ("deleted", None)) for name in built if name not in present]
        return entries

    def _can_leave_out(self, path: Path, container: Any) -> bool:
        """If it is as it was built. Numbers alone may have been drawn at random, and are always saved."""
        built = self._members[path]
        present = _items(container)
        if isinstance(container, dict) and not all(map(_is_plain_key, container)):
            return False
        if list(built) != list(present) or all(isinstance(item, numbers.Number) for item in present.values()):
            return False
        return all(map(self._is_as_built, built.values(), present.values()))

    def _encoded(self, entries: list[Entry]) -> dict[str, Any]:
        seen = set(self._paths)
        if all(_is_plain_data(stored, seen) for _, (_, stored) in entries):
            return {"entries": [(path, (kind, _mapped(_packed, stored))) for path, (kind, stored) in entries]}
        try:
            data = self._pickled(entries)
        except Exception:  # An object's own __reduce__ can raise anything.
            lost = {path for path, (_, stored) in entries if not self._can_pickle(stored)}
            if not lost:
                raise
            self.unsaved.update(map(_name, lost))
            return self._encoded([entry for entry in entries if entry[0] not in lost])
        return {"pickle": np.frombuffer(data, np.uint8)}

    def _decoded(self, state: Mapping[str, Any]) -> list[Entry]:
        if "pickle" not in state:
            return [(path, (kind, _mapped(self._unpacked, stored))) for path, (kind, stored) in state["entries"]]
        try:
            entries: list[Entry] = unpacked(state["pickle"].tobytes(), self._anchor_at)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The saved state of {type(self.part).__name__} no longer fits its code: {describe(error)}. "
                "Put back what was renamed or removed, or start a new run from these weights with init_from."
            ) from error
        return entries

    def _anchor_at(self, path: Path) -> Any:
        if path not in self._built:
            raise AttributeError(f"it is built without {_name(path)}")
        return self._built[path]

    def _unpacked(self, value: Any) -> Any:
        if isinstance(value, dict) and _SCALAR in value:
            return value[_SCALAR][()]
        return value[_ON_DEVICE].to(self.device) if isinstance(value, dict) else value

    def _pickled(self, value: Any, memoize: bool = True) -> bytes:
        file = io.BytesIO()
        pickler = _Pickler(file, self._paths, self.device, self.frozen)
        pickler.fast = not memoize
        pickler.dump(value)
        return file.getvalue()

    def _can_pickle(self, value: Any) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._pickled(value))
        return False

    def _checksum(self, value: Any) -> int | None:
        """Without the memo, so that equal values give equal bytes."""
        with contextlib.suppress(Exception):
            return zlib.crc32(self._pickled(value, memoize=False))
        return None


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, paths: Mapping[int, Path], device: torch.device, frozen: bool) -> None:
        super().__init__(file)
        self.frozen = frozen
        self.paths = paths
        self.device = device

    def persistent_id(self, value: Any) -> Path | None:
        return self.paths.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if self.frozen and isinstance(value, nn.Module):
            raise TypeError("a pretrained network may be larger than the memory that is left")
        if type(value) in (torch.Tensor, nn.Parameter) and value.layout == torch.strided:
            # torch's own pickle holds all of a view's storage, and names the GPU that the tensor was on.
            data = value.detach().cpu().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
            device = "cpu" if value.is_cpu else self.device
            learns = value.requires_grad and value.is_leaf
            return rebuild_tensor, (type(value), data.numpy(), value.dtype, tuple(value.shape), device, learns)
        if type(value) is np.ndarray and id(value.base) in self.paths and not value.dtype.hasobject:
            base: Any = value.base
            if isinstance(base, np.ndarray) and base.flags.c_contiguous and value.size:  # a view stays one
                return np.ndarray, (value.shape, value.dtype, base, value.ctypes.data - base.ctypes.data, value.strides)
        return super().reducer_override(value)


def rebuild_tensor(
    kind: type, data: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...], device: Any, learns: bool
) -> torch.Tensor:
    """Checkpoints call this function by its name."""
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    tensor.view(-1).view(torch.uint8).numpy()[:] = data
    return nn.Parameter(tensor.to(device), learns) if kind is nn.Parameter else tensor.to(device).requires_grad_(learns)


def _name(path: Path) -> str:
    return ".".join(str(step).removeprefix(".") for step in path) or "its state_dict"


def _by_class_name(objects: Iterable[Any], prefix: str = "") -> dict[Path, Any]:
    """Paths that do not depend on the order of objects of different classes."""
    counts: Counter[str] = Counter()
    named: dict[Path, Any] = {}
    for item in objects:
        if not isinstance(item, _SCALARS):
            name = type(item).__name__
            named[f"{prefix}{name}{counts[name] or ''}",] = item
            counts[name] += 1
    return named


def _is_users(code: Any) -> bool:
    """Whether a class or a function is defined outside rlrun and the installed packages."""
    module = getattr(code, "__module__", None)
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module == "__main__" or (file is not None and not is_library_file(file))


def _is_foreign(value: Any) -> bool:
    """Such as a log writer, whose threads and queues must not be restored piece by piece."""
    return not any(_is_users(kind) or kind.__module__.startswith("rlrun.") for kind in type(value).__mro__)


def _is_stateful(value: Any) -> bool:
    if isinstance(value, type | random.SystemRandom):
        return False
    return isinstance(value, _GENERATORS) or (hasattr(value, "state_dict") and hasattr(value, "load_state_dict"))


def _is_array(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.layout == torch.strided
    return isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray)


def _is_plain_object(value: Any) -> bool:
    """Whether its attributes are all of its state."""
    kind = type(value)
    if any(getattr(kind, name) is not getattr(object, name) for name in ("__reduce_ex__", "__reduce__")):
        return kind is SimpleNamespace
    if kind.__getstate__ is not object.__getstate__ and _is_foreign(value):
        return False
    try:
        _, arguments, _, list_items, dict_items = value.__reduce_ex__(2)
    except Exception:  # It has state in C, or refuses to be copied.
        return False
    return len(arguments) == 1 and list_items is None and dict_items is None


def _is_constant(value: Any) -> bool:
    """Code, and what is hashed by its value, such as a path."""
    hashed_by_value = type(value).__hash__ not in (None, object.__hash__)
    return callable(value) or inspect.ismodule(value) or hashed_by_value or isinstance(value, _STATELESS)


def _fixed_parts(value: Any) -> dict[Any, Any] | None:
    """What a tuple, a partial or a bound method holds."""
    if isinstance(value, tuple):
        return dict(enumerate(value))
    if isinstance(value, functools.partial):
        return {"func": value.func, **dict(enumerate(value.args)), **value.keywords}
    return {"__self__": value.__self__} if inspect.isroutine(value) and hasattr(value, "__self__") else None


def _items(container: Any) -> dict[Any, Any]:
    if not isinstance(container, dict):
        return {} if isinstance(container, set) else dict(enumerate(container))
    return {key if _is_plain_key(key) else f"#{at}": item for at, (key, item) in enumerate(container.items())}


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    transient = _transient(value)
    return {name: item for name, item in ((in_dict or {}) | (in_slots or {})).items() if name not in transient}


def _attributes_beyond_torchs(value: Any) -> dict[str, Any]:
    left_out = _TORCHS_ATTRIBUTES | _transient(value)
    attributes = dict(vars(value))
    if isinstance(value, nn.Module) and (buffers := dict(value.named_buffers(recurse=False))):
        attributes |= {name: buffers[name] for name in sorted(buffers.keys() - value.state_dict().keys())}
    return {name: item for name, item in attributes.items() if not (name in left_out or name.startswith("_optimizer_"))}


def _transient(value: Any) -> set[str]:
    """A subclass adds to the names of its bases."""
    lists = [vars(kind).get("transient") for kind in type(value).__mro__] + [getattr(value, "transient", None)]
    names = [[one] if isinstance(one, str) else one for one in lists if isinstance(one, str | tuple | list | set)]
    return {name for one in names for name in one}


def _contents(value: Any) -> tuple[str, Any]:
    if isinstance(value, random.Random):
        return "generator", value.getstate()
    if isinstance(value, np.random.Generator):
        return "generator", value.bit_generator.state
    if isinstance(value, torch.Generator | np.random.RandomState):
        return "generator", value.get_state()
    if _is_array(value):
        return "data", value.detach() if isinstance(value, torch.Tensor) else np.array(value)
    return "state", value.state_dict()


def _load_state(present: Any, stored: Any) -> None:
    if isinstance(present, np.random.Generator):
        present.bit_generator.state = stored
    elif isinstance(present, torch.Generator | np.random.RandomState):
        present.set_state(stored)
    elif isinstance(present, random.Random):
        present.setstate(stored)
    else:
        present.load_state_dict(stored)


def _refill(present: Any, stored: Any) -> bool:
    """In place, since an optimizer or a view may refer to it. Returns whether `stored` fits."""
    if type(present) in _CONTAINERS and isinstance(stored, _CONTAINERS):
        present.clear()
        (present.extend if isinstance(present, list | deque) else present.update)(stored)
        return True
    if not (_is_array(present) and _is_array(stored) and present.shape == stored.shape):
        return False
    if present.dtype != stored.dtype:
        return False
    if isinstance(present, torch.Tensor):
        present.detach().copy_(stored)
    elif present.flags.writeable:
        present[...] = stored
    return True


def _assign(holder: Any, name: Any, value: Any) -> None:
    if isinstance(holder, _CONTAINERS):
        holder[name] = value  # type: ignore[index]
    elif value is _ABSENT:
        object.__delattr__(holder, name)
    elif isinstance(holder, nn.Module):
        setattr(holder, name, value)
    else:
        object.__setattr__(holder, name, value)  # which a frozen dataclass allows too


def _is_plain_data(value: Any, seen: set[int]) -> bool:
    """Whether a checkpoint gives it back as it is. `seen` are the objects that a second copy would be cut off from."""
    kind = type(value)
    if kind in _SCALARS or isinstance(value, np.generic):
        return kind in _SCALARS or _is_numeric(value.dtype)
    if kind is tuple:
        return all(_is_plain_data(item, seen) for item in value)
    if id(value) in seen:
        return False
    seen.add(id(value))
    if kind is dict or (kind is OrderedDict and hasattr(value, "_metadata")):  # as torch's state_dict is
        return all(_is_plain_key(key) and _is_plain_data(item, seen) for key, item in value.items())
    if kind in (list, deque):
        return all(_is_plain_data(item, seen) for item in value)
    if kind in (set, frozenset):
        return all(map(_is_plain_key, value))
    if kind is np.ndarray:
        return _is_numeric(value.dtype) and id(value.base) not in seen
    return isinstance(value, torch.Tensor) and _is_array(value) and not (value.is_leaf and value.requires_grad)


def _is_plain_key(key: Any) -> bool:
    return all(map(_is_plain_key, key)) if type(key) is tuple else type(key) in _SCALARS


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8


def _packed(value: Any) -> Any:
    """Marks what a checkpoint would forget: a NumPy scalar's precision, and that a tensor was on the GPU."""
    if isinstance(value, np.generic):
        return {_SCALAR: np.asarray(value)}
    return {_ON_DEVICE: value} if isinstance(value, torch.Tensor) and not value.is_cpu else value


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict and not value.keys() & {_SCALAR, _ON_DEVICE}:
        return {key: _mapped(function, item) for key, item in value.items()}
    if type(value) not in (list, tuple, deque):
        return function(value)
    items = [_mapped(function, item) for item in value]
    return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
