"""What a vector env says of itself, through its wrappers or through the envs that it holds."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rlrun.compat.frames import calls_of
from rlrun.envs.drivers.vector.envpool import SeededPool, is_pool
from rlrun.envs.layers import bare, layers
from rlrun.errors import UsageError

DECLARE_MODE = 'Set metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that the env follows.'


def outermost(env: Any, name: str) -> Any:
    """An attribute, or None. Vector wrappers do not pass attributes on."""
    return next((found for layer in layers(env) if (found := getattr(layer, name, None)) is not None), None)


def each_has(env: Any, name: str) -> bool:
    """Whether each copy is an ordinary env with that attribute."""
    # Asking for a missing attribute would shut an AsyncVectorEnv's workers down.
    core = env.unwrapped
    return isinstance(core, SyncVectorEnv | AsyncVectorEnv) and all(core.call("has_wrapper_attr", name))


def autoreset_mode(env: Any) -> AutoresetMode | None:
    """The mode that it declares, if any."""
    declared = (env.metadata or {}).get("autoreset_mode") or outermost(env, "autoreset_mode")
    core = bare(env.unwrapped)
    if declared is None and (is_pool(core) or isinstance(core, SeededPool)):
        return AutoresetMode.NEXT_STEP  # EnvPool's only mode
    try:
        return None if declared is None else AutoresetMode(declared)
    except ValueError:
        raise UsageError(f"The vector env's autoreset mode is {declared!r}, which is none. {DECLARE_MODE}") from None


def refuse_undeclared_mode(env: Any, name: str) -> None:
    """An env's results do not always show its mode, and a wrong guess changes every episode's return or length."""
    if autoreset_mode(env) is None:
        raise UsageError(
            f"The vector env {name} does not say when it resets a copy whose episode has ended, and a wrong guess "
            'would give wrong returns. In its class or factory, set metadata = {"autoreset_mode": MODE}. MODE is '
            '"SameStep" if the step that ends an episode returns the first observation of the next, "NextStep" if '
            'the step after it does and ignores its action, and "Disabled" if only reset() begins an episode.'
        )


def batch_masks(env: Any) -> Callable[[], Any] | None:
    """A function that gives every copy's mask."""
    if callable(method := outermost(env, "action_masks")):
        return method
    return (lambda: env.unwrapped.call("action_masks")) if each_has(env, "action_masks") else None


def batch_time_limit(env: Any) -> int | None:
    """The episode length at which it truncates, if that is known."""
    if each_has(env, "_max_episode_steps"):
        return int(max(env.unwrapped.call("_max_episode_steps")))
    limit = outermost(env, "max_episode_steps") or getattr(outermost(env, "spec"), "max_episode_steps", None)
    return limit if isinstance(limit, int) else None


def copy_that_raised(env: Any, error: BaseException) -> int | None:
    """Known only where the copies are envs in this process."""
    places = {id(one): index for index, one in enumerate(getattr(env.unwrapped, "envs", None) or ())}
    owners = (id(call.owner) for call in calls_of(error))
    return next((places[owner] for owner in owners if owner in places), None)
