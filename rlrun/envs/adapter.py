"""What makes an env of another multi-agent interface look like a parallel env."""

from collections.abc import Iterable
from typing import Any

# Observations, rewards, terminations, truncations and infos, each by agent.
Results = tuple[dict[Any, Any], dict[Any, Any], dict[Any, Any], dict[Any, Any], dict[Any, Any]]


class Adapter:
    """`agents` holds those that act next. Whatever an adapter does not define is the env's own."""

    def __init__(self, env: Any, possible_agents: Iterable[Any]) -> None:
        self.env = env
        self.possible_agents = list(possible_agents)
        self.agents: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "get_wrapper_attr"):
            raise AttributeError(name)
        return getattr(self.env, name)
