"""Everything that a run tells: to the terminal, train.log, metrics.jsonl, run.json and wandb."""

import contextlib
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from rlrun.guards.records import Record
from rlrun.runs.folder import RunFolder
from rlrun.runs.loggers.group import LoggerGroup
from rlrun.runs.metrics import MetricsFile
from rlrun.training.display import Display


class Reporter:
    """The reporter of a rank other than 0, which writes nothing and keeps its warnings for rank 0 to collect."""

    def __init__(self) -> None:
        self.pending: list[Record] = []
        self.step = 0

    def warn(self, record: Record) -> None:
        """Note a warning, once for each code and agent."""
        if not any(_same(record.as_dict(), known.as_dict()) for known in self.pending):
            self.pending.append(record)

    def say(self, text: str) -> None:
        """Tell the user something."""

    def open_metrics(self, last_step: int) -> None:
        """Go on with the metrics after `last_step`."""

    def row(self, row: Mapping[str, float]) -> None:
        """Record a row of metrics."""

    def progress(self, steps: int, total: int, speed: float) -> None:
        """Show how far the run is."""


class RunReporter(Reporter):
    """The reporter of rank 0, which writes the run's files and feeds its loggers."""

    def __init__(self, folder: RunFolder, display: Display, loggers: LoggerGroup) -> None:
        super().__init__()
        self.folder = folder
        self.display = display
        self.loggers = loggers
        self.metrics: MetricsFile | None = None
        self.latest: dict[str, float] = {}

    def log(self, text: str) -> None:
        """Append to train.log, without secrets."""
        # A full disk is reported where it matters, at a checkpoint.
        with contextlib.suppress(OSError):
            self.folder.check()
            with self.folder.log_file.open("a", encoding="utf-8") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self.folder.secrets.scrub(text)}\n")

    def say(self, text: str) -> None:
        """Print and log."""
        self.log(text)
        self.display.say(self.folder.secrets.scrub(text))

    def alarm(self, text: str) -> None:
        """Print to standard error, and log."""
        self.log(text)
        self.display.alarm(self.folder.secrets.scrub(text))

    def warn(self, record: Record) -> None:
        """Each code is reported once for each agent, over all starts of the run."""
        known = self.folder.record["warnings"]
        if not any(_same(record.as_dict(), stored) for stored in known):
            record.step = self.step
            self.folder.update(warnings=[*known, record.as_dict()])
            self.alarm(record.as_warning())
            self.loggers.alert(self.folder.secrets.hide(record.for_loggers()), stop=False)

    def open_metrics(self, last_step: int) -> None:
        """Open metrics.jsonl, drop its rows after `last_step`, and start the loggers."""
        self.metrics = MetricsFile(self.folder.metrics_file, last_step)
        self.loggers.start(last_step)
        if count := self.metrics.dropped:
            self.say(
                f"Dropped {count:,} row{'s' * (count > 1)} of metrics.jsonl, damaged or later than the checkpoint. "
                f"The rows go on after step {last_step:,}."
            )
        elif self.metrics.missing:
            self.say(f"metrics.jsonl was deleted or emptied, so the curves begin after step {last_step:,}.")

    def row(self, row: Mapping[str, float]) -> None:
        """Write a row to metrics.jsonl and the loggers."""
        assert self.metrics
        self.folder.check()
        self.metrics.write(row)
        self.loggers.log(row)
        self.latest |= row

    def progress(self, steps: int, total: int, speed: float) -> None:
        """Update the progress bar, and now and then the log."""
        line = self.display.progress(steps, total, speed, self.latest.get("train/return"))
        if line:
            self.folder.check()
            self.log(line)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """While it lasts, Python's warnings go to train.log and not to the terminal."""
        with warnings.catch_warnings():
            warnings.showwarning = self._show_warning
            # The guards find large values by these overflows, which a caller's filter must not turn into errors.
            warnings.filterwarnings("ignore", "(overflow|invalid value) encountered", RuntimeWarning, r"rlrun\.")
            try:
                yield
            finally:
                self.display.close()
                if self.metrics:
                    self.metrics.close()

    def _show_warning(self, message: Any, category: Any, filename: str, lineno: int, *_: Any, **__: Any) -> None:
        self.log(f"{category.__name__} at {filename}:{lineno}: {message}")


def _same(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    further = ("field",) if a["code"] == "state_not_saved" else ()  # more state may turn up later
    return all(a.get(key) == b.get(key) for key in ("code", "agent", *further))
