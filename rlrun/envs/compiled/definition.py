"""From a user's functions and spaces to an env's class."""

import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.envs.compiled.env import CompiledEnv, is_count, place_of
from rlrun.envs.compiled.memory import Places
from rlrun.errors import UsageError

_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_ARGUMENTS = {"reset": ("state", "rng"), "step": ("state", "action", "rng"), "render": ("state",)}
_TAKEN = {*dir(CompiledEnv), *CompiledEnv.__annotations__, "memory", "code", "observation_space", "action_space"}
MAX_STATE_SIZE = 10_000_000


def compiled_env(
    reset: Callable[..., Any],
    step: Callable[..., Any],
    *,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    state_size: int,
    max_episode_steps: int | None = None,
    render: Callable[..., Any] | None = None,
) -> type[CompiledEnv]:
    """The class of a Gymnasium env that `env.vectorization=compiled` can turn into machine code.

    `reset(state, rng)` returns the observation, and `step(state, action, rng)` that, the reward and whether the episode
    has terminated. Both change `state`, float64 [state_size], in place. Their further parameters, with numbers as
    defaults, are the env's settings. `render(state)` returns an image, and is never compiled.
    """
    for name, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not isinstance(space, _SPACES):
            raise UsageError(f"A compiled env's {name} must be a Box, Discrete, MultiDiscrete or MultiBinary")
    if not (is_count(state_size) and state_size <= MAX_STATE_SIZE):
        raise UsageError(f"state_size must be a whole number from 1 to {MAX_STATE_SIZE:,}, not {state_size!r}")
    given = {"reset": reset, "step": step} | ({"render": render} if render else {})
    functions = {role: getattr(function, "py_func", function) for role, function in given.items()}
    settings = {role: _settings(role, function) for role, function in functions.items()}
    defaults: dict[str, Any] = {}
    for own in settings.values():
        for name, value in own.items():
            if repr(defaults.setdefault(name, value)) != repr(value):
                raise UsageError(f"The setting {name} has two defaults, {defaults[name]} and {value}. Make them equal")
    sizes = (math.prod(space.shape or ()) for space in (action_space, observation_space))
    places = Places.of(len(defaults), *sizes, int(state_size))
    keywords = {"render_mode": None, "max_episode_steps": max_episode_steps} | defaults
    namespace = {
        "__module__": functions["step"].__module__,
        "__init__": _initializer(keywords),
        "metadata": {"render_modes": ["rgb_array"] if render else [], "render_fps": 30},
        "observation_space": observation_space,
        "action_space": action_space,
        "functions": functions,
        "takes": {role: tuple(own) for role, own in settings.items()},
        "defaults": defaults,
        "places": places,
        "default_limit": max_episode_steps,
    }
    for index, (name, value) in enumerate(defaults.items(), places.settings.start):
        namespace[name] = _setting(name, type(value), index)
    return type(CompiledEnv.__name__, (CompiledEnv,), namespace)


def _initializer(keywords: dict[str, Any]) -> Callable[..., None]:
    """An `__init__` whose signature lists the settings, so that a misspelt one is refused with their names."""

    def initialize(self: CompiledEnv, **given: Any) -> None:
        CompiledEnv.__init__(self, **given)

    own, rest = inspect.signature(initialize).parameters.values()
    named = [inspect.Parameter(name, rest.KEYWORD_ONLY, default=value) for name, value in keywords.items()]
    initialize.__signature__ = inspect.Signature([own, *named])  # type: ignore[attr-defined]
    return initialize


def _settings(role: str, function: Any) -> dict[str, Any]:
    """The parameters after those that every such function takes, with their defaults."""
    arguments = _ARGUMENTS[role]
    form = f"{role}({', '.join(arguments)})"
    if not inspect.isfunction(function):
        raise UsageError(f"A compiled env's {role} must be a plain function, {form}, not a {type(function).__name__}")
    parameters = list(inspect.signature(function).parameters.values())
    further = parameters[len(arguments) :]
    is_plain = all(one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) for one in parameters)
    if not is_plain or sum(one.default is one.empty for one in parameters) != len(arguments):
        raise UsageError(f"{place_of(function)} must be {form}, and then only settings such as gravity=9.8")
    settings = {one.name: one.default.item() if isinstance(one.default, np.generic) else one.default for one in further}
    for name, value in settings.items():
        if type(value) not in (bool, int, float):
            raise UsageError(f"The setting {name} of {place_of(function)} must be a number or a boolean")
        if name in _TAKEN:
            raise UsageError(f"{place_of(function)} cannot have a setting called {name}, which the env itself uses")
    return settings


def _setting(name: str, kind: type, index: int) -> property:
    """An attribute that lies in the env's memory, where the compiled functions read it."""

    def get(env: CompiledEnv) -> Any:
        return kind(env.memory[index])

    def put(env: CompiledEnv, value: Any) -> None:
        is_number = isinstance(value, numbers.Real | np.bool_)
        if not is_number or (kind is not float and not (abs(value) <= 2**53 and kind(value) == value)):
            wanted = {float: "a number", int: "a whole number", bool: "true or false"}[kind]
            raise UsageError(f"The setting {name} must be {wanted}, as its default is, not {value!r}.")
        env.memory[index] = value

    return property(get, put)
