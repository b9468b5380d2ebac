"""Keys of batched tensor problems, such as TSP and CVRP."""

from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import key
from rlrun.config.sections.env import EnvConfig
from rlrun.errors import UsageError

DECODE_MODES = ("greedy", "sample", "multistart", "augment")
ROUTING_IDS = {"rlrun.envs.routing.tsp:TSP": "tsp", "rlrun.envs.routing.cvrp:CVRP": "cvrp"}


@dataclass(frozen=True)
class ProblemEnv(EnvConfig):
    task = "routing:RoutingTask"

    id: str = key("", "The problem's class, as `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Further arguments for the problem.")
    num_nodes: int = key(20, "Nodes per instance; for CVRP, customers.", low=2)
    num_starts: int = key(10, "Solutions sampled per instance, each from another first node.", low=1)
    decode: str = key("greedy", "How evaluation builds solutions.", choices=DECODE_MODES)

    @property
    def routing_kind(self) -> str | None:
        """`tsp` or `cvrp`, or None for a user's own problem."""
        return ROUTING_IDS.get(self.id)

    def check(self) -> None:
        if not self.id:
            raise UsageError("env=problem needs env.id, such as env.id=./file.py:Name.")
