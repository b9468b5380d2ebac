"""What goes to and from a worker at each step. Pickling a small array costs as much as a simple env's step."""

from typing import Any

import numpy as np

from rlrun.envs.info import number
from rlrun.envs.wrappers.watch import OWN_SCORE


def encoded(value: Any) -> tuple[Any, ...]:
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value.tobytes(), value.dtype.str, value.shape
    return (value,)


def decoded(sent: tuple[Any, ...]) -> Any:
    return sent[0] if len(sent) == 1 else np.ndarray(sent[2], sent[1], bytearray(sent[0]))


def split_result(result: Any) -> tuple[Any, tuple[Any, ...] | None]:
    """The encoded observation and the rest of what step or reset returned; or anything else whole, and None."""
    if not (isinstance(result, tuple | list) and len(result) > 1 and isinstance(result[-1], dict)):
        return (result,), None
    plain = [value.item() if type(value) in (np.float64, np.float32, np.bool_) else value for value in result[1:-1]]
    return encoded(result[0]), (*plain, _needed(result[-1]))


def _needed(info: dict[Any, Any]) -> dict[Any, Any]:
    """An info without what rlrun does not read, such as handles that cannot leave the process."""
    kept = {}
    for key, value in info.items():
        if key in ("action_mask", "episode_rewards", OWN_SCORE):
            kept[key] = value
        elif isinstance(value, float):
            kept[key] = float(value)
        elif isinstance(value, dict):
            if nested := _needed(value):
                kept[key] = nested
        elif (plain := number(value)) is not None:
            kept[key] = plain
    return kept
