"""Starting one job as a fresh process: a new run, or the rest of one that exists."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from rlrun.config.gpus import LEASED_VARIABLE, offered_gpus
from rlrun.runs.code import SWEEP_VARIABLE
from rlrun.runs.folder import USED_CONFIG, RunFolder
from rlrun.sweep.leases import Lease
from rlrun.sweep.outcome import has_run
from rlrun.sweep.plan import AS_JOB
from rlrun.sweep.processes import Children, Process
from rlrun.sweep.record import Job, Sweep

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Jobs must not share a port or a wandb run, nor take themselves for ranks that Slurm started.
WITHHELD_VARIABLES = ("MASTER_PORT", "WANDB_RUN_ID", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


@dataclass(frozen=True)
class Launch:
    """All that starting a job takes, in plain values, so that it can travel to another machine."""

    run_dir: str
    log: str
    cwd: str
    threads: int
    fresh_arguments: list[str]
    resume_arguments: list[str]
    sweep_dir: str = ""  # whose copy of the code the job uses

    @classmethod
    def of(cls, sweep: Sweep, job: Job) -> "Launch":
        run_dir = str(sweep.run_dir(job))
        texts = {
            "hydra.run.dir": run_dir,
            "logger.group": job.group or sweep.group,
            "logger.name": job.name,
            "logger.dir": str(sweep.wandb_dir(job)),
        }
        placement = [f"{key}={_quoted(text)}" for key, text in texts.items()]
        fresh = [*sweep.sources.flags(), *job.overrides, AS_JOB, f"trainer.threads={job.threads}", *placement]
        return cls(
            run_dir,
            str(sweep.log(job)),
            str(sweep.working_dir),
            job.threads,
            fresh,
            ["resume", run_dir, *job.changes],
            str(sweep.folder),
        )

    def environment(self, lease: Lease | None) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name not in WITHHELD_VARIABLES}
        env.update(dict.fromkeys(THREAD_VARIABLES, str(self.threads)), PYTHONUNBUFFERED="1")
        env[SWEEP_VARIABLE] = self.sweep_dir
        if lease and lease.gpus:
            env["CUDA_VISIBLE_DEVICES"] = env[LEASED_VARIABLE] = ",".join(lease.gpus)
        elif not lease and "CUDA_VISIBLE_DEVICES" in env:  # which is how Slurm and Ray grant GPUs
            env[LEASED_VARIABLE] = ",".join(offered_gpus())
        return env

    def arguments(self) -> list[str]:
        """Those of `python -m rlrun`, for the run's folder as it is now."""
        if has_run(Path(self.run_dir)):
            return self.resume_arguments
        _clear_false_start(RunFolder(Path(self.run_dir)))
        return self.fresh_arguments

    def start(self, children: Children, lease: Lease | None = None) -> Process:
        command, env = [sys.executable, "-m", "rlrun", *self.arguments()], self.environment(lease)
        return children.start(command, Path(self.cwd), env, Path(self.log), lease.cores if lease else ())


def _clear_false_start(folder: RunFolder) -> None:
    """A job that was stopped between writing its config and its run.json has left files that block a new run."""
    if (folder.path / USED_CONFIG).exists() and not folder.log_file.exists():
        for path in folder.config_files():
            path.unlink()


def _quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()
