"""Starting a job's process, for a new run or the rest of one that exists, and the signals that ask a sweep to stop."""

import os
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from rlrun.config.overrides import literal
from rlrun.config.pinned import SECRET_VARIABLE
from rlrun.config.resources import LEASED_VARIABLE, confine, offered_gpus
from rlrun.config.trees import escaped
from rlrun.processes import ChildProcess, ForkServer
from rlrun.runs.code import SWEEP_VARIABLE
from rlrun.runs.folder import USED_CONFIG, RunFolder
from rlrun.sweep.devices import Lease
from rlrun.sweep.outcome import has_run
from rlrun.sweep.plan import AS_JOB
from rlrun.sweep.record import CONFIGS, Job, Sweep
from rlrun.training.interrupts import Interrupts

# How long a job has to save its checkpoint before it is killed.
GRACE_SECONDS = 120.0
# `timeout` and `make` pass one Ctrl-C on twice. That must not count as a second one.
ECHO_SECONDS = 0.5
# It carries to a cluster's workers what their tickets leave out.
SECRETS_VARIABLE = "RLRUN_TICKET_SECRETS"
# A trial's one validation, after its last step.
VALIDATE_ONCE = ("eval.episodes=null", f"eval.every={sys.maxsize}")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Jobs must not share a port or a wandb run, nor take themselves for ranks that Slurm started.
WITHHELD_VARIABLES = ("MASTER_PORT", "WANDB_RUN_ID", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID", SECRETS_VARIABLE)


@dataclass(frozen=True)
class Launch:
    """All that starting a job takes, in plain values, so that it can travel to another machine."""

    name: str  # of its process
    run_dir: str
    log: str
    cwd: str
    fresh_arguments: list[str]
    resume_arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    secret_texts: list[str] = field(default_factory=list)  # the arguments and variables that no file may hold

    @classmethod
    def of(cls, sweep: Sweep, job: Job) -> Self:
        """The launch of a job, with the sweep's copies of the config files and the code."""
        run_dir = str(sweep.run_dir(job))
        texts = {
            "hydra.run.dir": run_dir,
            "logger.group": job.group or sweep.group,
            "logger.name": job.name,
            "logger.dir": str(sweep.wandb_dir(job)),
        }
        placement = [f"{key}={literal(escaped(text))}" for key, text in texts.items()]
        validation = VALIDATE_ONCE if job.validates_once else ()
        fresh = [*sweep.sources.flags(), *job.overrides, *validation]
        fresh += [AS_JOB, f"trainer.threads={job.threads}", *placement]
        variables = dict.fromkeys(THREAD_VARIABLES, str(job.threads)) | sweep.configs.for_job(sweep.folder / CONFIGS)
        variables |= {SWEEP_VARIABLE: str(sweep.folder), "PYTHONUNBUFFERED": "1"}
        secret = [text for text in (*fresh, *job.changes) if sweep.secrets.scrub(text) != text]
        return cls(
            name=f"rlrun-job-{job.number}",
            run_dir=run_dir,
            log=str(sweep.log(job)),
            cwd=str(sweep.working_dir),
            fresh_arguments=fresh,
            resume_arguments=["resume", run_dir, *job.changes, *validation],
            variables=variables,
            secret_texts=[*secret, *filter(None, [variables.get(SECRET_VARIABLE)])],
        )

    def environment(self) -> dict[str, str]:
        """The job's variables, but for those that name its GPUs."""
        return {name: value for name, value in os.environ.items() if name not in WITHHELD_VARIABLES} | self.variables

    def start(
        self, lease: Lease | None = None, server: ForkServer | None = None, finalize: bool = True
    ) -> ChildProcess:
        """Start the job, from `server` if that can. Without a `lease`, a scheduler has given it its devices."""
        env = self.environment()
        if lease and lease.gpus:
            env["CUDA_VISIBLE_DEVICES"] = env[LEASED_VARIABLE] = ",".join(lease.gpus)
        elif not lease and "CUDA_VISIBLE_DEVICES" in env:  # which is how Slurm and Ray grant GPUs
            env[LEASED_VARIABLE] = ",".join(offered_gpus())
        arguments = self._arguments()
        Path(self.log).parent.mkdir(parents=True, exist_ok=True)
        with open(self.log, "ab") as log:
            options: dict[str, Any] = {
                "env": env,
                "cwd": self.cwd,
                "stdout": log,
                "stderr": log,
                "grace": GRACE_SECONDS,
            }
            process = server and server.python("rlrun", *arguments, name=self.name, finalize=finalize, **options)
            process = process or ChildProcess.python("rlrun", *arguments, **options)
        confine(process.pid, lease.cores if lease else ())
        return process

    def _arguments(self) -> list[str]:
        """Those of `python -m rlrun`, for the run's folder as it is now."""
        folder = RunFolder(Path(self.run_dir))
        if has_run(folder.path):
            return self.resume_arguments
        # A job that was stopped between writing its config and its run.json has left files that block a new run.
        if (folder.path / USED_CONFIG).exists() and not folder.log_file.exists():
            for path in folder.config_files():
                path.unlink()
        return self.fresh_arguments


class Stop(Interrupts):
    """A request to stop a sweep. With `outlive_terminal`, a hangup is none."""

    def __init__(self, outlive_terminal: bool = False) -> None:
        super().__init__()
        self._outlive_terminal = outlive_terminal
        self._since = 0.0
        self._repeated = False

    @property
    def requested(self) -> bool:
        """Whether the jobs are to save and end."""
        return bool(self.received)

    @property
    def urgent(self) -> bool:
        """Whether they are to be killed: after a second Ctrl-C, or when the grace period is over."""
        return self.requested and (self._repeated or time.monotonic() - self._since > GRACE_SECONDS)

    def _handle(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP and self._outlive_terminal:
            return
        if not self.received:
            self._since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > ECHO_SECONDS:
            self._repeated = True
        super()._handle(number, frame)
