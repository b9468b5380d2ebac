"""The terminal: a progress bar, or plain lines where there is no terminal."""

import contextlib
import sys
import time
from datetime import timedelta
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

BAR_SECONDS, LINE_SECONDS = 0.2, 5.0


class Display:
    """Writes to the terminal, around a progress bar."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._drawn = self._printed = -LINE_SECONDS

    def say(self, text: str) -> None:
        """Print to standard output."""
        self._print(text, sys.stdout)

    def alarm(self, text: str) -> None:
        """Print to standard error."""
        self._print(text, sys.stderr)

    def _print(self, text: str, stream: TextIO) -> None:
        # A closed pipe, as after `| head`, must not end a run.
        with contextlib.suppress(OSError):
            print(text, file=stream, flush=True)

    def progress(self, steps: int, total: int, speed: float, mean_return: float | None) -> str | None:
        """Show where the run is. Returns the state as a line, at the rate at which a log should have one."""
        now = time.monotonic()
        if now - self._drawn < BAR_SECONDS:
            return None
        self._drawn = now
        left = timedelta(seconds=min(round(max(total - steps, 0) / speed), 10**9)) if speed else "?"
        shown = "-" if mean_return is None else f"{mean_return:.4g}"
        line = f"step {steps:,}/{total:,}  return {shown}  {speed:,.{0 if speed >= 10 else 1}f} steps/s  {left} left"
        if sys.stdout.isatty():
            self._draw(steps, total, line)
        if now - self._printed < LINE_SECONDS:
            return None
        self._printed = now
        if not self._live:
            self.say(line)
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
