"""Runs jobs on this machine, each under a lease."""

import contextlib
import dataclasses
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence

from rlrun.config.groups import GROUPS, options
from rlrun.config.schema import Config
from rlrun.processes import POLL_SECONDS, ChildProcess, ForkServer, wait_for_orphans
from rlrun.runs.files import check_ours
from rlrun.runs.trust import config_executables
from rlrun.sweep.devices import Lease, Pool
from rlrun.sweep.launch import GRACE_SECONDS, Launch, Stop
from rlrun.sweep.outcome import settle
from rlrun.sweep.record import Job, NextJob, Sweep

PRELOAD = "rlrun.sweep.preload:preload"
# With one of these, OpenMP ties its threads to the cores that it finds when it is loaded.
BINDING_VARIABLES = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}
# How long the wandb clients of killed jobs have after a second Ctrl-C.
HURRIED_SECONDS = 10.0


def run_here(
    sweep: Sweep, next_job: NextJob, pool: Pool, stop: Stop, show: Callable[[], None], samples: Sequence[Config]
) -> None:
    """Run jobs until there are no more or `stop` is requested. `samples` stand for the configs of all jobs."""
    if (waiting := next_job()) is None:
        return
    signalled = False
    with contextlib.closing(_Jobs(sweep, pool, stop, waiting, samples)) as jobs:
        while True:
            while jobs.can_start() and (waiting := waiting or next_job()):
                if not jobs.start(waiting):
                    break
                waiting = None
            show()
            if not jobs.running and (stop.requested or waiting is None):
                return
            time.sleep(POLL_SECONDS)
            check_ours(sweep.folder)
            if stop.requested and not signalled:
                signalled = True
                jobs.send_signal(stop.received)
            jobs.settle_ended()


class _Jobs:
    """The running jobs. They start as forks of a fork server, wherever that changes nothing."""

    def __init__(self, sweep: Sweep, pool: Pool, stop: Stop, first: Job, samples: Sequence[Config]) -> None:
        self.running: dict[ChildProcess, tuple[Job, Lease]] = {}
        self._sweep = sweep
        self._pool = pool
        self._stop = stop
        self._failed: list[int] = []
        # Libraries read variables as they load, so the server suits only jobs that agree with it in those.
        self._server_threads = first.threads
        own_variables = any(config.trainer.env_set for config in samples) or os.environ.keys() & BINDING_VARIABLES
        can_fork = sys.platform == "linux" and not own_variables  # macOS's system libraries do not survive a fork
        launch = Launch.of(sweep, first)
        shipped = {f"{group}={option}" for group in GROUPS for option in options(group)}  # they import no user's code
        arguments = ["wandb" if samples[0].logger.uses("wandb") else "", *filter(shipped.__contains__, first.overrides)]
        # Only the user's own code leaves files open.
        self._finalize = any(config_executables(dataclasses.asdict(config)) for config in samples)
        env = launch.environment()
        self._server = ForkServer.start(PRELOAD, *arguments, env=env, cwd=launch.cwd) if can_fork else None

    def can_start(self) -> bool:
        return self._pool.has_room and not self._stop.requested and not (self._server and self._server.is_loading)

    def start(self, job: Job) -> bool:
        """Returns False if the job has to wait for more devices."""
        if (lease := self._pool.acquire(self._pool.width(job.ranks, job.cores))) is None:
            return False
        self._sweep.mark_running(job, str(lease))
        server = self._server if job.threads == self._server_threads else None
        try:
            self.running[Launch.of(self._sweep, job).start(lease, server, self._finalize)] = job, lease
        except OSError as error:
            self._pool.release(lease)
            self._sweep.mark(job, "failed", f"Its process could not start: {error}")
        return True

    def send_signal(self, number: int) -> None:
        for process in self.running:
            process.send_signal(number)

    def settle_ended(self) -> None:
        for process in [process for process in self.running if self._stop.urgent or process.poll() is not None]:
            job, lease = self.running.pop(process)
            if code := process.close():
                self._failed.append(process.pid)
            settle(self._sweep, job, code, self._stop.requested)
            self._pool.release(lease)

    def close(self) -> None:
        """Let any job that is left save, and wait for all that the jobs started."""
        self.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        for process in self.running:
            process.close(deadline - time.monotonic())
        # A killed job's wandb client is still writing the run that the user is about to sync or resume.
        if not wait_for_orphans(self._failed, HURRIED_SECONDS) and not self._stop.urgent:
            wait_for_orphans(self._failed, GRACE_SECONDS)
        if self._server:
            self._server.close()
