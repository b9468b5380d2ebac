"""Runs jobs on a cluster: on Slurm, or through Ray or any other Hydra launcher that is installed.

Hydra's launchers block, log freely and take over signals. So each batch has a process of its own for one, which is
`python -m rlrun.sweep.cluster TICKETS`.
"""

import copy
import importlib.util
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError, install_hint, require
from rlrun.processes import ChildProcess
from rlrun.runs.files import check_ours
from rlrun.sweep.devices import Pool
from rlrun.sweep.launch import GRACE_SECONDS, SECRETS_VARIABLE, Launch, Stop
from rlrun.sweep.outcome import last_error, settle
from rlrun.sweep.record import Job, NextJob, Sweep
from rlrun.sweep.worker import NEWS, Ticket, Worker, tickets_with_news

TICKETS = ".tickets"
POLL_SECONDS = 0.25
# A job that Slurm has requeued shows as preempted for a while too, so one counts as ended after this long a silence.
PREEMPTED_SECONDS = 10.0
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
        """The settings, with as many cores as `jobs` need unless the user has said."""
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
    sweep: Sweep, next_job: NextJob, cluster: Cluster, pool: Pool, stop: Stop, show: Callable[[], None]
) -> None:
    """Run jobs in batches, until there are no more or `stop` is requested."""
    # Tickets of an earlier start may still wait in a scheduler's queue. Without them, those jobs do nothing.
    withdraw_tickets(sweep)
    left: list[Job] = []
    while not stop.requested and (first := left.pop(0) if left else next_job()):
        size = cluster.batch_size(pool, first)
        rest = itertools.chain(left, iter(next_job, None))
        jobs = [first, *itertools.islice(rest, size and size - 1)]
        left = _Batch(sweep, jobs, cluster, stop).run(show)
    withdraw_tickets(sweep)


def withdraw_tickets(sweep: Sweep) -> None:
    """Have all of a sweep's jobs on a cluster stop, or never start."""
    shutil.rmtree(sweep.folder / TICKETS, ignore_errors=True)


class _Batch:
    """Jobs that are submitted together. Following them takes time only for those that run."""

    def __init__(self, sweep: Sweep, jobs: list[Job], cluster: Cluster, stop: Stop) -> None:
        self._sweep = sweep
        self._cluster = cluster
        self._stop = stop
        (sweep.folder / TICKETS).mkdir(exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(dir=sweep.folder / TICKETS))
        (self._folder / NEWS).mkdir()
        self._secrets: dict[str, str] = {}
        self._numbers = itertools.count()
        self._attempts: Counter[int] = Counter()
        self._open: dict[int, tuple[Job, Ticket]] = {}  # by ticket, until the job is settled
        tickets = [self._issue(job) for job in jobs]
        arguments = cluster.settings_for(jobs), Worker(self._folder), tickets
        variables = {SECRETS_VARIABLE: json.dumps(self._secrets)}
        self._slurm = None
        if cluster.is_slurm:
            require("submitit", "slurm", "A sweep on Slurm")
            from rlrun.sweep.slurm import SlurmArrays

            self._slurm = SlurmArrays(*arguments, variables)
        self._submission = self._slurm or _ThroughHydra(*arguments, variables, sweep.folder / "logs")

    def run(self, show: Callable[[], None]) -> list[Job]:
        """Keep the record current, and give back the jobs to submit again because the launcher ended over another."""
        try:
            self._follow(show)
        finally:
            self._withdraw_all()
            self._submission.close()
        none_started = sum(job.status == "queued" for job, _ in self._open.values()) == len(self._attempts)
        for number, (job, _) in self._open.items():
            error = self._submission.error(number)
            if job.status == "running":
                settle(self._sweep, job, None, self._stop.requested, f"{self._cluster.name} lost the job: {error}")
            elif none_started and not self._stop.requested:
                self._sweep.mark(job, "failed", f"{self._cluster.name} did not start the job: {error}")
        show()
        return [job for job, _ in self._open.values() if job.status == "queued"]

    def _follow(self, show: Callable[[], None]) -> None:
        withdrawn = False
        while self._open and not self._stop.urgent:
            check_ours(self._sweep.folder)
            if self._stop.requested and not withdrawn:
                withdrawn = True
                self._withdraw_all()
            lost = [] if withdrawn else list(self._submission.lost())
            ending = withdrawn or self._submission.is_over
            alive = self._read_news()
            for number, reason in lost:
                if number in self._open:
                    self._settle(number, None, reason)
            if not withdrawn:
                self._replace_preempted()
            show()
            if ending and not alive:
                return
            time.sleep(POLL_SECONDS)

    def _read_news(self) -> bool:
        """Record the jobs that have started or ended, and return whether any is running."""
        alive = False
        for number in tickets_with_news(self._folder) & self._open.keys():
            job, ticket = self._open[number]
            beating = ticket.is_alive()
            if (code := ticket.exit_code()) is not None:
                self._settle(number, code)
            elif beating:
                alive = True
                if job.status != "running":
                    self._sweep.mark_running(job, "")
        return alive

    def _replace_preempted(self) -> None:
        """Where Slurm does not requeue a preempted job, it is submitted again, and resumes."""
        for number, since in list(self._slurm.preempted.items()) if self._slurm else ():
            job, ticket = self._open[number]
            if not self._slurm or ticket.is_alive(PREEMPTED_SECONDS) or time.monotonic() - since < PREEMPTED_SECONDS:
                continue
            if self._attempts[job.number] >= self._slurm.max_attempts:
                self._settle(number, None, "Slurm ended it as PREEMPTED more often than max_num_timeout allows.")
                continue
            ticket.discard()  # so that it does nothing if Slurm starts it after all
            del self._open[number]
            self._sweep.mark(job, "queued")
            self._slurm.replace(number, self._issue(job))

    def _issue(self, job: Job) -> int:
        ticket = Ticket(self._folder, next(self._numbers))
        ticket.issue(Launch.of(self._sweep, job), self._secrets)
        self._open[ticket.number] = job, ticket
        self._attempts[job.number] += 1
        return ticket.number

    def _settle(self, number: int, code: int | None, lost: str = "") -> None:
        job, ticket = self._open.pop(number)
        settle(self._sweep, job, code, self._stop.requested, lost)
        self._submission.forget(number)
        ticket.discard()

    def _withdraw_all(self) -> None:
        for _, ticket in self._open.values():
            ticket.withdraw()


