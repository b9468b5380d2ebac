"""An env and its wrappers as a sequence of layers, and the proxy that lets rlrun see what passes between two."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

# What gym.make adds. They change no observation and no reward.
PLAIN = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# Where the wrappers of Gymnasium and PettingZoo keep what they wrap.
_INNER = ("env", "aec_env", "unwrapped")


class Proxy:
    """Stands for a layer in all but `step` and `reset`. A `gym.Wrapper` would hide the layer's attributes."""

    __slots__ = ("__wrapped__", "reset", "step")

    def __init__(self, layer: Any, step: Callable[..., Any], reset: Callable[..., Any]) -> None:
        object.__setattr__(self, "__wrapped__", layer)
        object.__setattr__(self, "step", step)
        object.__setattr__(self, "reset", reset)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return self if found is self.__wrapped__ else found  # a wrapper may step its `unwrapped`

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.__wrapped__)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A wrapper that copies its env to look ahead gets one whose steps nobody sees."""
        return self.__wrapped__.__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def bare(env: Any) -> Any:
    """The layer that a Proxy stands for, and anything else as it is."""
    return env.__wrapped__ if type(env) is Proxy else env


def insert(proxy: Proxy, outer: Iterable[Any]) -> None:
    """Make each of the `outer` layers that holds the proxy's layer hold the proxy."""
    for layer in outer:
        held = getattr(layer, "__dict__", {})
        held.update({name: proxy for name, value in held.items() if value is bare(proxy)})


def layers(env: Any) -> Iterator[Any]:
    """The wrappers of any library from the outside in, then the env, and then any env that it holds."""
    seen = set()
    while (env := bare(env)) is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        inner = (getattr(env, name, None) for name in _INNER)
        env = next((candidate for candidate in inner if hasattr(candidate, "step")), None)


def layers_of_all_copies(env: Any) -> Iterator[Any]:
    """As `layers`, and then those of each env that a SyncVectorEnv holds."""
    for layer in layers(env):
        yield layer
        for inner in layer.envs if isinstance(layer, gym.vector.SyncVectorEnv) else ():
            yield from layers(inner)


def stack(env: Any, kind: type = gym.Wrapper) -> list[Any]:
    """The env and then its wrappers of that `kind`, from the inside out."""
    found = [bare(env)]
    while isinstance(found[0], kind):
        found.insert(0, bare(found[0].env))  # type: ignore[attr-defined]
    return found


def is_shipped(layer: Any) -> bool:
    """Whether its code is Gymnasium's, PettingZoo's, ale-py's or rlrun's, whose habits are known."""
    return type(layer).__module__.partition(".")[0] in ("gymnasium", "pettingzoo", "ale_py", "rlrun")


def distinct(stacks: Iterable[Iterable[Any]]) -> list[Any]:
    """The layers of several stacks, each once."""
    return list({id(layer): layer for own in stacks for layer in own}.values())
