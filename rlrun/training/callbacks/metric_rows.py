"""Turning iterations into rows of metrics, early warnings and the progress bar."""

from typing import Any

import lightning

from rlrun.config.schema import Config
from rlrun.training.callbacks.evaluate import Evaluate
from rlrun.training.metrics import MetricAccumulator, reduced
from rlrun.training.module import RLModule
from rlrun.training.monitors import Monitors
from rlrun.training.reporter import Reporter

MIN_ROW_STEPS = 512


class MetricRows(lightning.Callback):
    """Makes a row every `trainer.log_every` steps and after each evaluation. `flush` writes it."""

    def __init__(self, config: Config, module: RLModule, reporter: Reporter, evaluate: Evaluate) -> None:
        self.config = config
        self.module = module
        self.reporter = reporter
        self.evaluate = evaluate
        self.stopwatch = evaluate.stopwatch
        self.monitors = Monitors(config, module, reporter.warn)
        self.latest: dict[str, float] = {}
        self.last_row = 0
        self.episodes = 0
        self.next_step = 0
        self._row_steps = 0
        self._row_seconds = 0.0
        self.ready = False  # `latest` is still to be written
        self._return: float | None = None  # of the last row in which an episode ended

    def on_train_start(self, *_: Any) -> None:
        """Start the clock, and plan the first row."""
        self.stopwatch.start()
        self._row_seconds = self.stopwatch.seconds
        self._row_steps = self.module.steps
        self._plan()

    def on_train_batch_end(self, *_: Any) -> None:
        """Gather a row if one is due, and show the progress."""
        steps = self.reporter.step = self.module.steps
        if steps >= self.next_step:
            self._make_row()
        self.reporter.progress(steps, self.config.total_steps, steps / max(self.stopwatch.read(), 1e-9), self._return)

    def _plan(self) -> None:
        gap = self.config.trainer.log_every or max(MIN_ROW_STEPS, self.last_row // 100)
        self.next_step = min(self.last_row + gap, self.evaluate.next_step)

    def write_row(self) -> None:
        """Write a row out of turn. Every rank must call it."""
        self._make_row()
        self.flush()

    def make_first_row(self) -> None:
        """The row of step 0, which holds only the evaluation of a warm start."""
        self.latest = {"step": 0, **self.module.accumulator.means("")}
        self.module.accumulator = MetricAccumulator()
        self.ready = len(self.latest) > 1

    def flush(self) -> None:
        """Write the row that is ready, if any, with what the user's callbacks have logged. Every rank must call it."""
        if self.ready:
            self.ready = False
            if self.config.trainer.callbacks:
                self.latest |= reduced(self.module.ranks.gather(self.module.logged.take()))
            self.reporter.row(self.latest)

    def _make_row(self) -> None:
        module = self.module
        steps = self.module.steps
        shared = module.ranks.gather((module.accumulator, module.collector.counters(), self.reporter.pending))
        accumulators, counters, pending = zip(*shared, strict=True)
        accumulator = MetricAccumulator.merged(accumulators)
        module.accumulator = MetricAccumulator()
        self.reporter.pending = []
        self.episodes += accumulator.episodes
        seconds = self.stopwatch.read()
        row: dict[str, float] = {"step": steps, **accumulator.means(""), "train/episodes": self.episodes}
        row |= {key: sum(part[key] for part in counters) for key in counters[0]}
        row["speed/steps_per_second"] = (steps - self._row_steps) / max(seconds - self._row_seconds, 1e-9)
        row["speed/train_seconds"] = seconds
        signals = {
            name: self.monitors.signals(name, self.last_row) | accumulator.means(name) for name in module.learners
        }
        for name, metrics in signals.items():
            row |= {module.metric_name(key, name): value for key, value in metrics.items()}
        if module.ranks.rank == 0:
            found = list(self.monitors.review(accumulator, signals)) if self.config.guards.enabled else []
            for record in [*(record for part in pending for record in part), *found]:
                self.reporter.warn(record)
        self.latest = row
        self._return = row.get("train/return", self._return)
        self.ready = True
        self.last_row = steps
        self._row_steps = steps
        self._row_seconds = seconds
        self._plan()

    def state_dict(self) -> dict[str, Any]:
        """The counters that rows carry on, and the watchers' state."""
        return {
            "last_row": self.last_row,
            "episodes": self.episodes,
            "seconds": self.stopwatch.seconds,
            "warnings": self.monitors.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.last_row = state_dict["last_row"]
        self.episodes = state_dict["episodes"]
        self.stopwatch.seconds = state_dict["seconds"]
        self.monitors.load_state_dict(state_dict["warnings"])