class _ThroughHydra:
    """Tickets in the hands of a Hydra launcher, which tells nothing until it ends. It is used as `SlurmArrays` is."""

    def __init__(
        self, settings: Mapping[str, Any], worker: Worker, tickets: Sequence[int], variables: dict[str, str], logs: Path
    ) -> None:
        self._log = logs / "launcher.log"
        logs.mkdir(exist_ok=True)
        env = {"RAY_USAGE_STATS_ENABLED": "0", **os.environ, **variables}
        # The settings may hold secrets, so their file has no name.
        with self._log.open("ab") as log, tempfile.TemporaryFile("w+") as batch:
            json.dump([settings, list(tickets)], batch)
            batch.seek(0)
            files: dict[str, Any] = {"stdin": batch, "stdout": log, "stderr": subprocess.STDOUT}
            self._process = ChildProcess.python(__name__, worker.tickets, env=env, grace=GRACE_SECONDS, **files)

    @property
    def is_over(self) -> bool:
        return self._process.poll() is not None

    def lost(self) -> Iterable[tuple[int, str]]:
        return ()

    def forget(self, ticket: int) -> None:
        pass

    def error(self, ticket: int) -> str:
        return f"{last_error(self._log)} See {self._log}."

    def close(self) -> None:
        self._process.send_signal(signal.SIGTERM)
        self._process.close(GRACE_SECONDS)


def _installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(f"hydra_plugins.{package}") is not None
    except ModuleNotFoundError:
        return False


def _launch(folder: Path) -> None:
    """Hand the batch on standard input to its launcher."""
    from rlrun.compat.hydra_launcher import build_launcher

    settings, numbers = json.load(sys.stdin)
    launcher = build_launcher(settings, Worker(folder).hydra_task)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for result in launcher.launch([[f"+ticket={number}"] for number in numbers], 0):
            _ = result.return_value  # raises what a worker raised
    except SystemExit:
        # The sweep is gone. Its jobs save before this exit takes a local cluster down.
        tickets = [Ticket(folder, number) for number in numbers]
        for ticket in tickets:
            ticket.withdraw()
        while tickets := [ticket for ticket in tickets if ticket.is_alive()]:
            time.sleep(POLL_SECONDS)
        raise


if __name__ == "__main__":
    _launch(Path(sys.argv[1]))
