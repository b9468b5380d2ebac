"""EnvPool takes its seed when it is built, and ignores the one that reset() is given."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from rlrun.guards.diagnostics import Diagnostic


def is_pool(env: Any) -> bool:
    """Whether it is one of EnvPool's envs."""
    return any(base.__module__.partition(".")[0] == "envpool" for base in type(env).__mro__)


def fixed_seed() -> Diagnostic:
    """The warning for a pool that cannot follow the run's seed."""
    message = (
        "this EnvPool keeps the seed that it was built with, so its episodes do not follow the run's seed, "
        "and resume and explain may not repeat them."
    )
    hint = "Give the factory an argument `seed` that it passes to envpool.make, and leave it out of env.kwargs."
    return Diagnostic("seed_ignored", message, hint, "env")


class SeededPool(VectorEnv):
    """A pool that is built anew for each seed, so that it follows the run's seed and can be replayed."""

    def __init__(self, pool: Any, build: Callable[[int], Any]) -> None:
        self.pool = pool
        self._build = build
        self.num_envs = pool.num_envs
        self.is_async = pool.is_async
        self.metadata = dict(pool.metadata)
        self.render_mode = pool.render_mode
        self.max_episode_steps = pool.config.get("max_episode_steps")
        self.single_observation_space = pool.single_observation_space
        self.single_action_space = pool.single_action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """With a seed, it builds a new pool."""
        if seed is not None:
            self.pool.close()
            self.pool = self._build(seed)
        return self.pool.reset(options=options)

    def step(self, actions: Any) -> Any:
        return self.pool.step(actions)

    def render(self) -> Any:
        return self.pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        self.pool.close()
