"""Compiling an env's `reset` and `step` into one C function on its memory."""

import ctypes
import functools
import hashlib
import warnings
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from gymnasium import spaces
from numba import types

from rlrun.envs.compiled import memory as layout
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.compiled.memory import (
    FAILED,
    GENERATOR,
    GENERATOR_WORDS,
    LENGTH,
    LIMIT,
    REWARD,
    STEP,
    TERMINATED,
    TRUNCATED,
)
from rlrun.kernels.compiler import cached, checksum
from rlrun.kernels.envs.compile_errors import check_names, explained
from rlrun.kernels.envs.generator import GENERATOR_TYPE, as_numpy, generator_at, seed_generator
from rlrun.kernels.envs.sources import OPTIONS, FunctionSources
from rlrun.kernels.envs.values import action_at, outcome, settings_at, store_observation, view_at

_SIGNATURE = types.int64(types.CPointer(types.float64), types.int64)
_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)  # without the GIL, in case it never returns
# Each env gets `_advance` with its own values for these. A closure would do, but numba cannot cache one.
OWN: Any = None
reset = step = with_reset_settings = with_step_settings = read_action = OWN
STATE = STATE_SIZE = OBS = OBS_SIZE = OBS_SHAPE = OWN
_BUILT: dict[str, Any] = {}  # which also keeps the machine code alive


def _advance(memory: Any, seed: int) -> int:
    state = view_at(memory, STATE, STATE_SIZE)
    obs = view_at(memory, OBS, OBS_SIZE)
    rng = generator_at(memory, GENERATOR)
    try:
        if seed != STEP:
            seed_generator(memory, GENERATOR, seed)
            memory[LENGTH] = 0
            for i in range(STATE_SIZE):
                memory[STATE + i] = 0
            first = reset(*with_reset_settings((state, rng), memory))
            return 0 if store_observation(obs, OBS_SHAPE, first) else FAILED
        result = step(*with_step_settings((state, read_action(memory), rng), memory))
        fits = store_observation(obs, OBS_SHAPE, result[0])
    except Exception:
        return FAILED
    memory[REWARD], terminated, truncated = outcome(result)
    memory[LENGTH] += 1
    truncated = truncated or 0 < memory[LIMIT] <= memory[LENGTH]
    return TERMINATED * terminated | TRUNCATED * truncated if fits else FAILED


class BoundCode:
    """An env's machine code, on the memory of one of its copies."""

    def __init__(self, env: CompiledEnv, address: int) -> None:
        self.address = address
        self._memory = env.memory
        self._call = functools.partial(_CALL(address), ctypes.c_void_p(env.memory.ctypes.data))

    def __call__(self, seed: int) -> int:
        return self._call(seed)

    def generator(self) -> np.random.Generator:
        """One that goes on from the bits in the memory."""
        return as_numpy(self._memory[GENERATOR : GENERATOR + GENERATOR_WORDS])


def address_of(env: CompiledEnv) -> int:
    """Of the env's C function, which is compiled or loaded as needed. Raises UsageError if numba refuses it."""
    functions = env.functions["reset"], env.functions["step"]
    sources = FunctionSources(*functions)
    for function in sources.functions():
        check_names(function)
    kinds = {name: type(value) for name, value in env.defaults.items()}
    action = env.action_space
    shapes = type(action).__name__, action.shape, env.observation_space.shape
    key = repr((sources.digest, kinds, env.takes, env.places, shapes, own_digest()))
    if key not in _BUILT:
        _BUILT[key] = _compile(env, sources, key)
    return int(_BUILT[key].address)


def _compile(env: CompiledEnv, sources: FunctionSources, key: str) -> Any:
    places = env.places
    space = env.action_space
    index = {setting: place for place, setting in enumerate(env.defaults, places.settings.start)}
    kinds = {setting: numba.typeof(value) for setting, value in env.defaults.items()}
    number = types.float64 if isinstance(space, spaces.Box) else types.int64
    shape = space.shape or (1,)
    action = number if isinstance(space, spaces.Discrete) else types.Array(number, len(shape), "C")
    vector = types.Array(types.float64, 1, "C")
    leading = {"reset": (vector, GENERATOR_TYPE), "step": (vector, action, GENERATOR_TYPE)}
    own: dict[str, Any] = {
        "STATE": places.state.start,
        "STATE_SIZE": places.state.stop - places.state.start,
        "OBS": places.obs.start,
        "OBS_SIZE": places.obs.stop - places.obs.start,
        "OBS_SHAPE": env.observation_space.shape or (1,),
        "read_action": action_at(places.action.start, action, shape),
    }
    signatures = {}
    for role, arguments in leading.items():
        own[role] = sources.jitted(env.functions[role])
        own[f"with_{role}_settings"] = settings_at({index[setting]: kinds[setting] for setting in env.takes[role]})
        signatures[role] = (*arguments, *(kinds[setting] for setting in env.takes[role]))
    name = f"advance_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    function = FunctionType(_advance.__code__, globals() | own, name)
    function.__qualname__ = name

    def make(cache: bool) -> Any:
        return numba.cfunc(_SIGNATURE, cache=cache, **OPTIONS)(function)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)  # such as that a large array cannot be cached
            return cached(make, name, key) if sources.cacheable else make(False)
    except Exception as error:  # numba raises many kinds
        raise explained(error, env, {role: (own[role], signatures[role]) for role in leading}) from None


@functools.cache
def own_digest() -> str:
    """Of this package, which the cache's folder does not otherwise depend on."""
    return checksum([*Path(__file__).parent.glob("*.py"), Path(layout.__file__)])
