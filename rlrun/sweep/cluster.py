"""Runs jobs through a Hydra launcher: Ray, Slurm by way of submitit, or any other that is installed."""

import contextlib
import copy
import importlib.util
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError, install_hint
from rlrun.runs.files import write_atomically
from rlrun.runs.lock import check_ours
from rlrun.sweep.launch import Launch
from rlrun.sweep.leases import Pool
from rlrun.sweep.local import Queue
from rlrun.sweep.outcome import last_error, settle
from rlrun.sweep.processes import Children, Process, Stop
from rlrun.sweep.record import Job, Sweep
from rlrun.sweep.submit import BATCH_FILE
from rlrun.sweep.tickets import Ticket

TICKETS = ".tickets"
POLL_SECONDS = 0.25
EXTRAS = {"hydra_ray_launcher": "ray", "hydra_submitit_launcher": "slurm"}


class Cluster:
    """A launcher's settings, with what rlrun knows about the launchers that it ships configs for."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        target = str(settings["_target_"])
        self.name = target.rpartition(".")[2]
        self.is_slurm = self.name == "SlurmLauncher"
        for package, extra in EXTRAS.items():
            if package in target and not _installed(package):
                name = package.replace("_", "-")
                raise UsageError(f"This launcher needs {name}, which is missing. {install_hint(extra)}")
        if self.is_slurm and shutil.which("srun") is None:
            raise UsageError("Slurm is not on this machine. To rehearse here, use hydra/launcher=submitit_local.")
        if settings.get("tasks_per_node", 1) != 1 or settings.get("nodes", 1) != 1:
            raise UsageError(
                "A job starts its own ranks. Leave hydra.launcher.nodes and tasks_per_node at 1, "
                "and set trainer.devices."
            )

    @property
    def cores(self) -> int | None:
        """The cores that the user asks for, for each job."""
        node, key = self._cores_key(self.settings)
        return max(1, int(node[key])) if node.get(key) else None

    def batch_size(self, pool: Pool, job: Job) -> int | None:
        """submitit_local starts at once all that it is given, so it is given only what fits."""
        if self.name != "LocalLauncher":
            return None
        return max(1, pool.size // job.cores)

    def settings_for(self, jobs: list[Job]) -> dict[str, Any]:
        settings = copy.deepcopy(self.settings)
        node, key = self._cores_key(settings)
        if key in node and node[key] is None and not node.get("cpus_per_gpu"):
            node[key] = max(job.cores for job in jobs)
        return settings

    @staticmethod
    def _cores_key(settings: dict[str, Any]) -> tuple[dict[str, Any], str]:
        if "ray" in settings:
            return settings["ray"].get("remote") or {}, "num_cpus"
        return settings, "cpus_per_task"


def run_on_cluster(
    sweep: Sweep, queue: Queue, cluster: Cluster, pool: Pool, stop: Stop, show: Callable[[], None]
) -> None:
    # Tickets of an earlier start may still wait in a scheduler's queue. Without them, those jobs do nothing.
    withdraw_tickets(sweep)
    left: list[Job] = []
    with contextlib.closing(Children()) as children:
        while not stop.requested and (first := left.pop(0) if left else queue.take()):
            size = cluster.batch_size(pool, first)
            rest = itertools.chain(left, iter(queue.take, None))
            jobs = [first, *itertools.islice(rest, size and size - 1)]
            left = _run_batch(sweep, jobs, cluster, children, stop, show)
    withdraw_tickets(sweep)


def withdraw_tickets(sweep: Sweep) -> None:
    shutil.rmtree(sweep.folder / TICKETS, ignore_errors=True)


def _run_batch(
    sweep: Sweep, jobs: list[Job], cluster: Cluster, children: Children, stop: Stop, show: Callable[[], None]
) -> list[Job]:
    """Run `jobs`, and give back those to submit again because the launcher ended over another job."""
    log = sweep.folder / "logs" / "launcher.log"
    (sweep.folder / TICKETS).mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=sweep.folder / TICKETS))
    tickets = {job.number: Ticket(folder, job.number) for job in jobs}
    for job in jobs:
        tickets[job.number].issue(Launch.of(sweep, job))
    batch = {
        "launcher": cluster.settings_for(jobs),
        "jobs": list(tickets),
        "detached": cluster.is_slurm,
    }
    write_atomically(folder / BATCH_FILE, json.dumps(batch).encode())
    env = {"RAY_USAGE_STATS_ENABLED": "0", **os.environ}
    command = [sys.executable, "-m", "rlrun.sweep.submit", str(folder)]
    submitter = children.start(command, Path.cwd(), env, log)
    unsettled = _follow(sweep, jobs, tickets, submitter, stop, show)
    for ticket in tickets.values():
        ticket.withdraw()
    children.end(submitter)
    waiting = [job for job in unsettled if job.status == "queued"]
    reason = f"{cluster.name} lost the job: {last_error(log)} See {log}."
    for job in unsettled:
        if job.status == "running":
            settle(sweep, job, None, stop.requested, reason)
        elif len(waiting) == len(jobs) and not stop.requested:
            sweep.mark(job, "failed", f"{cluster.name} did not start the job: {last_error(log)} See {log}.")
    show()
    return [job for job in waiting if job.status == "queued"]


def _follow(
    sweep: Sweep,
    jobs: list[Job],
    tickets: dict[int, Ticket],
    submitter: Process,
    stop: Stop,
    show: Callable[[], None],
) -> list[Job]:
    """Keep the record current while the batch runs, and give the jobs that left no exit code."""
    unsettled = list(jobs)
    while True:
        check_ours(sweep.folder)
        ending = stop.requested or submitter.poll() is not None
        if stop.requested:
            for ticket in tickets.values():
                ticket.withdraw()
        alive = False
        for job in list(unsettled):
            ticket = tickets[job.number]
            beating = ticket.is_alive()
            if (code := ticket.exit_code()) is not None:
                settle(sweep, job, code, stop.requested)
                unsettled.remove(job)
            elif reason := ticket.why_lost():
                settle(sweep, job, None, stop.requested, reason)
                unsettled.remove(job)
            elif beating:
                alive = True
                if job.status != "running":
                    sweep.mark_running(job, "")
        show()
        if stop.urgent or (ending and not alive):
            return unsettled
        time.sleep(POLL_SECONDS)


def _installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(f"hydra_plugins.{package}") is not None
    except ModuleNotFoundError:
        return False
