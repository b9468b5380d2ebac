"""Version 1 of the protocol that docs/domains/external.md describes: its words, limits and greeting."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlrun.errors import did_you_mean

VERSION = 1
VERSION_VARIABLE = "RLRUN_PROTOCOL"
MAX_LINE_BYTES = 1 << 16
BYTES_PER_REWARD = 64  # what each step adds to the limit of an `end` line
MAX_OBSERVATION_BYTES = 1 << 26
MAX_ACTION_OUTPUTS = 1 << 20
SEED_RANGE = 1 << 63
WORDS = (b"obs", b"reward", b"final", b"end")
NUMBER_START = re.compile(rb"[^a-z]|nan|inf", re.IGNORECASE)
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
MASK = "action_mask"
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in ("uint8", "float32", "float64")}

HINTS = {
    "external_crash": "Its last lines, if any, follow. The fault is in the program or in how it is started.",
    "external_hang": "The program must flush after each message. If it is only slow, raise env.timeout.",
    "external_stray_output": "Standard output carries only the protocol: print to standard error instead. "
    "The C++ header arranges that.",
    "external_oversized": "Send observations of exactly the declared size, and end each message's line.",
    "external_reward_count": "Give exactly one reward for each action.",
    "external_protocol": "docs/domains/external.md lists the messages and their order.",
}


class Violation(Exception):
    """The program broke the protocol. `what` completes a sentence that starts with the program's name."""

    def __init__(self, code: str, what: str) -> None:
        super().__init__(what)
        self.code = code
        self.what = what


class Array(NamedTuple):
    """One array of an observation. Its name is empty where the program sends a single array without one."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """Its size in a message."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def space(self) -> gym.spaces.Box:
        """The values that it may hold."""
        low, high = (0, 1) if self.name == MASK else (0, 255) if self.dtype.kind == "u" else (-np.inf, np.inf)
        return gym.spaces.Box(low, high, self.shape, self.dtype.type)

    def __repr__(self) -> str:
        return f"{self.dtype} {list(self.shape)} {self.name}".rstrip()


@dataclass(frozen=True)
class Declaration:
    """What a program's greeting says of it."""

    arrays: tuple[Array, ...]  # in the order in which they are sent
    observation_space: gym.Space = field(repr=False)  # a Box, or a Dict of them for named arrays
    action_space: gym.Space
    delayed_rewards: bool


def excerpt(data: bytes | bytearray, limit: int = 80) -> str:
    """The start of a program's output, quoted for a message."""
    return repr(bytes(data[:limit]).decode(errors="replace")) + ("..." if len(data) > limit else "")


def stray(data: bytes | bytearray, expected: str) -> Violation:
    """The violation of output that is no part of the protocol."""
    return Violation("external_stray_output", f"wrote stray output, {excerpt(data)}, {expected}")


def is_message(words: list[bytes]) -> bool:
    """A log line such as "end of level" starts like a message, but goes on in prose."""
    return bool(words) and words[0] in WORDS and all(map(NUMBER_START.match, words[1:2]))


def parse_greeting(line: bytes) -> Declaration:
    """Read `rlrun VERSION {JSON}`, the program's first line."""
    words = line.split(maxsplit=2)
    if len(words) < 2 or words[0] != b"rlrun" or not words[1].isdigit():
        raise stray(line, f"where its greeting 'rlrun {VERSION} {{...}}' was expected")
    if words[1] != b"%d" % VERSION:
        raise Violation(
            "external_protocol",
            f"speaks protocol version {words[1][:20].decode()}, but this rlrun speaks version {VERSION}",
        )
    try:
        fields = _fields(json.loads(b"".join(words[2:])), "the greeting", "observation", "action", "rewards")
        if fields["rewards"] not in ("step", "episode"):
            raise ValueError(f'rewards must be "step" or "episode", not {fields["rewards"]!r}')
        arrays = _arrays(fields["observation"])
        action_space = _action_space(fields["action"])
        _check_mask(arrays, fields["action"].get("choices"))
        boxes: dict[str, gym.Space] = {array.name: array.space for array in arrays}
        observation_space = boxes[""] if "" in boxes else gym.spaces.Dict(boxes)
        return Declaration(arrays, observation_space, action_space, fields["rewards"] == "episode")
    except (ValueError, OverflowError, RecursionError) as error:
        raise Violation("external_protocol", f"sent a bad greeting: {error}") from None


def check_sizes(words: list[bytes], arrays: tuple[Array, ...]) -> None:
    """Raise a Violation unless the words after `obs` or `final` are the sizes of the declared arrays."""
    if not all(word.isdigit() and len(word) <= 30 for word in words):
        raise stray(b" ".join(words), "where an observation's size was expected")
    if len(words) != len(arrays):
        sizes = " ".join(str(array.nbytes) for array in arrays)
        what = f"gave an observation the sizes {excerpt(b' '.join(words))}, but declared {', '.join(map(str, arrays))}"
        raise Violation("external_protocol", f"{what}. Each array needs its own size in bytes: '{sizes}'")
    for size, array in zip(map(int, words), arrays, strict=True):
        if size != array.nbytes:
            code, kind = ("oversized", "oversized") if size > array.nbytes else ("protocol", "undersized")
            what = f"sent an {kind} {'array' if array.name else 'observation'} of {size} bytes"
            raise Violation(f"external_{code}", f"{what}, where the {array} it declared takes {array.nbytes}")


