"""Version 1 of the protocol that docs/domains/external.md describes: its words, limits and greeting."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Declaration:
    """What a program's greeting says of it."""

    observation_space: gym.spaces.Box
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
        return Declaration(
            _observation_space(fields["observation"]),
            _action_space(fields["action"]),
            fields["rewards"] == "episode",
        )
    except (ValueError, OverflowError, RecursionError) as error:
        raise Violation("external_protocol", f"sent a bad greeting: {error}") from None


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


def _observation_space(value: Any) -> gym.spaces.Box:
    fields = _fields(value, "observation", "dtype", "shape")
    shape = tuple(_sizes(fields["shape"], "shape"))
    dtype = DTYPES.get(str(fields["dtype"]))
    if dtype is None:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {fields['dtype']!r:.80}")
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_OBSERVATION_BYTES:
        raise Violation(
            "external_oversized",
            f"declared oversized observations of {size:,} bytes; the limit is {MAX_OBSERVATION_BYTES:,}",
        )
    low, high = (0, 255) if dtype.kind == "u" else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, shape, dtype.type)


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
