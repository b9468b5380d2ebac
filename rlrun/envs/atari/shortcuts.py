"""Leaving out work of ale-py's env that changes nothing. Frames and rewards stay the same to the last bit."""

import math
import struct
import sys
from typing import Any

import numpy as np
from gymnasium import wrappers

from rlrun.envs.wrappers.watch import stack

# Of ALE's serialised state: where it notes the length of the emulator's part, which ends with the generator's text.
_LENGTH = struct.Struct("<i")
_LENGTH_AT = 24


def take_shortcuts(env: Any) -> None:
    """Only for ale-py's own class, since a subclass may need what is left out."""
    core, *around = stack(env)
    if type(core) is not getattr(sys.modules.get("ale_py.env"), "AtariEnv", None) or core.render_mode == "human":
        return
    if "load_game" not in vars(core) and not getattr(core, "sound_obs", False):
        core.load_game = SeededLoad(core)
    reader = next((layer for layer in around if type(layer) not in (wrappers.OrderEnforcing, wrappers.TimeLimit)), None)
    if type(reader) is wrappers.AtariPreprocessing:
        # It reads the screen itself, and drops the frame that each inner step has coloured in.
        dropped = np.zeros(core.observation_space.shape, np.uint8)
        core._get_obs = lambda: dropped


class SeededLoad:
    """Stands for `load_game`, which a seeded reset calls only to seed the generator, and which takes 0.1 s.

    It restores the state of an earlier load, with the generator of the new seed. Where that state is not laid out
    as expected, the game is loaded as usual.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self._load = env.load_game
        self._settings: tuple[Any, ...] = ()
        self._loaded: Any = None
        self._around: tuple[bytes, bytes] | None = None  # the state before and after its generator

    def __call__(self) -> None:
        env, ale = self.env, self.env.ale
        sticking = ale.getFloat("repeat_action_probability")
        limit = ale.getInt("max_num_frames_per_episode")
        settings = (env._game, env._game_mode, env._game_difficulty, sticking, limit, ale.getInt("frame_skip"))
        seed = ale.getInt("random_seed")
        if settings != self._settings or self._around is None or sticking > 0.5 or seed == -1:
            self._load()
            self._settings = settings
            self._loaded = ale.cloneState(include_rng=True)
            self._around = _around(self._loaded.serialize(), _generator(seed))
            return
        if sticking:
            # No state holds the action that may stick, and a load leaves it at NOOP.
            ale.restoreState(self._loaded)
            for _ in range(math.ceil(math.log(1e-12) / math.log(sticking))):
                ale.act(0)
        before, after = self._around
        state = bytearray(before + _generator(seed) + after)
        _LENGTH.pack_into(state, _LENGTH_AT, len(state) - len(after) - _LENGTH_AT - _LENGTH.size)
        ale.restoreState(type(self._loaded)(bytes(state)))


def _generator(seed: int) -> bytes:
    """A newly seeded std::mt19937, as ALE serialises it."""
    words: Any = np.random.RandomState(seed % 2**32).get_state()
    text = " ".join(map(str, [*words[1].tolist(), words[2]])).encode()
    return _LENGTH.pack(len(text)) + text


def _around(state: bytes, generator: bytes) -> tuple[bytes, bytes] | None:
    before, found, after = state.rpartition(generator)
    expected = len(before) + len(found) - _LENGTH_AT - _LENGTH.size
    return (before, after) if found and _LENGTH.unpack_from(state, _LENGTH_AT) == (expected,) else None
