"""Keys of PettingZoo parallel envs."""

from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import key
from rlrun.config.sections.env import GymEnv
from rlrun.errors import UsageError, did_you_mean

SHARING = ("separate", "shared")
POLICIES_DOC = (
    "`separate` (one policy per agent), `shared` (one per set of equal spaces), "
    "or a mapping from agent names or patterns to policy names."
)


def check_policies(policies: Any) -> None:
    if isinstance(policies, dict):
        for agent, name in policies.items():
            if not isinstance(name, str | int) or name == "":
                raise UsageError(
                    f"env.policies maps an agent or pattern to one policy's name, but {agent} has {name!r}. "
                    "Write it like env.policies='{red_*:red,blue_*:blue}'."
                )
    elif policies not in SHARING:
        raise UsageError(
            f"env.policies must be separate, shared or a mapping from agents to policies, not {policies!r}."
            + did_you_mean(str(policies), SHARING)
        )


@dataclass(frozen=True)
class PettingZooEnv(GymEnv):
    task = "rlrun.training.tasks.pettingzoo:PettingZooTask"

    id: str = key("", "`package.module:Name` or `./file.py:Name` of a parallel env or its factory.", path=True)
    policies: Any = key("separate", POLICIES_DOC)

    def check(self) -> None:
        if not self.id:
            raise UsageError("env=pettingzoo needs env.id, such as env.id=mpe2.simple_spread_v4:parallel_env.")
        check_policies(self.policies)
