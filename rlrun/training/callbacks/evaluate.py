"""Evaluations during training, and the best checkpoint."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import lightning

from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.runs import checkpoints
from rlrun.runs.baseline import VALIDATION_RETURN
from rlrun.runs.eval_metric import RETURN, EvalMetric, eval_metrics
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.baseline import Baseline
from rlrun.training.module import RLModule
from rlrun.training.stopwatch import Stopwatch
from rlrun.training.tasks.task import EvalRequest, Evaluation, Task


def check_evaluation(task: Task, module: RLModule) -> None:
    """Before training, find an `eval.env` that does not fit or an `eval.metric` that is not reported."""
    config = task.config
    with _evaluating(derive_seed(config.seed, "evaluation", "check")):
        task.check_evaluation()
        if config.eval.metric != RETURN:
            episodes = task.eval_request(final=False).episodes or task.default_episodes[0]
            EvalMetric(config.eval.metric).require(task.evaluate(module.actors, EvalRequest(False, episodes)).as_dict())


@contextlib.contextmanager
def _evaluating(seed: int) -> Iterator[None]:
    try:
        with own_globals(seed):
            yield
    except Fault as fault:
        fault.record.phase = "evaluation"
        raise


class Evaluate(lightning.Callback):
    """Rank 0 evaluates every `eval.every` steps and at the end. The figures go into the next row of metrics."""

    def __init__(self, task: Task, module: RLModule, stopwatch: Stopwatch, best_file: Path) -> None:
        self.task = task
        self.module = module
        self.stopwatch = stopwatch
        self.best_file = best_file
        self.metric = EvalMetric(task.eval_metric, task.config.eval.mode)
        self._result: dict[str, Any] | None = None  # of the latest evaluation
        self.best: dict[str, Any] | None = None
        self.last_step = -1
        self.next_step = 0
        self.baseline: Baseline | None = None
        self._baseline_metrics: dict[str, float] = {}

    def prepare_baseline(self) -> None:
        """Load `eval.baseline` and play its validation episodes, once for all evaluations."""
        if self.task.config.eval.baseline is not None:
            self.baseline = Baseline(self.task)
            self._baseline_metrics = {VALIDATION_RETURN: self.baseline.validate()}

    def on_train_start(self, *_: Any) -> None:
        """Plan the first validation."""
        self._plan()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Validate if that is due, and stop at trainer.stop_at or short of trainer.must_reach."""
        if self.module.steps >= self.next_step:
            self.validate()
            if self._reached_goal() or self._is_lost():
                trainer.should_stop = True

    def _reached_goal(self) -> bool:
        goal = self.task.config.trainer.stop_at
        if goal is None or self._result is None:
            return False
        value = self.metric.value(self._result)
        if value is None or not self.metric.reaches(value, goal):
            return False
        if cut := self.metric.cut_episodes(self._result):
            message = f"an evaluation reached trainer.stop_at={goal:g} with {cut:,} cut episodes, so training goes on."
            hint = "Raise eval.max_episode_steps, or give the env a time limit, at which an episode counts as whole."
            self.task.warn(Diagnostic("stop_at_cut_episodes", message, hint, "env", "trainer.stop_at"))
        return not cut

    def _is_lost(self) -> bool:
        config = self.task.config
        bar = config.trainer.must_reach
        if bar is None or self.best is None or self.module.steps < config.total_steps / 2:
            return False
        return not self.metric.reaches(self.best.get("value", self.best["mean_return"]), bar)

    def _plan(self) -> None:
        config = self.task.config
        every = config.eval.every or max(config.total_steps // 10, 1)
        self.next_step = min((self.module.steps // every + 1) * every, config.total_steps)

    def validate(self) -> None:
        """Play the validation episodes, and keep the weights if they are the best. Every rank must call it."""
        module = self.module
        self.last_step = module.steps
        self._plan()
        if module.ranks.rank or not self.task.eval_request(final=False).episodes:
            return
        result = self._result = self.evaluate(final=False).as_dict()
        rank = self.metric.rank(result)
        best = self.metric.of_best(self.best)
        if rank is not None and (best is None or rank >= best):
            self.best = self.metric.as_best(module.steps, result)
            self.save_best()
        module.accumulator.add("", eval_metrics(result) | self._baseline_metrics)

    def last_validation(self) -> dict[str, Any] | None:
        """The present weights' result on the validation episodes, or None with `eval.episodes=0`."""
        if not self.task.eval_request(final=False).episodes:
            return None
        # Users' callbacks run after an evaluation, and may have changed the weights.
        is_current = self.last_step == self.module.steps and not self.task.config.trainer.callbacks
        return self._result if is_current else self.evaluate(final=False).as_dict()

    def state_dict(self) -> dict[str, Any]:
        """The task's state between evaluations, and the metric's name."""
        return {"task": self.task.state_dict(), "metric": self.metric.name}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the task's state, and check a metric that has changed."""
        with _evaluating(0):  # building envs must not draw from training's global streams
            self.task.load_state_dict(state_dict.get("task", {}))
        if self.module.ranks.rank == 0 and state_dict.get("metric", RETURN) != self.metric.name:
            check_evaluation(self.task, self.module)

    def save_best(self) -> None:
        """Write the present weights as best.ckpt."""
        checkpoints.save(self.best_file, self.module.weights_checkpoint() | {"best": self.best})

    def evaluate(self, final: bool) -> Evaluation:
        """The result of the test if `final`, or else of this step's validation. It is no training time."""
        step = 0 if final else self.module.steps
        seed = derive_seed(self.task.config.seed, "evaluation", final or step)
        with self.stopwatch.paused(), _evaluating(seed):
            return self.task.evaluate(self.module.actors, self.task.eval_request(final, step))
