"""Building SAC and DQN from their config."""

import functools
import pkgutil

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.off_policy import OffPolicy, ReplayConfig
from rlrun.config.sections.off_policy import OffPolicyAlgo
from rlrun.training.backends import compile_losses
from rlrun.training.tasks.task import Task


def build(algo: OffPolicyAlgo, setup: Setup, task: Task, backend: str) -> Algorithm:
    """The algorithm that `algo` names, on the `backend` that the run has chosen."""
    reference, kwargs = algo.part
    make = functools.partial(pkgutil.resolve_name(reference), **kwargs)
    replay = ReplayConfig(algo.buffer_size, algo.learning_starts, algo.minibatch_size, algo.updates_per_step)
    algorithm: OffPolicy = make(setup, replay)
    if backend == "numba":
        compile_losses(algorithm, make, task.config)
    return algorithm
