"""Which of Gymnasium's envs have a compiled version, and when that may stand in for them. Imports no Gymnasium."""

import sys
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from rlrun.config.schema import Config
from rlrun.config.sections.env import GymEnv
from rlrun.errors import UsageError


class Shipped(NamedTuple):
    """A compiled env, and the Gymnasium class that it stands in for."""

    own: str
    gymnasiums: str
    time_limit: int
    settings: tuple[str, ...] = ()  # besides max_episode_steps


_OWN = "rlrun.envs.compiled"
_THEIRS = "gymnasium.envs.classic_control"
SHIPPED = {
    "CartPole-v1": Shipped(
        f"{_OWN}.cartpole:CartPole", f"{_THEIRS}.cartpole:CartPoleEnv", 500, ("sutton_barto_reward",)
    ),
    "Pendulum-v1": Shipped(f"{_OWN}.pendulum:Pendulum", f"{_THEIRS}.pendulum:PendulumEnv", 200, ("g",)),
    "Acrobot-v1": Shipped(f"{_OWN}.acrobot:Acrobot", f"{_THEIRS}.acrobot:AcrobotEnv", 500),
    "MountainCar-v0": Shipped(
        f"{_OWN}.mountain_car:MountainCar", f"{_THEIRS}.mountain_car:MountainCarEnv", 200, ("goal_velocity",)
    ),
    "MountainCarContinuous-v0": Shipped(
        f"{_OWN}.mountain_car:MountainCarContinuous",
        f"{_THEIRS}.continuous_mountain_car:Continuous_MountainCarEnv",
        999,
        ("goal_velocity",),
    ),
}


def obstacle(env: GymEnv) -> str | None:
    """What the config asks of the env that a compiled one cannot do."""
    if env.wrappers:
        return "env.wrappers"
    if env.id not in SHIPPED:
        return None
    for name, value in env.kwargs.items():
        is_limit = name == "max_episode_steps" and type(value) is int and value > 0
        if not (is_limit or name in SHIPPED[env.id].settings):
            return f"env.kwargs.{name}"
    return f"this program's change to {env.id}" if _is_changed(env.id) else None


def refusal(found: str) -> UsageError:
    """The error for a compiled env that was asked for despite the obstacle `found`."""
    return UsageError(f"env.vectorization=compiled cannot honour {found}. Set env.vectorization=sync.")


def settle_env(config: Config, asked: Collection[str]) -> tuple[Config, list[str]]:
    """The config with the env that it will really train on, and a notice if that is not its preset's.

    `asked` are the keys that the user has set. A compiled env that is among them is refused, and never replaced.
    """
    env = config.env
    if not isinstance(env, GymEnv) or env.vectorization != "compiled":
        return config, []
    if "env.vectorization" in asked:
        if found := obstacle(env):
            raise refusal(found)
    elif found := _preset_obstacle(env, config, asked):
        notice = f"Because of {found}, env={env.name} uses no compiled env here: this run has env.vectorization=sync."
        return replace(config, env=replace(env, vectorization="sync")), [notice]
    return config, []


def stays_compiled(stored_id: object, typed: Collection[str]) -> bool:
    """Whether a stored config's `compiled` counts as asked for. A shipped env gives way to some `typed` keys."""
    reasons = ("env.id", "env.kwargs", "env.wrappers", "trainer.callbacks")
    return str(stored_id) not in SHIPPED or not any(key.startswith(reasons) for key in typed)


def _preset_obstacle(env: GymEnv, config: Config, asked: Collection[str]) -> str | None:
    """Why a preset's compiled env gives way, when the user has not asked for it. Any doubt is reason enough."""
    if "env.id" in asked or env.id not in SHIPPED:
        return "env.id"
    if env.kwargs:
        return "env.kwargs"
    # They may reach for any attribute of Gymnasium's env.
    return obstacle(env) or ("trainer.callbacks" if config.trainer.callbacks else None)


def _is_changed(env_id: str) -> bool:
    """Whether a script has registered the id anew, or replaced a method of its class."""
    shipped = SHIPPED[env_id]
    if gymnasium := sys.modules.get("gymnasium"):
        spec = gymnasium.registry.get(env_id)
        registered = spec and (spec.entry_point, spec.max_episode_steps, spec.kwargs, spec.additional_wrappers)
        if registered != (shipped.gymnasiums, shipped.time_limit, {}, ()):
            return True
    place, _, name = shipped.gymnasiums.partition(":")
    module = sys.modules.get(place)
    members = vars(getattr(module, name)).values() if module else ()
    return any(callable(one) and getattr(one, "__globals__", None) is not vars(module) for one in members)
