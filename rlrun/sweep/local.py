"""Runs jobs on this machine, each under a lease."""

import contextlib
import time
from collections.abc import Callable
from typing import Protocol

from rlrun.runs.lock import check_ours
from rlrun.sweep.launch import Launch
from rlrun.sweep.leases import Lease, Pool
from rlrun.sweep.outcome import settle
from rlrun.sweep.processes import POLL_SECONDS, Children, Process, Stop
from rlrun.sweep.record import Job, Sweep


class Queue(Protocol):
    def take(self) -> Job | None:
        """The next job, or None when there is none until a running one ends."""


def run_here(sweep: Sweep, queue: Queue, pool: Pool, stop: Stop, show: Callable[[], None]) -> None:
    running: dict[Process, tuple[Job, Lease]] = {}
    waiting: Job | None = None
    signalled = False
    with contextlib.closing(Children(stop)) as children:
        while True:
            while not stop.requested and pool.has_room and (waiting := waiting or queue.take()):
                lease = pool.acquire(pool.width(waiting.ranks, waiting.cores))
                if lease is None:
                    break
                job, waiting = waiting, None
                sweep.mark_running(job, str(lease))
                try:
                    running[Launch.of(sweep, job).start(children, lease)] = job, lease
                except OSError as error:
                    pool.release(lease)
                    sweep.mark(job, "failed", f"Its process could not start: {error}")
            show()
            if not running:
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
