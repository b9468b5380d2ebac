"""A kind of env of the user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.algos.ranks import Ranks
from rlrun.collect.checked import CheckedActor, CheckedCollector, contract_fault
from rlrun.collect.collector import Collector
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.config.sections.env import TaskEnv
from rlrun.config.sections.off_policy import OffPolicyAlgo
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Warn
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task


def users_task(config: Config, ranks: Ranks, warn: Warn) -> Task:
    """The Task that `env=task` names, with checks of what its methods give."""
    assert isinstance(config.env, TaskEnv)
    part = Part(config.env.id, config.env.kwargs, "env.id")
    kind = part.load()
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UsageError(f"env.id={part.id} is no subclass of rlrun.Task. For a Gymnasium env, use env=gym.")
    task: Task = part.build(config, ranks, warn)
    if not hasattr(task, "config"):
        raise UsageError(f"env.id={part.id} must call super().__init__(config, ranks, warn) in its __init__.")
    own_collector = task.collector
    own_evaluate = task.evaluate

    def collector(actors: Actors) -> Collector:
        if any(actor.policy.memory_size for actor in actors.values()):
            raise UsageError("env=task carries no recurrent state between steps. Use a model without memory.")
        return CheckedCollector(own_collector(_checked(actors)), task.specs, isinstance(config.algo, OffPolicyAlgo))

    def evaluate(actors: Actors, request: EvalRequest) -> Evaluation:
        return _checked_evaluation(own_evaluate(_checked(actors), request), f"{kind.__name__}.evaluate()")

    task.collector = collector  # type: ignore[method-assign]
    task.evaluate = evaluate  # type: ignore[method-assign]
    return task


def _checked(actors: Actors) -> Actors:
    return {name: CheckedActor(actor) for name, actor in actors.items()}


def _checked_evaluation(result: Any, who: str) -> Evaluation:
    """With NumPy's numbers as Python's, which run.json and the metrics take."""
    hint = "Return rlrun.Evaluation(returns, figures), with one finite return for each episode."
    if not isinstance(result, Evaluation) or not isinstance(result.figures, Mapping):
        raise contract_fault(f"{who} gave a {type(result).__name__}.", hint)
    returns = np.ravel(np.asarray(result.returns, np.float64))
    if not returns.size or not np.isfinite(returns).all():
        raise contract_fault(f"{who} gave {'a NaN or inf return' if returns.size else 'no returns'}.", hint, "returns")
    figures = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in result.figures.items()}
    return Evaluation(returns.tolist(), figures)
