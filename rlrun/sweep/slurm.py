"""Jobs on Slurm, as arrays that submitit submits, with the settings of Hydra's launcher.

That launcher is not called itself, since it puts all jobs in one array and gives up at the first that has no result.
"""

import contextlib
import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import submitit
from hydra.core.utils import env_override
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import SlurmInfoWatcher

from rlrun.sweep.outcome import error_line, last_error
from rlrun.sweep.worker import Worker

SACCT_SECONDS = 60
# Within Slurm's default MaxArraySize. Where that is lower, sbatch refuses the array, which is then halved.
ARRAY_SIZE = 1000
# From "Job state codes" in sacct's manual. In the first two, the job's own process ended it.
EXITED = ("COMPLETED", "FAILED")
ENDED = (*EXITED, "BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "OUT_OF_MEMORY", "REVOKED", "TIMEOUT")
# The settings that submitit takes for any scheduler. Slurm's own have a prefix.
GENERAL = ("cpus_per_task", "gpus_per_node", "mem_gb", "name", "nodes", "stderr_to_stdout", "tasks_per_node")


class _Watcher(SlurmInfoWatcher):
    """submitit takes any state that it does not know for an end, even SUSPENDED, and then stops asking."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode).startswith(ENDED)  # as in "CANCELLED by 1000"


class _Requeueable(Worker):
    def checkpoint(self, number: int) -> Any:
        """submitit requeues a job at its time limit only if it has this method."""
        return submitit.helpers.DelayedSubmission(self, number)


class SlurmArrays:
    """Tickets in the hands of Slurm. Together, its arrays keep to the settings' `array_parallelism`."""

    def __init__(
        self, settings: Mapping[str, Any], worker: Worker, tickets: Sequence[int], variables: dict[str, str]
    ) -> None:
        options = {key: value for key, value in settings.items() if value is not None and key != "_target_"}
        self.max_attempts = options.pop("max_num_timeout", 0) + 1
        self.preempted: dict[int, float] = {}
        folder = options.pop("submitit_folder")
        self._executor = submitit.AutoExecutor(folder, cluster="slurm", slurm_max_num_timeout=self.max_attempts - 1)
        self._executor.update_parameters(
            **{key if key in (*GENERAL, "timeout_min") else f"slurm_{key}": value for key, value in options.items()}
        )
        self._worker = _Requeueable(worker.tickets)
        self._variables = variables
        self._parallelism = options.get("array_parallelism", 256)
        self._total = len(tickets)
        self._size = ARRAY_SIZE
        self._unsubmitted = deque(tickets)
        self._jobs: dict[int, Any] = {}  # submitit's, by ticket, until they end
        self._shares: dict[str, int] = {}  # how many jobs of each array may run at once
        self._errors: dict[int, str] = {}
        self._watcher = _Watcher(SACCT_SECONDS)
        self._looks = -1

    @property
    def is_over(self) -> bool:
        """Whether Slurm has no job left, and gets none."""
        return not (self._jobs or self._unsubmitted)

    def lost(self) -> Iterator[tuple[int, str]]:
        """Submit what there is room for, and give each ticket that Slurm has newly refused or ended, with why."""
        self._watcher.update_if_long_enough("standard")
        if self._looks == self._watcher.num_calls and self._jobs:
            return
        self._looks = self._watcher.num_calls
        for ticket, job in list(self._jobs.items()):
            state = self._watcher.get_state(job.job_id, "cache")
            if state.startswith("PREEMPTED"):
                self.preempted.setdefault(ticket, time.monotonic())
                continue
            self.preempted.pop(ticket, None)
            with contextlib.suppress(OSError):  # a stale handle: the next look asks again
                if state.startswith(EXITED) or job.paths.result_pickle.exists():
                    self._errors[ticket] = f"{last_error(job.paths.stderr)} See {job.paths.stderr}."
                    self.forget(ticket)
                elif state.startswith(ENDED):
                    self.forget(ticket)
                    yield ticket, f"Slurm ended job {job.job_id}: {state}."
        yield from self._submit_arrays()

    def replace(self, ticket: int, new: int) -> None:
        """Submit `new` in place of a preempted ticket."""
        self.forget(ticket)
        self._unsubmitted.appendleft(new)

    def forget(self, ticket: int) -> None:
        """Stop following a ticket."""
        self._jobs.pop(ticket, None)
        self.preempted.pop(ticket, None)

    def error(self, ticket: int) -> str:
        """What a job that left no exit code last said."""
        return self._errors.get(ticket, "")

    def close(self) -> None:
        """Slurm's jobs end by themselves, once their tickets are gone."""

    def _submit_arrays(self) -> Iterator[tuple[int, str]]:
        while self._unsubmitted:
            tickets = [self._unsubmitted.popleft() for _ in range(min(self._size, len(self._unsubmitted)))]
            share = max(1, self._parallelism // math.ceil(self._total / self._size))
            if self._jobs and self._at_once() + min(share, len(tickets)) > self._parallelism:
                self._unsubmitted.extendleft(reversed(tickets))
                return
            self._executor.update_parameters(slurm_array_parallelism=share)
            try:
                with env_override(self._variables):
                    jobs = self._executor.map_array(self._worker, tickets)
            except (FailedJobError, OSError) as error:
                if "Invalid job array specification" in str(error) and len(tickets) > 1:
                    self._unsubmitted.extendleft(reversed(tickets))
                    self._size = len(tickets) // 2
                    continue
                reason = f"Slurm refused the job: {error_line(str(error).splitlines())}"
                yield from ((ticket, reason) for ticket in tickets)
                continue
            for ticket, job in zip(tickets, jobs, strict=True):
                self._watcher.register_job(job.job_id)
                self._jobs[ticket] = job
                self._shares[job.job_id.partition("_")[0]] = share

    def _at_once(self) -> int:
        """How many of the submitted jobs may run at one time."""
        left = Counter(job.job_id.partition("_")[0] for job in self._jobs.values())
        return sum(min(count, self._shares[array]) for array, count in left.items())