def parse_rewards(words: list[bytes]) -> list[float]:
    """The numbers of a `reward` or `end` message."""
    rewards = []
    for word in words:
        try:
            rewards.append(float(word))
        except ValueError:
            what = f"sent the reward {excerpt(word)}, which is not a number such as -0.5"
            raise Violation("external_protocol", what) from None
    return rewards


def action_message(action: Any) -> bytes:
    """The line that sends an action."""
    return f"action {' '.join(map(str, np.ravel(action).tolist()))}\n".encode()


def _fields(value: Any, name: str, *keys: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a JSON object with {', '.join(keys)}")
    for key in value:
        if key not in keys:
            raise ValueError(f"{name} has the unknown key {key!r}.{did_you_mean(key, keys)}".rstrip("."))
    for key in keys:
        if key not in value:
            raise ValueError(f"{name} lacks {key!r}")
    return value


def _sizes(value: Any, name: str) -> list[int]:
    if not isinstance(value, list) or not value or any(type(n) is not int or n < 1 for n in value):
        raise ValueError(f"{name} must be a list of positive whole numbers, not {value!r:.80}")
    return value


def _arrays(value: Any) -> tuple[Array, ...]:
    if isinstance(value, list) and value:
        arrays = tuple(_named_array(entry, number) for number, entry in enumerate(value, 1))
    elif isinstance(value, dict) and value.keys() & {"dtype", "shape"} and "name" not in value:
        arrays = (_array("", _fields(value, "observation", "dtype", "shape")),)
    else:
        raise ValueError(
            'observation must be {"dtype": ..., "shape": ...}, or a list of these with a "name" in each, '
            f"not {json.dumps(value):.80}"
        )
    name, count = Counter(array.name for array in arrays).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} arrays have the name {name}")
    size = sum(array.nbytes for array in arrays)
    if size > MAX_OBSERVATION_BYTES:
        largest = max(arrays, key=lambda array: array.nbytes)
        what = f"declared oversized observations of {size:,} bytes, with the {largest}"
        raise Violation("external_oversized", f"{what}; the limit is {MAX_OBSERVATION_BYTES:,}")
    return arrays


def _named_array(value: Any, number: int) -> Array:
    name = value.get("name") if isinstance(value, dict) else None
    is_named = isinstance(name, str) and NAME.fullmatch(name)
    fields = _fields(value, f"the array {name if is_named else number}", "name", "dtype", "shape")
    if not is_named:
        raise ValueError(f"an array's name takes letters, digits and _, with no digit first, unlike {name!r:.80}")
    return _array(fields["name"], fields)


def _array(name: str, fields: dict[str, Any]) -> Array:
    whose = f" of {name}" if name else ""
    shape = _sizes(fields["shape"], f"the shape{whose}")
    dtype = DTYPES.get(str(fields["dtype"]))
    if dtype is None:
        raise ValueError(f"the dtype{whose} must be one of {', '.join(DTYPES)}, not {fields['dtype']!r:.80}")
    return Array(name, dtype, tuple(shape))


def _check_mask(arrays: tuple[Array, ...], choices: list[int] | None) -> None:
    for array in arrays:
        if array.name == MASK and not choices:
            raise ValueError(f"{MASK} is for choices, and the actions are real numbers")
        if array.name == MASK and choices and array.shape != (sum(choices),):
            raise ValueError(f"{MASK} needs the shape [{sum(choices)}], for all the choices, not {list(array.shape)}")


def _action_space(value: Any) -> gym.Space:
    if isinstance(value, dict) and value.keys() & {"low", "high"}:
        fields = _fields(value, "action", "low", "high")
        for name, bounds in fields.items():
            if not isinstance(bounds, list) or any(type(n) not in (int, float) for n in bounds):
                raise ValueError(f"{name} must be a list of numbers")
        low, high = (np.array(fields[name], np.float32) for name in ("low", "high"))
        if not low.size or low.shape != high.shape or not (low < high).all():
            raise ValueError("low and high must be equally long, with each low under its high")
        return gym.spaces.Box(low, high)
    choices = _sizes(_fields(value, "action", "choices")["choices"], "choices")
    if sum(choices) > MAX_ACTION_OUTPUTS:
        raise ValueError(f"the choices add up to {sum(choices):,}; the limit is {MAX_ACTION_OUTPUTS:,}")
    return gym.spaces.Discrete(choices[0]) if len(choices) == 1 else gym.spaces.MultiDiscrete(choices)
