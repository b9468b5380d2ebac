"""Keys that all environments share, and those of Gymnasium envs."""

from dataclasses import dataclass
from typing import Any, ClassVar

from rlrun.config.keys import Option, key


@dataclass(frozen=True)
class EnvConfig(Option):
    # The class in rlrun.training.tasks that runs this kind, named so that the config needs no torch.
    task: ClassVar[str]

    num_envs: int = key(8, "Env copies per rank; for batched problems, instances per iteration.", low=1)


@dataclass(frozen=True)
class GymEnv(EnvConfig):
    task = "gym:GymTask"

    id: str = key(
        "CartPole-v1",
        "A registered id, `package.module:Name` or `./file.py:Name`; a class or a factory.",
        path=True,
    )
    kwargs: dict[str, Any] = key({}, "Arguments for the env.")
    wrappers: list[Any] = key(
        [],
        "Wrappers, innermost first: each a name or `{id: Name, kwargs: {...}}`. Bare names are Gymnasium's.",
        path=True,
    )
    vectorization: str = key("sync", "`async` gives each copy a process.", choices=("sync", "async"))
    timeout: float = key(30.0, "Seconds an async copy may take to answer before it counts as hung.", above=0)
