"""numba's pages of complaint about an env's function, as a line with the place."""

import builtins
import dis
import functools
import linecache
import random
import re
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from rlrun.config.user_code import describe, is_library_file
from rlrun.envs.compiled.env import RETURNS, CompiledEnv, place_of
from rlrun.errors import UsageError, did_you_mean
from rlrun.kernels.envs.sources import codes_in
from rlrun.kernels.envs.values import is_observation, is_result

_PLACE = re.compile(r'File "([^"]+)", line (\d+)|During: .* at (\S.*) \((\d+)\)')
_PREAMBLE = re.compile(r"Failed in \w+ mode pipeline.*|")
_HINT = "Keep to what numba compiles, such as numbers, tuples and arrays, or set env.vectorization=sync."
_UNPLACED = {
    "STORE_GLOBAL": ("assigns the global {}", "Keep what changes in `state`."),
    "IMPORT_NAME": ("imports {}", "Import it at the top of the file."),
}


def check_names(function: FunctionType) -> None:
    """Refuse what numba would not place, such as an unknown name, and a global generator, which it would not seed."""
    scope = vars(builtins) | function.__globals__
    for code in codes_in(function.__code__):
        value = None
        for step in dis.get_instructions(code):
            line = functools.partial(_quoted, code.co_filename, step.positions and step.positions.lineno)
            if step.opname == "LOAD_GLOBAL" and step.argval not in scope:
                hint = did_you_mean(step.argval, [*code.co_varnames, *function.__globals__])
                raise UsageError(f"{place_of(function)} uses {step.argval}, which is not defined.{hint}{line()}")
            if step.opname in _UNPLACED:
                what, fix = _UNPLACED[step.opname]
                raise UsageError(
                    f"{place_of(function)} {what.format(step.argval)}, so it does not compile.{line()}\n{fix}"
                )
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
                value = getattr(value, step.argval, None)
            else:
                value = scope[step.argval] if step.opname == "LOAD_GLOBAL" else None
            if isinstance(
                getattr(value, "__self__", value), np.random.RandomState | np.random.Generator | random.Random
            ):
                raise UsageError(
                    f"{place_of(function)} draws from a global generator, which no episode's seed reaches once it is "
                    f"compiled.{line()}\nDraw from the function's `rng` instead, as in rng.uniform(0, 1)."
                )


def explained(error: Exception, env: CompiledEnv, functions: Mapping[str, tuple[Any, tuple[Any, ...]]]) -> UsageError:
    """`functions` holds each one's numba twin and the types of its arguments. Alone, each fails in fewer words."""
    for role, (function, arguments) in functions.items():
        place = place_of(env.functions[role])
        if line := _returned_dict(env.functions[role]):
            wanted = RETURNS if role == "step" else "the observation alone"
            return UsageError(f"{place} returns a dict, but a compiled env has no info.{line}\nReturn {wanted}.")
        try:
            function.compile(arguments)
        except Exception as own:
            return UsageError(f"{place} does not compile: {_reason(own)}{_line(own)}\n{_HINT}")
        returned = function.overloads[arguments].signature.return_type
        observation = "a number, a tuple of numbers or an array"
        if role == "reset" and not is_observation(returned):
            return UsageError(f"{place} returns {returned}. It must return the observation alone: {observation}.")
        if role == "step" and not is_result(returned):
            return UsageError(
                f"{place} returns {returned}. It must return {RETURNS}: {observation}, then a number and booleans."
            )
    return UsageError(f"This release of numba cannot compile the env: {describe(error)}. Set env.vectorization=sync.")


def _returned_dict(function: Any) -> str:
    """The line that ends a result with a dict, as Gymnasium's own `reset` and `step` do."""
    code = function.__code__
    dicts = set()
    steps = list(dis.get_instructions(code))
    for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        is_dict = step.opname in ("BUILD_MAP", "BUILD_CONST_KEY_MAP") or (
            step.opname.startswith("LOAD_FAST") and step.argval in dicts
        )
        if is_dict and second.opname == "STORE_FAST":
            dicts.add(second.argval)
        if is_dict and (second.opname, third.opname) == ("BUILD_TUPLE", "RETURN_VALUE"):
            return _quoted(code.co_filename, third.positions and third.positions.lineno)
    return ""


def _reason(error: Exception) -> str:
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    first = next((line for line in lines if not _PREAMBLE.fullmatch(line)), type(error).__name__)
    if call := next((line for line in lines if line.startswith(">>> ")), None):
        first = f"numba has no {call.removeprefix('>>> ')}" if first.startswith("No implementation") else first
    first = first.partition(", defined at")[0].partition(" Raised from")[0]
    return f"{first[:300].rstrip('.:')}."


def _line(error: Exception) -> str:
    """The innermost line of the user's that the error names."""
    for match in _PLACE.finditer(str(error)):
        file = match[1] or match[3]
        number = int(match[2] or match[4])
        if not is_library_file(str(Path(file).resolve())):
            return _quoted(file, number)
    return ""


def _quoted(file: str, number: int | None) -> str:
    linecache.checkcache(file)
    return f"\n  {Path(file).name}, line {number}: {linecache.getline(file, number or 0).strip()[:200]}"
