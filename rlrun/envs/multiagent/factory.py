"""Building one env with several agents, in the form of a parallel env."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rlrun.compat.rllib import EnvContext, rllib_imports
from rlrun.config.parts import instantiated
from rlrun.envs.factory import AGENT_LISTS, EnvFactory
from rlrun.envs.multiagent.adapters import AecAdapter, RllibAdapter
from rlrun.envs.multiagent.watch import watched
from rlrun.errors import UsageError


class PettingZooFactory(EnvFactory):
    """For a parallel or an AEC env. Wrappers get the env as it is written."""

    def _watched(self, stages: Sequence[Any]) -> Any:
        return watched(stages, self._adapted(stages[-1]))

    def _adapted(self, env: Any) -> Any:
        return AecAdapter(env) if hasattr(env, "agent_iter") else env

    def _check_kind(self, env: Any) -> None:
        spaces = [getattr(env, name, None) for name in ("observation_space", "action_space")]
        if not all(map(callable, spaces)) and any(hasattr(env, name) for name in (*AGENT_LISTS, "observation_spaces")):
            raise UsageError(
                f"{self.id} has no methods observation_space(agent) and action_space(agent), which a PettingZoo env "
                "needs. If it is written for RLlib, use env=rllib."
            )
        if not hasattr(env, "possible_agents"):
            raise UsageError(f"{self.id} has no possible_agents, so it is no PettingZoo env. Use env=gym for it.")
        self._require(env, "reset", "step")


class RllibFactory(PettingZooFactory):
    """For a class with the methods of RLlib's MultiAgentEnv."""

    def _adapted(self, env: Any) -> Any:
        return RllibAdapter(env)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        with rllib_imports(), super()._building():
            yield

    def _build(self) -> Any:
        source = self._resolved_source()
        if callable(source) and self._takes_config(source):
            return source(EnvContext(instantiated(self.kwargs, "env.kwargs")))
        return super()._build()

    def _takes_config(self, source: Callable[..., Any]) -> bool:
        """RLlib passes an env's settings as one dict. A class may also take them as arguments."""
        first = next(iter(inspect.signature(source).parameters.values()), None)
        if first is None or first.name in self.kwargs or first.kind > first.POSITIONAL_OR_KEYWORD:
            return False
        return first.default is first.empty or bool(re.search("conf|cfg|ctx|context", first.name))

    def _check_kind(self, env: Any) -> None:
        if hasattr(env, "agent_iter") or callable(getattr(env, "action_space", None)):
            raise UsageError(f"{self.id} is a PettingZoo env. Use env=pettingzoo for it.")
        self._require(env, "reset", "step")
