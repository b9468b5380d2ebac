"""Keys that all environments share, those of Gymnasium envs, and those of a user's own Task."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from rlrun.config.keys import Need, Option, Sections, key
from rlrun.config.resources import usable_cores
from rlrun.config.sections.pretrain import PretrainConfig
from rlrun.errors import UsageError, did_you_mean

REDUCTIONS = ("sum", "mean", "min", "max")
# The least that an env copy takes, and a process for one.
COPY_BYTES = 2_000
PROCESS_BYTES = 5_000_000
WORKERS_DOC = "The most processes that async copies share; null is one for each core, if they can share."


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

    num_envs: int = key(8, "Env copies per rank; for batched problems, instances per iteration.", low=1, high=1_000_000)

    @property
    def label(self) -> str:
        """Its name in titles: that of the chosen option, or the id where the option names only a kind."""
        given = getattr(self, "id", "")
        return Path(given).name if given and self.name == self.kind else self.name

    @property
    def info_reductions(self) -> Mapping[str, str]:
        """The keys of an info that are taken over the whole episode, and how."""
        return {}

    @property
    def reports_wrapped_return(self) -> bool:
        """Whether an episode's return is the sum of the outermost wrapper's rewards, and not of the env's."""
        return getattr(self, "score", None) == "wrapped"

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if getattr(self, "vectorization", "async") != "async":
            yield "env.timeout env.workers", "without env.vectorization=async"

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        vectorization = getattr(self, "vectorization", None)
        if vectorization == "async" and (workers := min(getattr(self, "workers", None) or 0, self.num_envs)):
            yield Need(f"A process for each of {workers:,} env.workers", workers * PROCESS_BYTES)
        if vectorization in ("sync", "async", "compiled"):
            yield Need(f"Building env.num_envs={self.num_envs:,} copies", self.num_envs * COPY_BYTES)

    def check_pretraining(self, pretrain: PretrainConfig) -> None:
        """Raise UsageError unless its Task can pretrain on this."""
        if not self.stepwise:
            raise UsageError(
                f"pretrain clones decisions step by step, and env={self.name} gives whole solutions at once. "
                "To start from an earlier run, use init_from=RUN."
            )

    def for_evaluation(self, changes: Mapping[str, Any]) -> "EnvConfig":
        """This env with the changes of `eval.env`."""
        if changes:
            raise UsageError(
                f"eval.env.{next(iter(changes))} does not apply to env={self.name}, which cannot build another env "
                "for evaluation. To try a trained policy on other settings, give them to `rlrun eval RUN env.KEY=V`."
            )
        return self


@dataclass(frozen=True)
class GymEnv(EnvConfig):
    """A Gymnasium env."""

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
    vectorization: str = key(
        "sync",
        "`async` steps the copies in worker processes, and `auto` does where there are several cores; `native` takes "
        "the registered id's own vector env; `compiled` takes a [compiled env](../guide/envs.md#compiled-envs).",
        choices=("sync", "async", "auto", "native", "compiled"),
    )
    workers: int | None = key(None, WORKERS_DOC, low=1)
    timeout: float = key(30.0, "Seconds an async copy may take to answer before it counts as hung.", above=0)
    max_nodes: int | None = key(
        None, "The size to which a `Graph` observation is padded; null is the number of actions.", low=1, high=2_000
    )
    score: str | None = key(
        None,
        "Whose return is reported: the env's `own`, or the `wrapped` one that is learnt from. "
        "Null is the env's own, over [the episodes that its wrappers define](../guide/envs.md#the-score).",
        choices=("own", "wrapped"),
    )
    log_info: dict[str, Any] = key(
        {}, "Keys of `info` to take over the whole episode and not from its last step: `{KEY: sum|mean|min|max}`."
    )

    def __post_init__(self) -> None:
        if self.vectorization == "auto":  # the run records what it has become
            object.__setattr__(self, "vectorization", "async" if os.name == "posix" and usable_cores() > 1 else "sync")
        for name, how in self.log_info.items():
            if how not in REDUCTIONS:
                raise UsageError(
                    f"env.log_info.{name} must be one of {', '.join(REDUCTIONS)}, not {how!r}."
                    + did_you_mean(str(how), REDUCTIONS)
                )

    @property
    def info_reductions(self) -> Mapping[str, str]:
        return self.log_info

    def for_evaluation(self, changes: Mapping[str, Any]) -> "GymEnv":
        for name in changes.keys() - {"kwargs", "wrappers"}:
            raise UsageError(
                f"Unknown key eval.env.{name}. The evaluation env takes eval.env.kwargs and eval.env.wrappers; "
                "its own arguments go under eval.env.kwargs."
            )
        kwargs = changes.get("kwargs")
        wrappers = changes.get("wrappers")
        if not isinstance(kwargs, Mapping | None):
            raise UsageError(f"eval.env.kwargs must be a mapping, as in eval.env.kwargs.NAME=VALUE, not {kwargs!r}.")
        if not isinstance(wrappers, list | None):
            raise UsageError(f"eval.env.wrappers must be a list, as in 'eval.env.wrappers=[{wrappers}]'.")
        wrappers = self.wrappers if wrappers is None else wrappers
        return replace(self, kwargs=_merged(self.kwargs, kwargs or {}), wrappers=wrappers)


@dataclass(frozen=True)
class TaskEnv(EnvConfig):
    """The keys of `env=task`."""

    task = "rlrun.training.tasks.custom:users_task"

    id: str = key("", "Your `rlrun.Task`, as `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Arguments after the config, the ranks and the function that warns.")

    def check(self) -> None:
        """It needs a class."""
        if not self.id:
            raise UsageError("env=task needs env.id, such as env.id=./file.py:Name.")

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """The keys that only rlrun's own env copies obey."""
        yield "guards.on_env_fault guards.max_env_resets", "with env=task, whose collector steps its envs itself"


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        old = base.get(name)
        nested = isinstance(old, Mapping) and isinstance(value, Mapping) and "_target_" not in value
        merged[name] = _merged(base[name], value) if nested else value
    return merged
