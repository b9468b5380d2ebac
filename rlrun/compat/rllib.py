"""Stand-ins for the few names of RLlib that an env's file imports, so that it loads where RLlib is not installed.

They are put into `sys.modules`, since the file itself is to stay as it is. That lasts only for a `with` block, and an
RLlib that can be imported is always left alone.
"""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import gymnasium as gym

_RLLIB = ["env", "env.multi_agent_env", "env.env_context", "utils", "utils.annotations", "utils.typing"]
_TYPES = ["AgentID", "EnvConfigDict", "EnvID", "EnvType", "MultiAgentDict", "MultiEnvDict", "PolicyID"]
_MARKS = ["PublicAPI", "DeveloperAPI", "ExperimentalAPI", "OldAPIStack"]  # decorators that only document


class EnvContext(dict[str, Any]):
    """The one argument of an RLlib env: its settings, with the attributes of an env that runs in the main process."""

    def __init__(self, env_config: Mapping[str, Any], worker_index: int = 0, vector_index: int = 0) -> None:
        super().__init__(env_config)
        self.worker_index = worker_index
        self.vector_index = vector_index
        self.num_workers = 0
        self.remote = False
        self.recreated_worker = False


class MultiAgentEnv(gym.Env[Any, Any]):
    """RLlib's base class, as far as an env itself uses it. A subclass need not call its `__init__`."""

    observation_spaces: Any = None
    action_spaces: Any = None
    observation_space: Any = None
    action_space: Any = None
    agents: Any = ()
    possible_agents: Any = ()
    _agent_ids: Any = frozenset()

    def __init__(self) -> None:
        self._agent_ids = self._agent_ids or set()
        self.agents = self.agents or sorted(self._agent_ids, key=str)
        self.possible_agents = self.possible_agents or list(self.agents)

    def __getattr__(self, name: str) -> Any:
        """The two counts are no properties, since envs for earlier versions of RLlib assign them."""
        if name == "num_agents":
            return len(self.agents)
        if name == "max_num_agents":
            return len(self.possible_agents)
        return object.__getattribute__(self, name)

    def get_agent_ids(self) -> set[Any]:
        """Every agent that the env can have."""
        return set(self._agent_ids or self.possible_agents or self.agents)

    def get_observation_space(self, agent_id: Any) -> Any:
        """That agent's observation space."""
        return space_of(agent_id, self.observation_spaces, self.observation_space)

    def get_action_space(self, agent_id: Any) -> Any:
        """That agent's action space."""
        return space_of(agent_id, self.action_spaces, self.action_space)


def space_of(agent: Any, by_agent: Any, single: Any) -> Any:
    """An agent's space: from a dict by agent, or else from one space that is either by agent or the same for all."""
    if by_agent:
        return dict(by_agent).get(agent)
    return dict(single).get(agent, single) if isinstance(single, Mapping) else single


def _unchanged(decorated: Any) -> Any:
    return decorated


def _override(_: type) -> Callable[[Any], Any]:
    return _unchanged


@contextlib.contextmanager
def rllib_imports() -> Iterator[None]:
    """Within it, a file can import MultiAgentEnv, EnvContext, decorators and type aliases from a missing RLlib."""
    has_ray = "ray" in sys.modules or importlib.util.find_spec("ray")
    names = [*([] if has_ray else ["ray"]), "ray.rllib", *(f"ray.rllib.{name}" for name in _RLLIB)]
    # Every Ray holds RLlib's code, but only ray[rllib] brings dm-tree, without which it cannot be imported.
    has_rllib = "ray.rllib" in sys.modules or (has_ray and importlib.util.find_spec("tree"))
    missing = [] if has_rllib else names
    contents = {"MultiAgentEnv": MultiAgentEnv, "EnvContext": EnvContext, "override": _override}
    contents |= dict.fromkeys(_MARKS, _unchanged)
    for name in missing:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(contents, **dict.fromkeys(_TYPES, Any), __path__=[])
    try:
        yield
    finally:
        for name in missing:
            del sys.modules[name]
