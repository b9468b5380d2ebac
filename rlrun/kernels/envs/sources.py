"""All that a user's function stands on: to compile its helpers with it, and to tell when any of it has changed."""

import dis
import enum
import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from rlrun.config.user_code import is_library_file

_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(Ellipsis), np.generic, np.dtype, enum.Enum)
# Libraries whose code numba replaces with its own, so that their versions say all.
_KNOWN = ("builtins", "math", "cmath", "operator", "_operator", "random", "numpy", "numba")
# No fast arithmetic, so that the results are Python's. An index outside an array raises, as it does there.
OPTIONS = {"error_model": "numpy", "boundscheck": True}


class FunctionSources:
    """numba freezes the globals that a function reads, and its own cache notices no change in them or in helpers."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self.cacheable = True  # False once it has met something whose content it cannot see
        self._functions: dict[Any, int] = {}
        self._jitted: dict[Any, Any] = {}
        self._own = [id(function.__globals__) for function in functions]
        self.digest = hashlib.sha256(repr([self._described(one, ()) for one in functions]).encode()).hexdigest()[:16]

    def _helper(self, value: Any) -> FunctionType | None:
        """The Python function behind a value, if it is to be compiled with the env."""
        if is_jitted(value):
            return value.py_func
        if not isinstance(value, FunctionType):
            return None
        is_own = id(value.__globals__) in self._own or not is_library_file(value.__code__.co_filename)
        return value if is_own else None

    def _described(self, value: Any, names: tuple[str, ...], inside: tuple[Any, ...] = ()) -> Any:
        """`names` are those that the code at hand uses, so only they count among a module's attributes."""
        if isinstance(value, _PLAIN):
            return type(value).__name__, repr(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, tuple | frozenset):
            items = value if isinstance(value, tuple) else sorted(value, key=repr)
            return getattr(value, "_fields", ()), [self._described(item, names) for item in items]
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_argcount, self._described(value.co_consts, names)
        if function := self._helper(value):
            return self._described_function(function), repr(_declared(value))
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        name = getattr(value, "__name__", None) or getattr(value, "name", None)
        is_known = str(home).partition(".")[0] in _KNOWN and not hasattr(value, "_dispatcher")  # as @vectorize has
        if isinstance(name, str) and (is_known or getattr(np, name, None) is value):
            return home, name, np.__version__
        if isinstance(value, ModuleType):
            used = [name for name in names if name in vars(value) and value not in inside]
            return [(name, self._described(vars(value)[name], names, (*inside, value))) for name in used]
        if isinstance(value, type) and hasattr(value, "_fields"):
            return value.__name__, value._fields, self._described(tuple(value._field_defaults.values()), names)  # type: ignore[attr-defined]
        self.cacheable = False
        return id(value)

    def _described_function(self, function: FunctionType) -> Any:
        if function in self._functions:
            return self._functions[function]
        self._functions[function] = len(self._functions)
        code = function.__code__
        names = tuple(name for inner in codes_in(code) for name in inner.co_names)
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        return self._described((code, function.__defaults__, cells, tuple(_globals(function).items())), names)

    def jitted(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """`value` as numba can use it: a function compiled, with all the plain ones that it calls."""
        if isinstance(value, ModuleType) and _is_users(value) and names:
            module = ModuleType(value.__name__)
            for name in set(names) & vars(value).keys():
                setattr(module, name, self.jitted(vars(value)[name], tuple(set(names) - {name})))
            return module
        function = self._helper(value)
        if function is None:
            return value
        if value not in self._jitted:
            signatures, variables = _declared(value)
            scope = {"__name__": __name__}
            cells = tuple(CellType() for _ in function.__closure__ or ())
            twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
            # Cached code from other processes may hold a function of the same name and number.
            twin.__qualname__ = f"{function.__name__}_{self.digest}_{len(self._jitted)}"
            jitted = numba.njit(twin, locals=variables, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
            self._jitted[value] = jitted
            names = tuple(name for inner in codes_in(function.__code__) for name in inner.co_names)
            scope |= {name: self.jitted(used, names) for name, used in _globals(function).items()}
            for cell, own in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self.jitted(own.cell_contents, names)
            for signature in signatures:
                jitted.compile(signature)
            jitted.disable_compile(bool(signatures))
        return self._jitted[value]

    def functions(self) -> list[FunctionType]:
        """The given ones and all their helpers."""
        return list(self._functions)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions inside it."""
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from codes_in(constant)


def _declared(helper: Any) -> tuple[list[Any], dict[str, Any]]:
    """The signatures and the variables' types that its `@numba.njit` states, which change what it computes."""
    if not is_jitted(helper):
        return [], {}
    return [] if helper._can_compile else helper.nopython_signatures, dict(helper.locals)


def _globals(function: FunctionType) -> dict[str, Any]:
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _is_users(module: ModuleType) -> bool:
    return not is_library_file(getattr(module, "__file__", None) or "<built in>")
