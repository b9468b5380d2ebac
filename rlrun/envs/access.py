"""Reaching an env's attributes, methods and own state, through its wrappers and in whichever process it runs."""

import contextlib
import inspect
import io
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym

from rlrun.envs.layers import bare, layers
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import ENV_FAILURES, as_env_error

_ABSENT = object()


class MissingAttribute(UsageError, AttributeError):
    """Neither an env nor any of its wrappers has that name."""


def apply(env: Any, function: Callable[..., Any], *args: Any) -> Any:
    """`function(env, *args)`, run in the process where the env is."""
    return env.apply_remotely(function, *args) if hasattr(type(env), "apply_remotely") else function(env, *args)


def attribute(env: Any, name: str) -> Any:
    """An attribute of an env or of any wrapper inside it, or None."""
    try:
        return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
    except AttributeError:
        return None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """An env's `action_masks`. Where it takes an agent, a function that maps the present agents to masks."""
    method = attribute(env, "action_masks")
    if not callable(method):
        return None
    if hasattr(env, "possible_agents") and inspect.signature(method).parameters:
        return lambda: {agent: method(agent) for agent in env.agents}
    return method


def time_limit(env: Any) -> int | None:
    """The episode length at which Gymnasium's TimeLimit wrapper truncates this env, if it has one."""
    return attribute(env, "max_episode_steps") or attribute(env, "_max_episode_steps")


def time_limits(env: Any) -> list[int]:
    """Every time limit of an env and its wrappers, from the outside in. Of a SyncVectorEnv, those of one copy."""
    limits = []
    for layer in layers(env):
        if isinstance(layer, gym.vector.SyncVectorEnv):
            return time_limits(layer.envs[0])
        name = "_max_episode_steps" if isinstance(layer, gym.wrappers.TimeLimit) else "max_episode_steps"
        if _defines(layer, name) and isinstance(limit := getattr(layer, name), int):
            limits.append(limit)
    return limits


def refuse_same_object(envs: Sequence[Any], name: str) -> None:
    """`name` is what built them."""
    cores = [bare(env.unwrapped) if hasattr(type(env), "unwrapped") else env for env in map(bare, envs)]
    if len(set(map(id, cores))) < len(envs):
        raise UsageError(
            f"{name} returned the same env object twice, so all copies and the evaluation would step one env. "
            "It must build a new env each time: name the class itself, or call it inside the factory."
        )


def _defines(layer: Any, name: str) -> bool:
    """Unlike `hasattr`, false for a wrapper that only passes the name on: setting it there would not reach the env."""
    if type(layer).__module__.startswith("gymnasium.") and not (hasattr(type(layer), name) or hasattr(layer, name)):
        return False  # getattr_static asks for `__dict__`, after which CPython reads each attribute more slowly
    return inspect.getattr_static(layer, name, _ABSENT) is not _ABSENT


def _owner(env: Any, name: str) -> Any:
    stack = list(layers(env))
    owners = [layer for layer in stack if _defines(layer, name)] or [one for one in stack[::-1] if hasattr(one, name)]
    if not owners:
        names = {known for layer in stack for known in dir(layer) if not known.startswith("__")}
        raise MissingAttribute(
            f"The env {type(stack[-1]).__name__} has no attribute {name!r}, and neither has a wrapper."
            + (did_you_mean(name, sorted(names)) or " Define it in the env's class or in its __init__.")
        )
    return owners[0]


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ENV_FAILURES as error:
        blamed = as_env_error(error, name)
        blamed.hint = f"Check {name} in the env, and what it was given; the traceback follows."
        raise blamed from error


def get_attr(env: Any, name: str) -> Any:
    """The attribute of the outermost layer that has it."""
    with _blaming(name):
        return getattr(_owner(env, name), name)


def set_attr(env: Any, name: str, value: bytes) -> None:
    """Set an existing attribute to a pickled value."""
    with _blaming(name):
        setattr(_owner(env, name), name, unpacked(value))


def call(env: Any, name: str, arguments: bytes) -> Any:
    """Call a method with pickled arguments. Without any, an attribute that is no method is returned."""
    found = get_attr(env, name)
    with _blaming(name):
        args, kwargs = unpacked(arguments)
        return found(*args, **kwargs) if callable(found) or args or kwargs else found


def _keepers(env: Any) -> list[Any]:
    """The layers that have a state of their own."""
    return [layer for layer in layers(env) if _defines(layer, "state_dict") and _defines(layer, "load_state_dict")]


def half_kept(env: Any) -> tuple[str, str, str] | None:
    """A layer with one of the two methods: its class's name, the method that it has and the one that it lacks."""
    for layer in layers(env):
        for has, lacks in (("state_dict", "load_state_dict"), ("load_state_dict", "state_dict")):
            if _defines(layer, has) and not _defines(layer, lacks):
                return type(layer).__name__, has, lacks
    return None


def own_state(env: Any) -> bytes | None:
    """A snapshot of every `state_dict()` in the env and its wrappers, or None if there is none."""
    with _blaming("state_dict"):
        states = [layer.state_dict() for layer in _keepers(env)]
    try:
        return packed(states, "the env's state_dict()") if states else None
    except UsageError as error:
        hint = "Leave handles, such as files, sockets and locks, out of state_dict()."
        raise EnvError("env_state_invalid", str(error), hint) from error


def load_own_state(env: Any, state: bytes) -> None:
    """Give the env and its wrappers what `own_state` returned."""
    keepers = _keepers(env)
    with _blaming("load_state_dict"):
        states = unpacked(state)
        for layer, own in zip(keepers, states, strict=True) if len(keepers) == len(states) else ():
            layer.load_state_dict(own)
    if len(keepers) != len(states):
        raise EnvError(
            "env_state_invalid",
            f"the run saved a state_dict() for {len(states)} of the env and its wrappers, and {len(keepers)} have one.",
            "Put them back as they were, or start a new run from these weights with init_from.",
        )


def packed(value: Any, what: str) -> bytes:
    """A copy that later changes do not touch, with every type and bit as it was."""
    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise UsageError(f"{what} cannot be pickled ({error}). Use plain data, such as numbers and arrays.") from error
    return data


def unpacked(data: bytes, persistent_load: Callable[[Any], Any] | None = None) -> Any:
    """`persistent_load` finds the objects that the pickle only refers to."""
    if not isinstance(data, bytes):  # the check of trust looks for pickles among a checkpoint's bytes
        raise UsageError(f"The stored state is damaged: it has a {type(data).__name__} in place of a pickle.")
    unpickler = _Unpickler(io.BytesIO(data))
    if persistent_load:
        unpickler.persistent_load = persistent_load  # type: ignore[method-assign]
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A user's file is imported under a name that ends in a hash of its content, so a repair renames it.
        if module not in sys.modules and (match := re.fullmatch(r"(.+)_[0-9a-f]{12}", module)):
            same_file = re.compile(re.escape(match[1]) + "_[0-9a-f]{12}")
            module = next(filter(same_file.fullmatch, reversed(list(sys.modules))), match[1])
        return super().find_class(module, name)
