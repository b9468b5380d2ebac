"""A running sweep as the user sees it: one live table, or without a terminal a line for each event."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rlrun.sweep.launch import Stop
from rlrun.sweep.outcome import latest_metrics
from rlrun.sweep.plan import brief
from rlrun.sweep.record import Job, Sweep

REFRESH_SECONDS = 0.5
# In the order in which jobs keep their row when the terminal is too short for all.
STYLES = {
    "running": "cyan",
    "failed": "red",
    "interrupted": "yellow",
    "queued": "dim",
    "timed_out": "yellow",
    "finished": "green",
}
STOPPING = "Stopping: the jobs are saving checkpoints. Press Ctrl-C again to kill them."


@contextlib.contextmanager
def showing(sweep: Sweep, stop: Stop, console: Console) -> Iterator[Callable[[], None]]:
    """Gives a function to call often, which brings the display up to date."""
    board = Board(sweep)
    if not console.is_terminal or console.is_dumb_terminal:
        yield _Lines(board, stop, console).show
        return
    drawn = 0.0
    with Live(console=console, auto_refresh=False) as live:

        def show() -> None:
            nonlocal drawn
            if time.monotonic() - drawn >= REFRESH_SECONDS:
                drawn = time.monotonic()
                board.update()
                footer = STOPPING if stop.requested else board.tally()
                live.update(Group(table(sweep, board.first(console.height - 4)), Text(footer)), refresh=True)

        yield show
        live.update(table(sweep, sweep.jobs))


class Board:
    """A sweep's jobs by status. Updating it takes time only for those that have changed."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._jobs: dict[str, dict[int, Job]] = {status: {} for status in STYLES}
        self._statuses: dict[int, str] = {}
        for job in sweep.jobs:
            self._place(job)

    def update(self) -> list[Job]:
        """Take the sweep's news, and give the jobs whose status has changed."""
        news = [self.sweep.news.popleft() for _ in range(len(self.sweep.news))]
        return [job for job in news if self._place(job) != job.status]

    def first(self, rows: int) -> list[Job]:
        """The jobs to show where there is room for so many."""
        jobs = itertools.chain.from_iterable(jobs.values() for jobs in self._jobs.values())
        return list(itertools.islice(jobs, max(1, rows)))

    def tally(self) -> str:
        """How many jobs have each status."""
        return ", ".join(f"{len(jobs)} {status}" for status, jobs in reversed(self._jobs.items()) if jobs)

    def _place(self, job: Job) -> str:
        """Returns the status that it had."""
        before = self._statuses.get(job.number, "queued")
        self._jobs[before].pop(job.number, None)
        self._jobs[job.status][job.number] = job
        self._statuses[job.number] = job.status
        return before


def table(sweep: Sweep, jobs: list[Job]) -> Table:
    """A row for each of `jobs`, with its swept values and its progress."""
    keys = list(sweep.jobs[-1].params) if sweep.jobs else []
    if sweep.command:  # its jobs differ in too many keys for a column each
        keys = ["run"]
    grid = Table(box=None, pad_edge=False)
    grid.add_column("job", justify="right", no_wrap=True)
    for key in keys:
        # A key goes by its last part, where that is enough to tell it from the others.
        leaf = key.rpartition(".")[2]
        grid.add_column(leaf if sum(other.rpartition(".")[2] == leaf for other in keys) == 1 else key)
    for header in ("status", "device", "steps", "return"):
        grid.add_column(header, justify="right" if header in ("steps", "return") else "left", no_wrap=True)
    for job in sorted(jobs, key=lambda job: job.number):
        done = job.steps
        score = job.mean_return
        if job.status == "running":
            latest = latest_metrics(sweep.run_dir(job))
            done = latest.get("step", done)
            score = latest.get("train/return")
        params = sweep.secrets.hide({"run": job.dir, **job.params})
        grid.add_row(
            str(job.number),
            *(Text(brief(params.get(key, "")), no_wrap=True, overflow="ellipsis") for key in keys),
            Text(job.status, style=STYLES[job.status]),
            job.device if job.status == "running" else "",
            f"{done:,}/{job.total_steps:,}" if job.status != "queued" else "",
            "" if score is None else f"{score:.4g}",
        )
    return grid


def title(sweep: Sweep, job: Job) -> str:
    """A job's number and swept values."""
    return f"job {job.number}" + (f" ({sweep.secrets.scrub(job.label)})" if job.label else "")


class _Lines:
    def __init__(self, board: Board, stop: Stop, console: Console) -> None:
        self._board = board
        self._stop = stop
        self._console = console
        self._told_stopping = False

    def show(self) -> None:
        if self._stop.requested and not self._told_stopping:
            self._told_stopping = True
            self._console.out(STOPPING)
        for job in self._board.update():
            place = f" on {job.device}" if job.status == "running" and job.device else ""
            score = "" if job.score is None else f", {job.score_name} {job.score:.4g}"
            self._console.out(f"{title(self._board.sweep, job)}: {job.status}{place}{score}")
