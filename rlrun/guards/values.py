"""Checks of the numbers and flags that an env hands over."""

import contextlib
import math
import numbers
import traceback
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, SupportsInt

import numpy as np

from rlrun.guards.diagnostics import EnvError

# The square of a larger observation overflows float32. Rewards are summed before they are squared.
OBSERVATION_LIMIT = 1.8e19
REWARD_LIMIT = 1e15
# Simulators also give up by calling sys.exit.
ENV_FAILURES = (Exception, SystemExit)
AS_VECTOR_ENV = (
    "If this one object steps {:,} copies, subclass gymnasium.vector.VectorEnv in place of Env, with num_envs, "
    'single_observation_space, single_action_space and metadata["autoreset_mode"].'
)


def element_name(name: str, index: Sequence[SupportsInt]) -> str:
    """Such as obs[2, 0]."""
    return f"{name}[{', '.join(str(int(i)) for i in index)}]" if len(index) else name


def spell(value: float) -> str:
    """A number to three digits, for a message."""
    return "NaN" if math.isnan(value) else f"{value:.3g}"


def check_numbers(values: np.ndarray, name: str, limit: float, kind: str) -> None:
    """Raise for the first element that is NaN, infinite or past `limit`. `kind` is obs or reward."""
    bad = ~(np.abs(values.astype(np.float64)) < limit)
    if not bad.any():
        return
    index = np.unravel_index(np.argmax(bad), bad.shape)
    value = float(values[index])
    field = element_name(name, index)
    if math.isfinite(value):
        raise EnvError(
            f"{kind}_too_large",
            f"the environment returned {spell(value)} in {field}, too large for float32 training.",
            f"Rescale or bound {field} in the env, or end the episode before it diverges.",
            field=field,
        )
    raise EnvError(
        f"{kind}_not_finite",
        f"the environment returned {spell(value)} in {field}.",
        f"Look for a division by zero, a log or root of a negative number, or diverging dynamics behind {field}.",
        field=field,
    )


def read_reward(reward: Any, check: bool) -> float:
    """A reward as a float. A one-element array is accepted."""
    if isinstance(reward, float | int | np.floating | np.integer):
        if -REWARD_LIMIT < reward < REWARD_LIMIT:
            return float(reward)
        array = np.asarray(float(reward))
    else:
        array = as_numbers(reward)
    if array.dtype.kind not in "biuf" or array.size != 1:
        raise EnvError(
            "reward_invalid",
            f"the environment returned {summary(reward)} as its reward, not one number.",
            "Return a single float from every branch of step(); sum or weigh several objectives there."
            + f" {AS_VECTOR_ENV.format(array.size)}" * (array.size > 1),
            field="reward",
        )
    if check:
        check_numbers(array.reshape(()), "reward", REWARD_LIMIT, "reward")
    return float(array.reshape(()))


def read_flag(flag: Any, name: str) -> bool:
    """`terminated` or `truncated` as a bool. Raises EnvError for anything else."""
    if isinstance(flag, bool | np.bool_):
        return bool(flag)
    array = as_numbers(flag)
    if array.dtype.kind not in "biuf" or array.size != 1 or array.item() not in (0, 1):
        is_batch = array.dtype.kind in "biuf" and array.size > 1 and np.isin(array, (0, 1)).all()
        raise EnvError(
            "flag_invalid",
            f"the environment returned {summary(flag)} as `{name}`, not True or False.",
            AS_VECTOR_ENV.format(array.size)
            if is_batch
            else "step() must return (obs, reward, terminated, truncated, info), with two booleans.",
            field=name,
        )
    return bool(array.item())


def check_result(result: Any, call: str) -> None:
    """Raise unless `result` has the form that `call`, step or reset, must return."""
    expected = "(obs, reward, terminated, truncated, info)" if call == "step" else "(obs, info)"
    count = len(result) if isinstance(result, tuple | list) else None
    if count == (5 if call == "step" else 2) and isinstance(result[-1], dict | None):
        return
    if count == 4 or call == "reset":
        got = "four values" if call == "step" else "no (obs, info) pair"
        raise old_api(f"{call}() returned {got}")
    raise EnvError("step_invalid", f"step() returned {summary(result)}.", f"Return {expected}, with a dict as info.")


def old_api(symptom: str) -> EnvError:
    """The error of an env that is written for Gym before 0.26."""
    return EnvError(
        "old_gym_api",
        f"{symptom}, which is the old Gym API.",
        "For Gymnasium, make step() return (obs, reward, terminated, truncated, info), splitting `done` in two, "
        "and make reset(self, *, seed=None, options=None) return (obs, info).",
    )


def as_env_error(error: BaseException, call: str) -> EnvError:
    """Any exception that came out of an env's `call`."""
    if isinstance(error, EnvError):
        return error
    text = str(error).strip().partition("\n")[0][:300]
    if isinstance(error, TypeError) and "reset() got an unexpected keyword" in text:
        return old_api("reset() does not take `seed` and `options`")
    frames = traceback.extract_tb(error.__traceback__)
    if "(expected 5, got 4)" in text and "gymnasium" in Path(frames[-1].filename).parts:
        return old_api("step() returned four values")
    return EnvError(
        "env_raised",
        f"the environment's {call}() raised {type(error).__name__}: {text}",
        "Fix it at the last line of the env's traceback. For a flaky simulator, set guards.on_env_fault=reset.",
        "".join(traceback.format_exception(error)),
    )


def as_numbers(value: Any) -> np.ndarray:
    """`value` as an array, of dtype object if it is no regular block of numbers."""
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (ValueError, TypeError):
        return np.array(None)
    return _unboxed(array) if array.dtype.kind == "O" else array


def _unboxed(array: np.ndarray) -> np.ndarray:
    """Numbers held as objects, as in a row of a table with mixed columns. Text is never read as a number."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        plain = np.array(array.tolist())
        if plain.dtype.kind in "biufc":
            return plain
        if all(isinstance(item, numbers.Real | Decimal | np.bool_) for item in plain.flat):
            return plain.astype(np.float64)
    return array


def summary(value: Any) -> str:
    """A short description of any value, for a message."""
    if isinstance(value, np.ndarray) and value.size != 1:
        return f"an array of shape {value.shape}"
    if isinstance(value, tuple | list) and len(repr(value)) > 60:
        return f"a {type(value).__name__} of {len(value)} values"
    return repr(value)[:60]


def trend(name: str, values: Sequence[float]) -> str | None:
    """The recent course of one feature, oldest value first."""
    if len(values) < 2:
        return None
    start = len(values) - 1
    while start and abs(values[start - 1]) < abs(values[start]):
        start -= 1
    if start < len(values) - 1 and abs(values[-1]) > 10 * max(abs(values[start]), 1):
        steps = len(values) - 1 - start
        return f"{name} grew from {spell(values[start])} to {spell(values[-1])} over the last {steps} steps"
    return f"{name} lay between {spell(min(values))} and {spell(max(values))} over the last {len(values)} steps"
