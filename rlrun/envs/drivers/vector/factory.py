"""Building one vector env from its id, arguments and wrappers."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlrun.config.parts import Part, instantiated
from rlrun.config.user_code import check_arguments
from rlrun.envs.drivers.vector.atari import native_settings
from rlrun.envs.drivers.vector.envpool import SeededPool, is_pool
from rlrun.envs.drivers.vector.score import with_watched_copies
from rlrun.envs.factory import EnvFactory, creator, takes
from rlrun.envs.packages import find_spec
from rlrun.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class VectorFactory(EnvFactory):
    """`count` copies are asked for. Unless they are `required`, an env of a fixed size may have any number."""

    count: int = 1
    required: bool = True

    def __call__(self) -> Any:
        with self._building():
            env, wrappers = self._build_batch()
            try:
                self._check_size(env)
                env = with_watched_copies(env, self.play_on)
                for wrapper in wrappers:
                    env = _wrapped(env, Part.read(wrapper, "env.wrappers"))
            except BaseException:
                env.close()
                raise
            return env

    def _build_batch(self) -> tuple[Any, Any]:
        source = self._source()
        kwargs = instantiated(self.kwargs, "env.kwargs")
        wrappers = self.wrappers
        if not callable(source):
            spec = find_spec(source)
            if spec.vector_entry_point:
                kwargs, wrappers = native_settings(spec, kwargs, wrappers, self.play_on != "never")
                if self.render and not takes(creator(spec.vector_entry_point), "render_mode"):
                    raise UsageError(f"The vector env of {self.id} cannot render. Add env.vectorization=sync.")
                rendering = {"render_mode": "rgb_array"} if self.render else {}
                arguments = {"num_envs": self.count, **kwargs, **rendering}
                return gym.make_vec(spec, vectorization_mode="vector_entry_point", **arguments), wrappers
            source = creator(spec.entry_point)
            kwargs = spec.kwargs | kwargs
        env, kwargs = self._sized(source, kwargs)
        if not isinstance(env, VectorEnv):
            with contextlib.suppress(Exception):
                env.close()
            raise UsageError(f"{self.id} has no vector env of its own. Set env.vectorization=sync or async.")
        if is_pool(env) and "seed" not in kwargs and takes(source, "seed"):
            env = SeededPool(env, lambda seed: source(**kwargs, seed=seed))
        return env, wrappers

    def _sized(self, source: Callable[..., Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The env, and all the arguments that it was built from."""
        if self.render and takes(source, "render_mode"):
            kwargs = kwargs | {"render_mode": "rgb_array"}
        sized = {"num_envs": self.count} | kwargs
        if "num_envs" in inspect.signature(source).parameters:
            kwargs = sized
        elif takes(source, "num_envs"):
            with contextlib.suppress(TypeError):  # its **kwargs may go to something that does not take the number
                return source(**sized), sized
        check_arguments(source, 0, kwargs, "env")
        return source(**kwargs), kwargs

    def _check_size(self, env: Any) -> None:
        self._require(env, "num_envs", "single_observation_space", "single_action_space")
        if self.required and env.num_envs != self.count:
            raise UsageError(
                f"{self.id} gave a vector env of {env.num_envs:,} copies, but env.num_envs={self.count:,}. "
                f"Set env.num_envs={env.num_envs}, or let rlrun pass it as the argument `num_envs`."
            )
        core = env.unwrapped
        partial = hasattr(core, "recv") and getattr(core, "batch_size", env.num_envs) != env.num_envs
        if partial or getattr(core, "is_async", False):
            raise UsageError(f"{self.id} steps only some of its copies at a time. Leave its batch_size out.")


def _wrapped(env: Any, part: Part) -> Any:
    known = gym.wrappers.vector.__all__
    if part.id.isidentifier() and part.id not in known:
        raise UsageError(
            f"env.wrappers names {part.id}, which gymnasium.wrappers.vector does not have, and this is a vector env."
            f"{did_you_mean(part.id, known)} A wrapper of single envs goes inside the factory that builds the batch."
        )
    wrapper = part.load("gymnasium.wrappers.vector")
    if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
        env = part.build(env, home="gymnasium.wrappers.vector")
        if isinstance(env, VectorEnv):
            return env
    raise UsageError(f"env.wrappers names {part.id}, but a vector env needs a gymnasium.vector.VectorWrapper.")
