"""Settings that follow from the env and from the length of the run."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from rlrun.collect.random_play import play_at_random
from rlrun.guards.diagnostics import Fault
from rlrun.seeding import own_globals
from rlrun.training.tasks.task import Task


class TaskFacts:
    """The `EnvFacts` of a task."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.total_steps = task.config.total_steps
        self.time_limit = task.time_limit()
        layouts = [spec.actions for spec in task.specs.values()]
        self.box_actions = max((layout.width for layout in layouts if layout.kind == "gaussian"), default=0)

    def random_episode(self, most: int) -> int | None:
        """The length of one random episode, up to `most`. Every seed plays the same one, and so gets equal settings."""
        spare = self.task.spare_copies()
        if spare is None:
            return None
        # Training will meet any fault again, and place it.
        with own_globals(0), contextlib.suppress(Fault), contextlib.closing(spare.build()) as envs:
            envs.seeds = lambda copy, episode: episode
            return next((ended[0].length for ended in play_at_random(envs, most) if ended), most)
        return None


def derive_settings(task: Task, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Fill the null keys of the task's config, and return them. A resumed run keeps those that it has `stored`."""
    config = task.config
    if not config.env.stepwise:
        return {}
    found = dict(config.algo.derived(TaskFacts(task)))
    values = task.ranks.gather({name: stored.get(f"algo.{name}", value) for name, value in found.items()})[0]
    task.config = dataclasses.replace(config, algo=dataclasses.replace(config.algo, **values))
    return {f"algo.{name}": value for name, value in values.items()}
