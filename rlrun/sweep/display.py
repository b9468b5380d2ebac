"""A running sweep as the user sees it: one live table, or without a terminal a line for each event."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rlrun.analysis.listing import last_rows
from rlrun.sweep.launch import Stop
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
    told_stopping = False
    drawn = 0.0

    def print_job(job: Job) -> None:
        place = f" on {job.device}" if job.status == "running" and job.device else ""
        score = "" if job.score is None else f", {job.score_name} {job.score:.4g}"
        if job.status != "queued":
            console.out(f"{title(sweep, job)}: {job.status}{place}{score}")

    def print_stop() -> None:
        nonlocal told_stopping
        if stop.requested and not told_stopping:
            told_stopping = True
            console.out(STOPPING)

    def draw() -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= REFRESH_SECONDS:
            drawn = time.monotonic()
            footer = STOPPING if stop.requested else tally(sweep)
            live.update(Group(table(sweep, max(1, console.height - 4)), Text(footer)), refresh=True)

    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield draw
            live.update(table(sweep))
    else:
        sweep.on_change = print_job
        yield print_stop


def tally(sweep: Sweep) -> str:
    """How many jobs have each status."""
    counts = Counter(job.status for job in sweep.jobs)
    return ", ".join(f"{counts[status]} {status}" for status in reversed(STYLES) if counts[status])


def table(sweep: Sweep, most: int | None = None) -> Table:
    """A row for each job, or for the `most` that there is room for, with its swept values and its progress."""
    jobs = sorted(sweep.jobs, key=lambda job: list(STYLES).index(job.status))[:most]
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
            rows = last_rows(sweep.run_dir(job) / "metrics.jsonl", until="train/return")
            done = rows[0]["step"] if rows else done
            score = rows[-1].get("train/return") if rows else None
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
