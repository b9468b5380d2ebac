"""Waiting for each job of a Slurm array by itself.

Hydra's launcher gives up at the first job that has no result, and submitit takes any state that it does not
know, such as SUSPENDED, for an end. Either would cut off the other jobs.
"""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import submitit
from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from rlrun.sweep.tickets import Ticket

POLL_SECONDS = 1.0
SACCT_SECONDS = 60
# From "Job state codes" in sacct's manual. In the first two, the job's own process ended it.
EXITED = ("COMPLETED", "FAILED")
ENDED = (*EXITED, "BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "OUT_OF_MEMORY", "REVOKED", "TIMEOUT")


class _Watcher(SlurmInfoWatcher):
    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode).startswith(ENDED)  # as in "CANCELLED by 1000"


def wait_for_each_job(tickets: Sequence[Ticket]) -> None:
    """Changes submitit for this process, since the launcher builds its own executor and keeps its jobs to itself."""

    class Executor(submitit.AutoExecutor):
        def map_array(self, *arguments: Any) -> list[Any]:
            return _wait(super().map_array(*arguments), tickets)

    SlurmJob.watcher = _Watcher(SACCT_SECONDS)
    submitit.AutoExecutor = Executor  # type: ignore[misc]


def _wait(jobs: list[Any], tickets: Sequence[Ticket]) -> list[Any]:
    """The jobs that ended by themselves. The ticket of any other says what Slurm did."""
    waiting, exited = list(zip(jobs, tickets, strict=True)), []
    while waiting:
        time.sleep(POLL_SECONDS)
        for job, ticket in list(waiting):
            with contextlib.suppress(OSError):  # a stale handle: the next round asks again
                if not job.done():
                    continue
                if job.paths.result_pickle.exists() or job.state.startswith(EXITED):
                    exited.append(job)
                else:
                    ticket.give_up(f"Slurm ended job {job.job_id}: {job.state}.")
                waiting.remove((job, ticket))
    return exited
