"""A kind of env of the user's own."""

from rlrun.algos.ranks import Ranks
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.config.sections.env import TaskEnv
from rlrun.errors import UsageError
from rlrun.guards.records import Warn
from rlrun.training.tasks.task import Task


def users_task(config: Config, ranks: Ranks, warn: Warn) -> Task:
    """The Task that `env=task` names."""
    assert isinstance(config.env, TaskEnv)
    part = Part(config.env.id, config.env.kwargs, "env.id")
    kind = part.load()
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UsageError(f"env.id={part.id} is no subclass of rlrun.Task. For a Gymnasium env, use env=gym.")
    task: Task = part.build(config, ranks, warn)
    if not hasattr(task, "config"):
        raise UsageError(f"env.id={part.id} must call super().__init__(config, ranks, warn) in its __init__.")
    return task
