"""Runs jobs on this machine, each under a lease."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from rlrun.config.schema import Config
from rlrun.runs.lock import check_ours
from rlrun.sweep.launch import Launch
from rlrun.sweep.leases import Lease, Pool
from rlrun.sweep.outcome import settle
from rlrun.sweep.processes import POLL_SECONDS, Children, Process, Stop
from rlrun.sweep.record import Job, Sweep
from rlrun.sweep.templates import Templates


class Queue(Protocol):
    def take(self) -> Job | None:
        """The next job, or None when there is none until a running one ends."""


def run_here(
    sweep: Sweep, queue: Queue, pool: Pool, stop: Stop, show: Callable[[], None], samples: Sequence[Config]
) -> None:
    """`samples` are configs that stand for those of all jobs."""
    running: dict[Process, tuple[Job, Lease]] = {}
    placed: list[tuple[Job, Lease]] = []  # they hold a lease, and wait for their template
    waiting: Job | None = None
    signalled = False
    with (
        contextlib.closing(Children(stop)) as children,
        contextlib.closing(Templates(children, samples)) as templates,
    ):
        while True:
            while not stop.requested and pool.has_room and (waiting := waiting or queue.take()):
                lease = pool.acquire(pool.width(waiting.ranks, waiting.cores))
                if lease is None:
                    break
                placed.append((waiting, lease))
                waiting = None
            if stop.requested:
                placed.clear()
            ready = [(job, lease) for job, lease in placed if templates.is_ready(Launch.of(sweep, job), lease)]
            for job, lease in ready:
                placed.remove((job, lease))
                sweep.mark_running(job, str(lease))
                try:
                    running[templates.start(Launch.of(sweep, job), lease, f"rlrun-job-{job.number}")] = job, lease
                except OSError as error:
                    pool.release(lease)
                    sweep.mark(job, "failed", f"Its process could not start: {error}")
            show()
            if not (running or placed or ready):
                return
            time.sleep(POLL_SECONDS)
            check_ours(sweep.folder)
            if stop.signal is not None and not signalled:
                signalled = True
                for process in running:
                    process.send_signal(stop.signal)
            for process in [process for process in running if stop.urgent or process.poll() is not None]:
                job, lease = running.pop(process)
                settle(sweep, job, children.reap(process), stop.requested)
                pool.release(lease)
