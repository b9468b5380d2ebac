"""The globals, closures, defaults and class attributes that a user's code can change.

Only code objects tell which globals a function uses, and `inspect.getclosurevars` misses those of inner functions.
A variable that is not found costs no more than the warning that checkpoints leave it out.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any


def outside_variables(code: Iterable[Any], is_users: Callable[[Any], bool]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Where the user's classes and functions can keep state that is no attribute: a name, and a function to read it."""
    pending = list(code)
    seen = set()
    while pending:
        item = pending.pop()
        if id(item) in seen or not (isinstance(item, type | FunctionType) and is_users(item)):
            continue
        seen.add(id(item))
        pending += item.__bases__ if isinstance(item, type) else ()
        for name, read in _variables_of(item).items():
            with contextlib.suppress(ValueError):  # an empty cell
                value = getattr(read(), "__func__", read())
                if isinstance(value, type | FunctionType):
                    pending.append(value)
                elif not (inspect.ismodule(value) or inspect.isdatadescriptor(value)):
                    yield name, read


def _variables_of(code: type | FunctionType) -> dict[str, Callable[[], Any]]:
    own = [name for name in vars(code) if name in ("__call__", "__init__") or not name.startswith(("__", "_abc_"))]
    variables: dict[str, Callable[[], Any]] = {
        f"{code.__name__}.{name}": functools.partial(vars(code).get, name) for name in own
    }
    if isinstance(code, FunctionType):
        for name, parameter in inspect.signature(code, follow_wrapped=False).parameters.items():
            variables[f"the default {name} of {code.__qualname__}()"] = functools.partial(getattr, parameter, "default")
        for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
            variables[f"the variable {name}"] = functools.partial(getattr, cell, "cell_contents")
        for name in _names_in(code.__code__) & code.__globals__.keys():
            variables[f"the global {name}"] = functools.partial(code.__globals__.get, name)
    return variables


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if inspect.iscode(inner)))
