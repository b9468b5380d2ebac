"""Everything that a run tells: to the terminal, train.log, metrics.jsonl, run.json and its loggers."""

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlrun.guards.diagnostics import SYMPTOMS, Diagnostic
from rlrun.runs.folder import RunFolder
from rlrun.runs.loggers.group import LoggerGroup
from rlrun.runs.metrics import MetricsFile

BAR_SECONDS = 0.2
LINE_SECONDS = 5.0


def show(text: str, stream: TextIO | None = None) -> None:
    """Print, by default to standard output. A closed pipe, as after `| head`, must not end a run."""
    with contextlib.suppress(OSError):
        print(text, file=stream, flush=True)


class ProgressDisplay:
    """A progress bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._drawn = self._printed = -LINE_SECONDS

    def update(self, steps: int, total: int, speed: float, mean_return: float | None) -> str | None:
        """Show where the run is. Returns the state as a line, at the rate at which a log should have one."""
        now = time.monotonic()
        if now - self._drawn < BAR_SECONDS:
            return None
        self._drawn = now
        left = timedelta(seconds=min(round(max(total - steps, 0) / speed), 10**9)) if speed else "?"
        shown = "" if mean_return is None else f"  return {mean_return:.4g}"
        line = f"step {steps:,}/{total:,}{shown}  {speed:,.{0 if speed >= 10 else 1}f} steps/s  {left} left"
        if sys.stdout.isatty():
            self._draw(steps, total, line)
        if now - self._printed < LINE_SECONDS:
            return None
        self._printed = now
        if not self._live:
            show(line)
        return line

    def _draw(self, steps: int, total: int, line: str) -> None:
        if self._live is None:
            self._live = Live(
                console=Console(), auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()
            )
            self._live.start()
        grid = Table.grid(padding=(0, 1))
        width = max(4, min(30, self._live.console.width - len(line) - 2))
        grid.add_row(ProgressBar(total, steps, width=width), Text(line, no_wrap=True))
        self._live.update(grid, refresh=True)

    def close(self) -> None:
        """Take the progress bar down."""
        if self._live:
            self._live.stop()
            self._live = None


class Reporter:
    """The reporter of a rank other than 0, which writes nothing and keeps its warnings for rank 0 to collect."""

    def __init__(self) -> None:
        self.pending: list[Diagnostic] = []
        self.step = 0
        self.loggers = LoggerGroup()
        self.metrics: MetricsFile | None = None

    def warn(self, record: Diagnostic) -> None:
        """Note a warning, once for each code and agent."""
        if not any(_same(record.as_dict(), known.as_dict()) for known in self.pending):
            self.pending.append(record)

    def say(self, text: str) -> None:
        """Tell the user something."""

    def open_metrics(self, last_step: int) -> None:
        """Go on with the metrics after `last_step`."""

    def row(self, row: Mapping[str, float]) -> None:
        """Record a row of metrics."""

    def progress(self, steps: int, total: int, speed: float, mean_return: float | None) -> None:
        """Show how far the run is."""


class RunReporter(Reporter):
    """The reporter of rank 0, which writes the run's files and feeds its loggers."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder = folder
        self.display = ProgressDisplay()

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
        show(self.folder.secrets.scrub(text))

    def alarm(self, text: str) -> None:
        """Print to standard error, and log."""
        self.log(text)
        show(self.folder.secrets.scrub(text), sys.stderr)

    def warn(self, record: Diagnostic) -> None:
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

    def progress(self, steps: int, total: int, speed: float, mean_return: float | None) -> None:
        """Update the progress bar, and now and then the log."""
        if line := self.display.update(steps, total, speed, mean_return):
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
    if (a["code"], b["code"]) in SYMPTOMS:
        return True
    further = ("field",) if a["code"] == "state_not_saved" else ()  # more state may turn up later
    return all(a.get(key) == b.get(key) for key in ("code", "agent", *further))
