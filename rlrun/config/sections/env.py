"""Keys that all environments share, and those of Gymnasium envs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from rlrun.config.keys import Option, key


@dataclass(frozen=True)
class EnvConfig(Option):
    """A kind of env declares here what the core must know of it before torch is imported."""

    task: ClassVar[str]  # its Task, as `module:Name`
    policy_builder: ClassVar[str | None] = None  # a `module:function` that stands in for the model's own
    default_algo: ClassVar[str | None] = None
    stepwise: ClassVar[bool] = True  # decisions come one step at a time, and not as whole batches of tensors
    # One instance can be solved several times, as decode modes and the baselines that compare solutions do.
    decodes: ClassVar[bool] = False
    # What its observations may hold, for the models that need images or a graph, and the model to advise instead.
    may_give: ClassVar[tuple[str, ...]] = ("images", "a graph")
    suited_model: ClassVar[str] = "mlp"

    num_envs: int = key(8, "Env copies per rank; for batched problems, instances per iteration.", low=1)

    @property
    def label(self) -> str:
        """Its name in titles: that of the chosen option, or the id where the option names only a kind."""
        given = getattr(self, "id", "")
        return Path(given).name if given and self.name == self.kind else self.name


@dataclass(frozen=True)
class GymEnv(EnvConfig):
    task = "rlrun.training.tasks.gym:GymTask"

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
