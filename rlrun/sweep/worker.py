"""What a Hydra launcher runs on a cluster's node: it supervises one job, which is a process of its own."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from rlrun.sweep.launch import Launch
from rlrun.sweep.processes import GRACE_SECONDS, Children
from rlrun.sweep.tickets import HEARTBEAT_SECONDS, Ticket

TERMINATED = (128 + signal.SIGTERM, -signal.SIGTERM)
PREEMPTION_PAUSE_SECONDS = 10.0


@dataclass(frozen=True)
class Worker:
    """A Hydra task function. It may be called again for the same job, which then resumes."""

    tickets: Path

    def __call__(self, config: DictConfig) -> None:
        if not self.tickets.parent.parent.is_dir():
            raise FileNotFoundError(
                f"This node cannot see {self.tickets.parent.parent}. Put hydra.sweep.dir on a shared disk."
            )
        ticket, code = Ticket(self.tickets, config.job), None
        ticket.beat()
        try:
            while launch := ticket.launch():
                ended = _supervise(ticket, launch)
                if ended not in TERMINATED or "SLURM_JOB_ID" not in os.environ or not ticket.launch():
                    code = ended
                    break
                # Slurm announces preemption with SIGTERM, and requeues only a job that is still there later.
                time.sleep(PREEMPTION_PAUSE_SECONDS)
        finally:
            ticket.leave(code)


def _supervise(ticket: Ticket, launch: Launch) -> int:
    """Run the job. To requeue, submitit raises SystemExit in here, and closing lets the job save first."""
    with _blocking_requeue_signals():
        children = Children()
        process = launch.start(children)
    with contextlib.closing(children):
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(HEARTBEAT_SECONDS)
                break
            ticket.beat()
            if deadline is None and not ticket.launch():
                process.terminate()
                deadline = time.monotonic() + GRACE_SECONDS
        return children.reap(process)


@contextlib.contextmanager
def _blocking_requeue_signals() -> Iterator[None]:
    """Slurm warns all of a job's processes with a signal that would kill ours. They inherit this mask."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
