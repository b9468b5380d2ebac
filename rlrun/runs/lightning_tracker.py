"""Between trackers and Lightning's loggers, in both directions."""

import contextlib
import math
import numbers
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from rlrun.config.user_code import describe
from rlrun.runs.tracker import LOGGER_FAILED, Tracker

SAVE_SECONDS = 10.0
# A logger whose server is gone may wait for a timeout at each call.
MAX_FAILURES_IN_A_ROW = 10


class LightningTracker(Tracker):
    """Gives a run to a Lightning logger, directly: through the Trainer a row would cost milliseconds.

    Callbacks get the logger itself, since they may ask for its class. So its methods are replaced on the instance,
    with ones that cannot raise.
    """

    def __init__(self, logger: Logger, config: Mapping[str, Any], alarm: Callable[[str], None]) -> None:
        # Whatever SLURM_PROCID says, since only a run's first rank has trackers.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        self.logger = logger
        self.config = config
        self.step = 0
        self._alarm = alarm
        self._error: str | None = None
        self._failures = 0
        self._usable = False
        self._saved = time.monotonic()
        self._finalize = logger.finalize
        for name in ("log_metrics", "log_hyperparams", "log_graph", "save"):
            setattr(logger, name, self._guarded(getattr(logger, name)))
        # The Trainer would end it before the final evaluation, and as a success whatever the status.
        logger.finalize = lambda status: None  # type: ignore[method-assign]

    def begin(self, last_step: int) -> None:
        self.step = last_step
        with self.surviving():
            getattr(self.logger, "experiment", None)  # where most loggers connect, and the Trainer asks for it too
            self._usable = True
        self.logger.log_hyperparams(dict(self.config))
        self.logger.save()

    def log(self, row: Mapping[str, float]) -> None:
        self.step = int(row["step"])
        self.logger.log_metrics(finite_numbers(row, but="step"), self.step)
        if time.monotonic() - self._saved > SAVE_SECONDS:
            self.logger.save()
            self._saved = time.monotonic()

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        self._failures = 0
        if final := finite_numbers({key: value for key, value in summary.items() if key.startswith("eval/")}):
            self.logger.log_metrics(final, summary["steps"])
        self.logger.save()
        self.close("failed" if exit_code else "success")

    def abandon(self) -> None:
        """Most loggers write files when they are finalised, so this one is left as it is."""
        self._usable = False

    def close(self, status: str) -> None:
        if self._usable:
            self._usable = False
            with self.surviving():
                self._finalize(status)

    def note(self) -> str | None:
        return self._error and f"{self._error}; the results on disk are not affected"

    def loggers(self) -> list[Logger]:
        return [self.logger] if self._usable else []

    @contextlib.contextmanager
    def surviving(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._failures += 1
            if self._error is None:
                self._error = f"{LOGGER_FAILED} ({type(self.logger).__name__}: {describe(error)})"
                self._alarm(f"{self._error}. Training goes on, and metrics.jsonl has every row.")

    def _guarded(self, method: Callable[..., Any]) -> Callable[..., None]:
        def call(*arguments: Any, **options: Any) -> None:
            if self._usable and self._failures < MAX_FAILURES_IN_A_ROW:
                with self.surviving():
                    method(*arguments, **options)
                    self._failures = 0

        return call


class TrackerLogger(Logger):
    """How callbacks reach a tracker that is not Lightning's. `send` takes metrics, with their step if they have one."""

    def __init__(self, name: str, send: Callable[[Mapping[str, Any]], object]) -> None:
        super().__init__()
        self._name = name
        self._send = send

    @property
    def name(self) -> str:
        return self._name

    @property
    def version(self) -> str:
        return ""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._send({**metrics} if step is None else {**metrics, "step": step})

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        """The tracker has the run's whole config already."""


def finite_numbers(values: Mapping[str, Any], but: str = "") -> dict[str, float]:
    """Nested mappings go in under keys with slashes."""
    found: dict[str, float] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            found |= {f"{key}/{inner}": number for inner, number in finite_numbers(value).items()}
        elif key != but and isinstance(value, numbers.Real) and math.isfinite(value):
            found[key] = float(value)
    return found
