"""The Gymnasium env around a `reset` and a `step` function."""

import copy
import math
import numbers
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Protocol

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.config.objects import name_in_module
from rlrun.envs.compiled.memory import FAILED, LENGTH, LIMIT, REWARD, STEP, TERMINATED, TRUNCATED, Places
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import as_numbers, read_flag, read_reward, summary

RETURNS = "(observation, reward, terminated), and perhaps truncated"


class MachineCode(Protocol):
    """An env's functions, compiled, and bound to one copy's memory."""

    address: int  # of the C function `int64 (double *memory, int64 seed)`

    def __call__(self, seed: int) -> int:
        """Reset with `seed`, or take a STEP. Returns the bits that report on it."""

    def generator(self) -> np.random.Generator:
        """One that goes on from the bits in the memory."""


class CompiledEnv(gym.Env[Any, Any]):
    """The base of what `compiled_env` returns. It runs the functions as plain Python until it is given `code`."""

    functions: ClassVar[Mapping[str, Callable[..., Any]]]  # reset, step and perhaps render
    takes: ClassVar[Mapping[str, tuple[str, ...]]]  # the settings of each function
    defaults: ClassVar[Mapping[str, float]]
    places: ClassVar[Places]
    default_limit: ClassVar[int | None]

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        # Pickle and messages go by a class's name, which `Name = compiled_env(...)` gives only to the module.
        if type(self).__name__ == CompiledEnv.__name__ and (name := name_in_module(type(self))):
            type(self).__name__ = type(self).__qualname__ = name
        self.render_mode = render_mode
        self.observation_space = copy.copy(self.observation_space)  # each space has a generator
        self.action_space = copy.copy(self.action_space)
        for name, part in (("observation_space", self.places.obs), ("action_space", self.places.action)):
            if math.prod(getattr(self, name).shape or ()) != part.stop - part.start:
                raise UsageError(f"{type(self).__name__} changes the size of its {name}. Give that to compiled_env.")
        self.memory = np.zeros(self.places.state.stop)
        self.code: MachineCode | None = None
        known = {"max_episode_steps": self.default_limit, **self.defaults}
        for name, value in (known | settings).items():
            if name not in known:
                raise UsageError(f"The env has no setting {name}.{did_you_mean(name, known)}")
            self._check_not_hidden(name)
            setattr(self, name, value)

    def _check_not_hidden(self, name: str) -> None:
        """A setting is a property on the memory, which is all that machine code reads."""
        found = [vars(kind)[name] for kind in type(self).__mro__ if name in vars(kind)]
        if len(found) > 1 or not isinstance(found[0], property):
            raise UsageError(
                f"{type(self).__name__}.{name} is set on the class, where the env's functions cannot see it. "
                f"Set env.kwargs.{name}, or call super().__init__({name}=...)."
            )

    @property
    def state(self) -> np.ndarray:
        """The functions' `state`, as a view of the memory."""
        return self.memory[self.places.state]

    @state.setter
    def state(self, values: Any) -> None:
        self.memory[self.places.state] = values

    @property
    def max_episode_steps(self) -> int | None:
        """The length at which an episode is truncated, if any."""
        return int(self.memory[LIMIT]) or None

    @max_episode_steps.setter
    def max_episode_steps(self, steps: int | None) -> None:
        if steps is not None and not is_count(steps):
            raise UsageError(f"max_episode_steps must be a whole number from 1, or None, not {steps!r}.")
        self.memory[LIMIT] = steps or 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """As Gymnasium's, without options."""
        if options:
            raise UsageError("A compiled env's reset takes no options. Give its functions settings instead.")
        if self.code:
            if seed is not None and not 0 <= seed < 2**63:
                raise ValueError(f"A compiled env's seed must lie from 0 to below 2**63, not {seed}.")
            self._run(self.code, int(self.np_random.integers(2**63)) if seed is None else seed)
        else:
            super().reset(seed=seed)
            self._reset(self.np_random)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """As Gymnasium's, with an empty info."""
        self.memory[self.places.action] = action if type(action) is int else np.ravel(action)
        bits = self._run(self.code, STEP) if self.code else self._step(self.np_random)
        return self._observation(), self.memory.item(REWARD), bool(bits & TERMINATED), bool(bits & TRUNCATED), {}

    def render(self) -> Any:
        """The image of the `render` function, if there is one and a render mode."""
        return self._call("render", self.state.copy()) if self.render_mode and "render" in self.functions else None

    def _run(self, code: MachineCode, seed: int) -> int:
        before = self.memory.copy()
        bits = code(seed)
        if bits & FAILED:
            # Machine code has no traceback, so Python does the same again and says what went wrong.
            self.memory[:] = before
            if seed == STEP:
                self._step(code.generator())
            else:
                self._reset(np.random.default_rng(seed))
            place = place_of(self.functions["step" if seed == STEP else "reset"])
            raise RuntimeError(f"{place} failed once compiled, though it does not as plain Python")
        return bits

    def _call(self, name: str, *arguments: Any) -> Any:
        return self.functions[name](*arguments, *(getattr(self, setting) for setting in self.takes[name]))

    def _reset(self, rng: np.random.Generator) -> None:
        self.memory[LENGTH] = 0
        self.memory[self.places.state] = 0
        self._store(self._call("reset", self.state, rng), "reset")

    def _step(self, rng: np.random.Generator) -> int:
        memory = self.memory
        space = self.action_space
        action = memory[self.places.action].astype(np.float64 if isinstance(space, spaces.Box) else np.int64)
        given = int(action[0]) if isinstance(space, spaces.Discrete) else action.reshape(space.shape or 1)
        result = self._call("step", self.state, given, rng)
        if not isinstance(result, tuple) or len(result) not in (3, 4):
            self._refuse("step_invalid", "step", f"{summary(result)}", f"Return {RETURNS}.")
        self._store(result[0], "step")
        memory[REWARD] = read_reward(result[1], check=False)
        memory[LENGTH] += 1
        truncated = 0 < memory[LIMIT] <= memory[LENGTH] or (len(result) == 4 and read_flag(result[3], "truncated"))
        return TERMINATED * read_flag(result[2], "terminated") | TRUNCATED * bool(truncated)

    def _store(self, obs: Any, name: str) -> None:
        values = as_numbers(obs)
        shape = self.observation_space.shape or ()
        if values.dtype.kind not in "biuf":
            self._refuse("obs_invalid", name, f"{summary(obs)} as its observation", "Return numbers.")
        if values.size != math.prod(shape) or (values.ndim > 1 and values.shape != shape):
            got = f"an observation of shape {values.shape}, but observation_space has {shape}"
            self._refuse("obs_shape", name, got, "Return that shape from every branch, or correct the space.")
        self.memory[self.places.obs] = values.ravel()

    def _refuse(self, code: str, name: str, what: str, hint: str) -> NoReturn:
        field = "obs" if code.startswith("obs") else None
        raise EnvError(code, f"{place_of(self.functions[name])} returned {what}.", hint, field=field)

    def _observation(self) -> Any:
        values = self.memory[self.places.obs]
        space = self.observation_space
        assert space.dtype is not None
        if space.dtype.kind == "f":
            return values.astype(space.dtype).reshape(space.shape)
        with np.errstate(invalid="ignore"):
            cast = values.astype(space.dtype)
        # What the cast would change stays as it is, for the guards to see.
        return (cast if np.array_equal(cast, values) else values.copy()).reshape(space.shape)[()]


def place_of(function: Callable[..., Any]) -> str:
    """A function's name, file and line, for a message."""
    code = function.__code__
    return f"{function.__name__}() ({Path(code.co_filename).name}, line {code.co_firstlineno})"


def is_count(value: Any) -> bool:
    """Whether it is a whole number from 1."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0
