"""Building SAC and DQN from their config."""

import pkgutil

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.off_policy import Replaying
from rlrun.config.sections.off_policy import OffPolicyAlgo
from rlrun.training.tasks.task import Task


def build(algo: OffPolicyAlgo, setup: Setup, task: Task, backend: str) -> Algorithm:
    reference, kwargs = algo.part
    replaying = Replaying(algo.buffer_size, algo.learning_starts, algo.minibatch_size, algo.updates_per_step)
    algorithm: Algorithm = pkgutil.resolve_name(algo.compiled if backend == "numba" else reference)(
        setup, replaying, **kwargs
    )
    return algorithm
