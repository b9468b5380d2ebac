"""A run's loggers as one group, in which a logger that fails costs neither the run nor the others."""

import functools
import math
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlrun.config.user_code import describe

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

LOGGER_FAILED = "A logger failed"  # how the note begins
SAVE_SECONDS = 10.0
# A logger whose server is gone may wait for a timeout at each call.
MAX_FAILURES_IN_A_ROW = 10


class RunLogging:
    """A mixin for loggers that take more of a run than Lightning's interface has."""

    def log_start(self, last_step: int) -> None:
        """Rows are about to come, from after `last_step`. Any later ones of an earlier start are repeated."""

    def log_alert(self, record: Mapping[str, Any], stop: bool, step: int) -> None:
        """Record a guard's warning, or with `stop` the fault that ended the run."""

    def log_picture(self, name: str, path: Path, step: int) -> None:
        """Record an image. Its file stays in place until the logger is finalised."""

    def log_rows(self, name: str, rows: Sequence[Mapping[str, Any]], step: int) -> None:
        """Record a table, given as rows that all have the same keys."""

    def log_outcome(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """Record how the run ended, and store `checkpoint` if there is one. `finalize` follows."""

    def abandon(self) -> None:
        """End without writing to the run's folder, which is gone or another's."""

    def note(self) -> str | None:
        """What to tell the user at the end: where the run went, or why it did not."""
        return None


class LoggerGroup:
    """Gives a run to its loggers directly: through the Trainer, a row would cost milliseconds.

    Each gets `config`, and `alarm` is told of each logger's first failure.
    """

    def __init__(
        self, loggers: Sequence["Logger"] = (), config: Mapping[str, Any] = {}, alarm: Callable[[str], None] = print
    ) -> None:
        self._config = dict(config)
        self._members = [_Member(logger, alarm) for logger in loggers]
        self._step = 0
        self._saved = time.monotonic()

    @property
    def loggers(self) -> list["Logger"]:
        """What callbacks find as `trainer.loggers`."""
        return [member.logger for member in self._members if member.usable]

    def start(self, last_step: int) -> None:
        """Connect, and send the config. Rows will come from after `last_step`."""
        self._step = last_step
        for member in self._members:
            member.connect()
            member.logger.log_hyperparams(self._config)
            member.logger.save()
        self._call("log_start", last_step)

    def log(self, row: Mapping[str, float]) -> None:
        """Send one row of metrics."""
        self._step = int(row["step"])
        for member in self._members:
            member.logger.log_metrics(finite_numbers(row, but="step"), self._step)
        if time.monotonic() - self._saved > SAVE_SECONDS:
            for member in self._members:
                member.logger.save()
            self._saved = time.monotonic()

    def alert(self, record: Mapping[str, Any], stop: bool) -> None:
        """Send a guard's warning, or with `stop` the fault that ended the run."""
        self._call("log_alert", record, stop, self._step)

    def image(self, name: str, path: Path) -> None:
        """Send a picture, whose file must stay in place until `finish` returns."""
        self._call("log_picture", name, path, self._step)

    def table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Send a table, given as rows that all have the same keys."""
        self._call("log_rows", name, rows, self._step)

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """Send the outcome and finalise the loggers, as failed unless `exit_code` is 0."""
        for member in self._members:
            member.failures = 0
            if not isinstance(member.logger, RunLogging) and (final := final_metrics(summary)):
                member.logger.log_metrics(final, summary["steps"])
        self._call("log_outcome", summary, exit_code, checkpoint)
        for member in self._members:
            member.logger.save()
            member.finalize("failed" if exit_code else "success")

    def abandon(self) -> None:
        """End in place of `finish`, when the run's folder is no longer its own. Most loggers write when finalised."""
        self._call("abandon")
        for member in self._members:
            member.usable = False

    def notes(self) -> list[str]:
        """For each logger that has one, where the run went or why it did not. They are final after `finish`."""
        return [note for member in self._members if (note := member.note())]

    def _call(self, method: str, *arguments: Any) -> None:
        for member in self._members:
            if isinstance(member.logger, RunLogging):
                member.call(getattr(member.logger, method), *arguments)


class _Member:
    """A logger, and its failures."""

    def __init__(self, logger: "Logger", alarm: Callable[[str], None]) -> None:
        from rlrun.compat.lightning_loop import take_over_logger

        self.logger = logger
        self.usable = True
        self.failures = 0
        self._alarm = alarm
        self._error: str | None = None
        self._finalize = take_over_logger(logger, lambda method: functools.partial(self.call, method))

    def connect(self) -> None:
        self.call(getattr, self.logger, "experiment", None)  # where most loggers connect
        self.usable = not self.failures

    def call(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> None:
        if not self.usable or self.failures >= MAX_FAILURES_IN_A_ROW:
            return
        try:
            method(*arguments, **options)
            self.failures = 0
        except (Exception, SystemExit) as error:
            self.failures += 1
            if self._error is None:
                self._error = f"{LOGGER_FAILED} ({type(self.logger).__name__}: {describe(error)})"
                self._alarm(f"{self._error}. Training goes on, and metrics.jsonl has every row.")

    def finalize(self, status: str) -> None:
        self.call(self._finalize, status)
        self.usable = False

    def note(self) -> str | None:
        if self._error:
            return f"{self._error}; the results on disk are not affected"
        return self.logger.note() if isinstance(self.logger, RunLogging) else None


def final_metrics(summary: Mapping[str, Any]) -> dict[str, float]:
    """The numbers of the final evaluation in a run's summary."""
    return finite_numbers({key: value for key, value in summary.items() if key.startswith("eval/")})


def finite_numbers(values: Mapping[str, Any], but: str = "") -> dict[str, float]:
    """The finite numbers among `values`. Those of nested mappings get keys with slashes."""
    found: dict[str, float] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            found |= {f"{key}/{inner}": number for inner, number in finite_numbers(value).items()}
        elif key != but and isinstance(value, numbers.Real) and math.isfinite(value):
            found[key] = float(value)
    return found
