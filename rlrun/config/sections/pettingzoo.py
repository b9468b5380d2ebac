"""Keys of envs with several agents, as PettingZoo and RLlib write them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Sections, key
from rlrun.config.sections.env import GymEnv
from rlrun.errors import UsageError, did_you_mean

SHARING = ("separate", "shared")
SELF_PLAY_KEYS = ("pool_size", "pool_share", "self_play_entropy")
POLICIES_DOC = (
    "`separate` (one policy per agent), `shared` (one per set of equal spaces), "
    "or a mapping from agent names or patterns to policy names."
)


def check_policies(policies: Any) -> None:
    """Refuse a malformed `env.policies`."""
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
    """A multi-agent env with the parallel or the AEC API."""

    task = "rlrun.training.tasks.pettingzoo:PettingZooTask"
    example_id = "mpe2.simple_spread_v4:parallel_env"

    id: str = key("", "`package.module:Name` or `./file.py:Name` of a parallel or AEC env or its factory.", path=True)
    vectorization: str = key("sync", "`async` steps the copies in worker processes.", choices=("sync", "async"))
    policies: Any = key("separate", POLICIES_DOC)
    self_play: bool | None = key(
        None, "Train and evaluate [as a game](../guide/agents.md#self-play); null does so for zero-sum games of turns."
    )
    pool_size: int = key(8, "In self-play, the most earlier policies that are kept as opponents.", low=2, high=1_000)
    pool_share: float = key(0.5, "In self-play, the share of training games against the pool.", low=0, high=1)
    self_play_entropy: float | None = key(
        None, "In self-play, what discrete actions add to `algo.entropy_coef`; null goes by a game's length.", low=0
    )

    def check(self) -> None:
        if not self.id:
            raise UsageError(f"env={self.kind} needs env.id, such as env.id={self.example_id}.")
        check_policies(self.policies)

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield from super().unused(config)
        if self.self_play is False:
            yield " ".join(f"env.{name}" for name in SELF_PLAY_KEYS), "with env.self_play=false"
        elif not hasattr(config.algo, "entropy_coef"):
            yield "env.self_play_entropy", f"with algo={config.algo.name}"


@dataclass(frozen=True)
class RllibEnv(PettingZooEnv):
    """A multi-agent env with RLlib's API."""

    task = "rlrun.training.tasks.pettingzoo:RllibTask"
    example_id = "./file.py:Name"

    id: str = key("", "`package.module:Name` or `./file.py:Name` of a class with MultiAgentEnv's methods.", path=True)
