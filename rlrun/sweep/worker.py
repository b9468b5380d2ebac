"""What runs on a cluster's node, and the tickets through which it talks to the sweep.

A ticket is a file in the sweep's folder that holds a job's Launch. A worker runs the job while its ticket exists, keeps
a heartbeat, and leaves the exit code. Files reach every launcher's workers, and the runs need a shared folder anyway.
"""

import contextlib
import dataclasses
import json
import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from omegaconf import DictConfig

from rlrun.runs.files import despite_stale_handles
from rlrun.sweep.launch import GRACE_SECONDS, SECRETS_VARIABLE, Launch

HEARTBEAT_SECONDS = 1.0
# Network file systems show another machine's writes late.
SILENCE_SECONDS = 70.0
PREEMPTION_PAUSE_SECONDS = 10.0
TERMINATED = (128 + signal.SIGTERM, -signal.SIGTERM)
# The folder of heartbeats and exit codes, which holds only those of the jobs that the sweep has yet to settle.
NEWS = "news"


@dataclass
class Ticket:
    """The files of one attempt at a job. One that cannot be read for a while is taken to be as it was."""

    folder: Path
    number: int
    _last_beat: tuple[str, float] = field(default=("", 0.0), repr=False)
    _last_read: dict[str, str] = field(default_factory=dict, repr=False)

    def issue(self, launch: Launch, secrets: dict[str, str]) -> None:
        """Write the ticket. Each text with a secret is added to `secrets`, and the file has only its stand-in."""
        text = json.dumps(dataclasses.asdict(launch))
        for secret in launch.secret_texts:
            stand_in = secrets.setdefault(secret, f"<secret {len(secrets)}>")
            text = text.replace(json.dumps(secret), json.dumps(stand_in))
        despite_stale_handles(lambda: self._file("job").write_text(text))

    def withdraw(self) -> None:
        """Have the job save and stop, or never start."""
        self._remove("job")

    def discard(self) -> None:
        """Remove all its files."""
        for kind in ("job", "alive", "exit"):
            self._remove(kind)

    def launch(self, secrets: dict[str, str]) -> Launch | None:
        """What to run, or None once the ticket is withdrawn. `secrets` are as `issue` left them."""
        text = self._read("job")
        for secret, stand_in in secrets.items():
            text = text.replace(json.dumps(stand_in), json.dumps(secret))
        return Launch(**json.loads(text)) if text else None

    def beat(self) -> None:
        """Show that a worker has the job."""
        self._write("alive", str(time.time()))

    def leave(self, code: int | None) -> None:
        """The worker is going: with the job's exit code, or with None when the job is to run again."""
        if code is not None:
            self._write("exit", str(code))
        self._remove("alive")

    def exit_code(self) -> int | None:
        """The one that the worker has left."""
        return int(text) if (text := self._read("exit")) else None

    def is_alive(self, silence: float | None = None) -> bool:
        """Whether a heartbeat came in the last `silence` seconds, by this machine's clock, since clocks differ."""
        beat = self._read("alive")
        if beat != self._last_beat[0]:
            self._last_beat = beat, time.monotonic()
        return bool(beat) and time.monotonic() - self._last_beat[1] < (silence or SILENCE_SECONDS)

    def _file(self, kind: str) -> Path:
        return (self.folder if kind == "job" else self.folder / NEWS) / f"{self.number}.{kind}"

    def _read(self, kind: str) -> str:
        try:
            self._last_read[kind] = despite_stale_handles(self._file(kind).read_text)
        except FileNotFoundError:
            self._last_read[kind] = ""
        except OSError:
            pass
        return self._last_read.get(kind, "")

    def _write(self, kind: str, text: str) -> None:
        draft = self._file(f"{kind}.draft")

        def write() -> None:
            draft.write_text(text)
            draft.replace(self._file(kind))

        with contextlib.suppress(OSError):  # as when the sweep has ended and removed the folder
            despite_stale_handles(write)

    def _remove(self, kind: str) -> None:
        with contextlib.suppress(OSError):
            despite_stale_handles(self._file(kind).unlink)


def tickets_with_news(folder: Path) -> set[int]:
    """The numbers of the tickets that have a heartbeat or an exit code."""
    with contextlib.suppress(OSError):  # the next look asks again
        return {int(stem) for name in os.listdir(folder / NEWS) if (stem := name.partition(".")[0]).isdecimal()}
    return set()


@dataclass(frozen=True)
class Worker:
    """Supervises one job, which is a process of its own. Called again for the same ticket, it resumes the job.

    Launchers pickle it, some to files, so the tickets' secrets come through the environment.
    """

    tickets: Path

    def __call__(self, number: int) -> None:
        if not self.tickets.parent.parent.is_dir():
            raise FileNotFoundError(
                f"This node cannot see {self.tickets.parent.parent}. Put hydra.sweep.dir on a shared disk."
            )
        secrets = json.loads(os.environ.get(SECRETS_VARIABLE, "{}"))
        ticket = Ticket(self.tickets, number)
        code = None
        try:
            while launch := ticket.launch(secrets):
                ticket.beat()
                if not secrets and launch.secret_texts:
                    raise RuntimeError(
                        "The job's secrets did not reach this node, since the launcher does not pass on the "
                        "environment. Write each as ${oc.env:NAME}, and set NAME on the nodes."
                    )
                ended = _supervise(ticket, launch)
                if ended not in TERMINATED or "SLURM_JOB_ID" not in os.environ or not ticket.launch({}):
                    code = ended
                    break
                # Slurm announces preemption with SIGTERM, and requeues only a job that is still there later.
                time.sleep(PREEMPTION_PAUSE_SECONDS)
        finally:
            ticket.leave(code)

    def hydra_task(self, config: DictConfig) -> None:
        """The same call, as a Hydra launcher makes it."""
        self(config.ticket)


def _supervise(ticket: Ticket, launch: Launch) -> int | None:
    """Run the job. To requeue, submitit raises SystemExit in here, and the job saves first."""
    # Slurm warns all of a job's processes with a signal that would kill ours. They inherit this mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
    process = None
    try:
        try:
            process = launch.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        while process.wait(HEARTBEAT_SECONDS) is None and ticket.launch({}):
            ticket.beat()
    finally:
        if process:
            process.send_signal(signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            while process.wait(HEARTBEAT_SECONDS) is None and time.monotonic() < deadline:
                ticket.beat()
            process.close()
    return process.poll()
