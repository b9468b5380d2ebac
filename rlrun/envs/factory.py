"""Building one env from its id, arguments and wrappers."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from rlrun.config.objects import adopt, for_another_process
from rlrun.config.parts import Part, instantiated
from rlrun.config.user_code import check_arguments, describe, import_module, load_object, split_reference
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.packages import find_spec, is_registered, register
from rlrun.envs.spaces.graph import with_padded_graph
from rlrun.envs.wrappers.watch import PlayOn, watched
from rlrun.errors import UsageError, did_you_mean, install_hint

# Where the envs of PettingZoo and RLlib list their agents.
AGENT_LISTS = ("possible_agents", "_agent_ids")
# By a word of the error that a missing package causes.
_EXTRAS = {
    "mujoco": "mujoco",
    "box2d": "box2d",
    "pygame": "video",
    "minigrid": "minigrid",
    "ale_py": "atari",
    "opencv": "atari",
}


class IsBatched(UsageError):
    """What was to be one env is a vector env. A task that can step those builds it anew, as a batch."""


@dataclass(frozen=True)
class EnvFactory:
    """Picklable, so that an async worker can build its own copy."""

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Any] = ()
    render: bool = False
    max_nodes: int | None = None  # to which a Graph observation is padded
    play_on: PlayOn = "never"
    # What `id` stood for in the main process, when a worker could not find it by name. It stays pickled until
    # the worker has adopted the run's code, which it may import.
    resolved: bytes = b""
    objects: bytes = b""  # the run's code, and the objects of a notebook that the settings name

    def portable(self) -> "EnvFactory":
        """A factory that also works in another process, for envs registered or defined in a script."""
        resolved: Any = gym.registry.get(self.id)
        # Imported here too: the run records the file, and must know the classes in a worker's answers.
        with self._building():
            source = self._source()
        if self.id.startswith("__main__:"):
            resolved = source
        return dataclasses.replace(self, resolved=cloudpickle.dumps(resolved), objects=for_another_process(self))

    def __call__(self) -> Any:
        if self.objects:
            adopt(self.objects)
        with self._building():
            env = self._build()
            if isinstance(env, VectorEnv):
                with contextlib.suppress(Exception):
                    env.close()
                raise self._batched()
            self._check_kind(env)
            stages = [env]
            for wrapper in self.wrappers:
                env = Part.read(wrapper, "env.wrappers").build(env, home="gymnasium.wrappers")
                stages.append(env)
            return with_padded_graph(self._watched(stages), self.max_nodes)

    def _watched(self, stages: Sequence[Any]) -> Any:
        return watched(stages, self.play_on)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"Building env.id={self.id} failed with {describe(error)}.{_extra(error)}") from error

    def _build(self) -> Any:
        source = self._resolved_source()
        if _is_batched(source, self.kwargs):
            raise self._batched()
        kwargs = instantiated(self.kwargs, "env.kwargs")
        if not callable(source):
            # rlrun's own checks replace Gymnasium's, which would report a fault first and less well.
            rendering = {"render_mode": "rgb_array"} if self.render else {}
            env: Any = gym.make(source, **{"disable_env_checker": True, **kwargs, **rendering})
            if not self.wrappers and type(env) is TimeLimit and type(env.env) is OrderEnforcing:
                env.env = env.env.env  # rlrun always resets first, so this layer would only cost time
            if "max_episode_steps" in kwargs and isinstance(env.unwrapped, CompiledEnv):
                env.unwrapped.max_episode_steps = kwargs["max_episode_steps"]  # which gym.make keeps from it
            return env
        if self.render and takes(source, "render_mode"):
            kwargs["render_mode"] = "rgb_array"
        check_arguments(source, 0, kwargs, "env")
        return source(**kwargs)

    def _resolved_source(self) -> Any:
        return (self.resolved and cloudpickle.loads(self.resolved)) or self._source()

    def _source(self) -> Callable[..., Any] | str:
        place, name = split_reference(self.id)
        if self.id in gym.registry:
            return self.id
        if place.endswith(".py") or all(part.isidentifier() for part in name.split(".")):
            return load_object(self.id, "env.id")
        if name:  # Gymnasium's `module:Name-v0`, whose import registers the id
            import_module(place)
            return name
        if is_registered(self.id):
            return self.id
        if all(part.isidentifier() for part in self.id.split(".")) and "." in self.id:
            return load_object(self.id, "env.id")
        if register(self.id):
            return self.id
        raise UsageError(
            f"env.id={self.id} is not a registered Gymnasium id.{did_you_mean(self.id, gym.registry)} "
            f"If importing a package registers it, write env.id=package:{self.id}. "
            "Your own env goes as ./file.py:Name or package.module:Name."
        )

    def _batched(self) -> IsBatched:
        return IsBatched(f"{self.id} is a vector env, which steps all its copies itself. It needs env=gym.")

    def _check_kind(self, env: Any) -> None:
        if any(getattr(env, name, None) for name in AGENT_LISTS):
            kind = "pettingzoo" if callable(getattr(env, "action_space", None)) else "rllib"
            raise UsageError(f"{self.id} has several agents. Add env={kind}.")
        if hasattr(env, "generate") and not hasattr(env, "reset"):
            raise UsageError(f"{self.id} is a batched tensor problem. Add env=problem.")
        self._require(env, "observation_space", "action_space", "reset", "step")

    def _require(self, env: Any, *names: str) -> None:
        for name in names:
            if getattr(env, name, None) is None:
                raise UsageError(f"{self.id} gave a {type(env).__name__} without `{name}`, which an env must have.")


def creator(entry_point: Any) -> Callable[..., Any]:
    """The class or function that a registered env's entry point is, or names."""
    return entry_point if callable(entry_point) else load_env_creator(entry_point)


def takes(source: Callable[..., Any], name: str) -> bool:
    """Whether it accepts a keyword argument of that name."""
    parameters = inspect.signature(source).parameters
    return name in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _is_batched(source: Any, kwargs: Mapping[str, Any]) -> bool:
    """As far as that is known without building it."""
    if not callable(source):
        spec = find_spec(source) if isinstance(source, str) else source
        if not spec.entry_point:
            return True
        source = creator(spec.entry_point)
        kwargs = {**spec.kwargs, **kwargs}
    if isinstance(source, type) and issubclass(source, VectorEnv | gym.Env):
        return issubclass(source, VectorEnv)
    if str(getattr(source, "__module__", "")).startswith("envpool."):
        return True
    count = inspect.signature(source).parameters.get("num_envs")
    return count is not None and count.default is count.empty and "num_envs" not in kwargs


def _extra(error: BaseException) -> str:
    text = str(error).lower()
    missing = isinstance(error, gym.error.DependencyNotInstalled | ImportError)
    extras = [extra for word, extra in _EXTRAS.items() if word in text]
    return f" {install_hint(extras[0])}" if missing and extras else ""
