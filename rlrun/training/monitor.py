"""The callback that turns iterations into rows of metrics, evaluations and early warnings."""

import time
from pathlib import Path
from typing import Any

import lightning

from rlrun.guards.records import Fault
from rlrun.runs import checkpoints
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.early_warnings import EarlyWarnings
from rlrun.training.module import RLModule
from rlrun.training.reporter import Reporter
from rlrun.training.tasks.task import Task
from rlrun.training.window import Window

MIN_ROW_STEPS = 512


class Monitor(lightning.Callback):
    """All that it does hangs on step counts alone, so a resumed run repeats it exactly."""

    def __init__(self, task: Task, module: RLModule, reporter: Reporter, best_file: Path) -> None:
        self.task, self.module, self.reporter, self.best_file = task, module, reporter, best_file
        self.config, self.warnings = task.config, EarlyWarnings(task.config, module)
        self.last_row = self.episodes = 0
        self.seconds = 0.0  # of training, less evaluation
        self.best: dict[str, Any] | None = None
        self._mark = self._row_seconds = 0.0
        self._row_steps = 0

    def on_train_start(self, *_: Any) -> None:
        self._mark, self._row_seconds, self._row_steps = time.monotonic(), self.seconds, self.module.steps
        self._plan()

    def on_train_batch_end(self, *_: Any) -> None:
        steps = self.reporter.step = self.module.steps
        if steps >= self.module.pause_at:
            self.write_row(evaluate=steps >= min(self._next_evaluation(), self.config.total_steps))
        self._tick()
        self.reporter.progress(steps, self.config.total_steps, steps / max(self.seconds, 1e-9))

    def _tick(self) -> None:
        now = time.monotonic()
        self.seconds, self._mark = self.seconds + now - self._mark, now

    def _next_evaluation(self) -> int:
        every = self.config.eval.every or max(self.config.total_steps // 10, 1)
        return (self.last_row // every + 1) * every

    def _plan(self) -> None:
        gap = self.config.trainer.log_every or max(MIN_ROW_STEPS, self.last_row // 100)
        self.module.pause_at = min(self.last_row + gap, self._next_evaluation(), self.config.total_steps)

    def write_row(self, evaluate: bool) -> None:
        """Every rank must call it."""
        module, steps = self.module, self.module.steps
        shared = module.ranks.gather((module.window, module.collector.counters(), self.reporter.pending))
        window, module.window, self.reporter.pending = Window.merged(part[0] for part in shared), Window(), []
        self.episodes += window.episodes
        self._tick()
        row: dict[str, float] = {"step": steps, **window.means(""), "train/episodes": self.episodes}
        row |= {key: sum(part[1][key] for part in shared) for key in shared[0][1]}
        row["speed/steps_per_second"] = (steps - self._row_steps) / max(self.seconds - self._row_seconds, 1e-9)
        row["speed/train_seconds"] = self.seconds
        signals = {name: window.means(name) | self._state_of(name) for name in module.learners}
        for name, metrics in signals.items():
            row |= {f"{key}/{name}": v for key, v in metrics.items()} if self.task.specs[name].agents else metrics
        if module.ranks.rank == 0:
            found = list(self.warnings.review(window, signals)) if self.config.guards.enabled else []
            for record in [*(record for part in shared for record in part[2]), *found]:
                self.reporter.warn(record)
            if evaluate:
                row |= self.validate()
            self.reporter.row(row)
        self.last_row, self._row_steps, self._row_seconds = steps, steps, self.seconds
        self._plan()

    def _state_of(self, name: str) -> dict[str, float]:
        learner = self.module.learners[name]
        log_std = learner.policy.head.log_std
        if log_std is None:
            return learner.counters()
        stds = log_std.detach().exp().tolist()
        return learner.counters() | {"guards/std_min": min(stds), "guards/std_max": max(stds)}

    def validate(self) -> dict[str, float]:
        if not self.task.eval_request(final=False).episodes:
            return {}
        result = self.evaluate(final=False)
        if self.best is None or result["mean_return"] >= self.best["mean_return"]:
            self.best = {"step": self.module.steps, "mean_return": result["mean_return"]}
            checkpoints.save(self.best_file, self.module.weights_checkpoint() | {"best": self.best})
        numbers = {key: value for key, value in result.items() if isinstance(value, int | float) and key != "episodes"}
        return {"eval/" + ("return" if key == "mean_return" else key): value for key, value in numbers.items()}

    def evaluate(self, final: bool) -> dict[str, Any]:
        self._tick()
        step = 0 if final else self.module.steps
        try:
            with own_globals(derive_seed(self.config.seed, "evaluation", final or step)):
                return self.task.evaluate(self.module.actors, self.task.eval_request(final, step)).as_dict()
        except Fault as fault:
            fault.record.phase = "evaluation"
            raise
        finally:
            self._mark = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {
            "last_row": self.last_row,
            "episodes": self.episodes,
            "seconds": self.seconds,
            "warnings": self.warnings.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_row, self.episodes, self.seconds = (state_dict[key] for key in ("last_row", "episodes", "seconds"))
        self.warnings.load_state_dict(state_dict["warnings"])
