"""Keys of PettingZoo parallel envs."""

from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import key
from rlrun.config.sections.env import GymEnv
from rlrun.errors import UsageError


@dataclass(frozen=True)
class PettingZooEnv(GymEnv):
    task = "pettingzoo:PettingZooTask"

    id: str = key(
        "", "`package.module:Name` or `./file.py:Name` of a parallel env or its factory.", path=True
    )
    policies: Any = key(
        "separate",
        "`separate` (one policy per agent), `shared` (one per set of equal spaces), "
        "or a mapping from agent names or patterns to policy names.",
    )

    def check(self) -> None:
        if not self.id:
            raise UsageError(
                "env=pettingzoo needs env.id, such as env.id=mpe2.simple_spread_v4:parallel_env."
            )
        if not isinstance(self.policies, dict) and self.policies not in ("separate", "shared"):
            raise UsageError(
                f"env.policies must be separate, shared or a mapping from agents to policies, not {self.policies!r}."
            )
