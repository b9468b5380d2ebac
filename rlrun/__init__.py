"""A configuration-driven runner for reinforcement-learning experiments."""

import importlib
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from rlrun.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

    from rlrun.inference.trained import TrainedPolicy
    from rlrun.runs.folder import Run

# What a part of your own is built from (docs/guide/extending.md), by the module that holds it.
_PUBLIC = {
    "rlrun.algos.algorithm": ("Algorithm", "Setup"),
    "rlrun.algos.estimators": ("Estimator", "Gae", "discounted_sums"),
    "rlrun.algos.objectives": ("Minibatch", "Objective"),
    "rlrun.algos.off_policy": ("OffPolicy", "ReplayConfig"),
    "rlrun.algos.policy_gradient": ("Passes", "PolicyGradient"),
    "rlrun.algos.replay": ("ReplayBuffer", "Transitions"),
    "rlrun.collect.collector": ("Collected", "Collector"),
    "rlrun.collect.rollout": ("FinalObservations", "Rollout", "Targets"),
    "rlrun.compat.rllib": ("rllib_imports",),
    "rlrun.envs.compiled.definition": ("compiled_env",),
    "rlrun.envs.spaces.spec": ("PolicySpec",),
    "rlrun.models.policy": ("Decision",),
    "rlrun.pretrain.stage": ("Pretraining",),
    "rlrun.training.tasks.task": ("EvalRequest", "Evaluation", "Task"),
}
__all__ = ["UsageError", "load_metrics", "load_policy", "load_runs", "train"]

# The imports are late so that `rlrun --help` and config errors need not wait for torch.


def train(
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    env: Any = None,
    model: Any = None,
    callbacks: Sequence[Any] | None = None,
) -> "Run":
    """Train in this process. A bad config raises UsageError; a guard's stop returns a `failed` run.

    `overrides` are a list like ["algo=a2c"], or a mapping of settings whose values may be Python objects.
    `env` is a class or a function that builds an env, `model` an nn.Module's class, and `callbacks` are Lightning's.
    """
    from rlrun.cli.train import train_in_process

    if isinstance(overrides, str):
        raise UsageError(f"Give the overrides as a list, such as {overrides.split()}.")
    objects = {"env": env, "model": model, "trainer.callbacks": callbacks}
    return train_in_process(overrides, {key: value for key, value in objects.items() if value is not None})


def load_policy(
    run_dir: str | PathLike[str], checkpoint: str = "last", overrides: Sequence[str] = (), code: str = "current"
) -> "TrainedPolicy":
    """A run's policy, from its `last` or `best` checkpoint.

    `overrides` change the run's settings: with `env.kwargs.n=31`, the policy acts on that env's spaces.
    `code` is "current" for your files as they are now, or "run" for the copy that the run kept.
    """
    from rlrun.inference import trained

    return trained.load_policy(run_dir, checkpoint, overrides, code)


def load_runs(*dirs: str | PathLike[str]) -> "pd.DataFrame":
    """A row for each run under `dirs` (by default outputs/). Its config and run.json are columns, by dotted keys."""
    from rlrun.analysis import listing

    return listing.load_runs(dirs)


def load_metrics(*dirs: str | PathLike[str]) -> "pd.DataFrame":
    """A row for each row of metrics of the runs under `dirs`. Its `run` is that of `load_runs`."""
    from rlrun.analysis import listing

    return listing.load_metrics(dirs)


def __getattr__(name: str) -> Any:
    if name == "optim":
        return importlib.import_module("rlrun.optim")
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'rlrun' has no attribute {name!r}")
