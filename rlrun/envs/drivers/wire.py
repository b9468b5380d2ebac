"""What goes to and from a worker at each step. Pickling a small array costs as much as a simple env's step."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rlrun.envs.info import number, plain_data
from rlrun.envs.wrappers.score import OWN_SCORE

_REWARDS = (np.float64, float, np.float32)
_FLAGS = (bool, np.bool_)
_OWN_KEYS = ("action_mask", "episode_rewards", OWN_SCORE)


def encoded(value: Any) -> tuple[Any, ...]:
    """An array of numbers as its bytes, dtype and shape, and anything else as it is."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value.tobytes(), value.dtype.str, value.shape
    return (value,)


def decoded(sent: tuple[Any, ...]) -> Any:
    """What `encoded` was given."""
    return sent[0] if len(sent) == 1 else np.ndarray(sent[2], sent[1], bytearray(sent[0]))


class PlainSteps:
    """The commonest results of a round's steps, whose observations go as one array."""

    def __init__(self) -> None:
        self._form: tuple[Any, ...] | None = None
        self._observations: list[bytes] = []
        self._rests: list[tuple[Any, ...]] = []

    def add(self, copy: int, result: Any) -> bool:
        """Whether the result was of that kind. Nothing that the env may still change is kept."""
        if type(result) is not tuple or len(result) != 5:
            return False
        obs, reward, terminated, truncated, info = result
        if not (
            type(obs) is np.ndarray
            and type(info) is dict
            and type(reward) in _REWARDS
            and type(terminated) in _FLAGS
            and type(truncated) in _FLAGS
            and "action_mask" not in info
            and "episode_rewards" not in info
        ):
            return False
        if self._form is None and obs.ndim and obs.dtype.kind in "biuf":
            self._form = obs.dtype, obs.shape
        if (obs.dtype, obs.shape) != self._form:
            return False
        self._rests.append((copy, float(reward), bool(terminated), bool(truncated), _needed(info)))
        self._observations.append(obs.tobytes())
        return True

    def encoded(self) -> tuple[Any, ...]:
        """What `decoded_steps` reads."""
        if not (self._form and self._rests):
            return ()
        dtype, shape = self._form
        return (b"".join(self._observations), dtype.str, (len(self._rests), *shape)), self._rests


def decoded_steps(sent: tuple[Any, ...]) -> Iterable[tuple[int, tuple[Any, ...]]]:
    """Each copy's number and result."""
    if not sent:
        return ()
    copies, *rests = zip(*sent[1], strict=True)
    return zip(copies, zip(decoded(sent[0]), *rests, strict=True), strict=True)


def split_result(result: Any) -> tuple[Any, tuple[Any, ...] | None]:
    """The encoded observation and the rest of what step or reset returned; or anything else whole, and None."""
    if not (isinstance(result, tuple | list) and len(result) > 1 and isinstance(result[-1], dict)):
        return (result,), None
    plain = [value.item() if type(value) in (np.float64, np.float32, np.bool_) else value for value in result[1:-1]]
    info = _needed(result[-1])
    if isinstance(result[0], dict) and "achieved_goal" in result[0]:  # its compute_reward may read more than numbers
        info = plain_data(result[-1]) | {key: value for key, value in info.items() if key in _OWN_KEYS}
    return encoded(result[0]), (*plain, info)


def _needed(info: dict[Any, Any]) -> dict[Any, Any]:
    """An info without what rlrun does not read, such as handles that cannot leave the process."""
    kept = {}
    for key, value in info.items():
        if key in _OWN_KEYS:
            kept[key] = value
        elif isinstance(value, float):
            kept[key] = float(value)
        elif isinstance(value, dict):
            if nested := _needed(value):
                kept[key] = nested
        elif (plain := number(value)) is not None:
            kept[key] = plain
    return kept
