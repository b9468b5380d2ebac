"""Evaluations during training, and the best checkpoint."""

from pathlib import Path
from typing import Any

import lightning

from rlrun.guards.records import Fault
from rlrun.runs import checkpoints
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.module import RLModule
from rlrun.training.stopwatch import Stopwatch
from rlrun.training.tasks.task import Task


class Evaluate(lightning.Callback):
    """Rank 0 evaluates every `eval.every` steps and at the end. The figures go into the next row of metrics."""

    def __init__(self, task: Task, module: RLModule, stopwatch: Stopwatch, best_file: Path) -> None:
        self.task, self.module, self.stopwatch, self.best_file = task, module, stopwatch, best_file
        self.best: dict[str, Any] | None = None
        self.last_step = -1
        self.next_step = 0

    def on_train_start(self, *_: Any) -> None:
        self._plan()

    def on_train_batch_end(self, *_: Any) -> None:
        if self.module.steps >= self.next_step:
            self.validate()

    def _plan(self) -> None:
        config = self.task.config
        every = config.eval.every or max(config.total_steps // 10, 1)
        self.next_step = min((self.module.steps // every + 1) * every, config.total_steps)

    def validate(self) -> None:
        """Every rank must call it."""
        module = self.module
        self.last_step = module.steps
        self._plan()
        if module.ranks.rank or not self.task.eval_request(final=False).episodes:
            return
        result = self.evaluate(final=False)
        if self.best is None or result["mean_return"] >= self.best["mean_return"]:
            self.best = {"step": module.steps, "mean_return": result["mean_return"]}
            self.save_best()
        numbers = {key: value for key, value in result.items() if isinstance(value, int | float) and key != "episodes"}
        module.window.add("", {"eval/" + ("return" if k == "mean_return" else k): v for k, v in numbers.items()})

    def save_best(self) -> None:
        checkpoints.save(self.best_file, self.module.weights_checkpoint() | {"best": self.best})

    def evaluate(self, final: bool) -> dict[str, Any]:
        step = 0 if final else self.module.steps
        seed = derive_seed(self.task.config.seed, "evaluation", final or step)
        try:
            with self.stopwatch.paused(), own_globals(seed):
                return self.task.evaluate(self.module.actors, self.task.eval_request(final, step)).as_dict()
        except Fault as fault:
            fault.record.phase = "evaluation"
            raise
