"""What became of a job, from its exit code, its run.json and its log."""

import contextlib
import itertools
import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic
from rlrun.processes import describe_exit
from rlrun.runs.eval_metric import RETURN
from rlrun.runs.files import despite_stale_handles
from rlrun.runs.folder import RunFolder
from rlrun.runs.loggers.group import LOGGER_FAILED
from rlrun.runs.loggers.wandb_client import FAILED, UNSENT
from rlrun.sweep.record import Job, Sweep

TAIL_BYTES = 16_384
STOP_CODES = (128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM)


def has_run(run_dir: Path) -> bool:
    """Whether a job has got as far as its run.json."""
    return despite_stale_handles((run_dir / "run.json").exists)


def read_run(run_dir: Path) -> dict[str, Any]:
    """A job's run.json, or nothing when it has none that can be read."""
    try:
        return RunFolder.open(run_dir).record
    except (UsageError, OSError):
        return {}


def settle(sweep: Sweep, job: Job, code: int | None, stopping: bool, lost: str = "") -> None:
    """Record how a job's process ended. Without a `code` nobody saw it end, and `lost` says why."""
    run = read_run(sweep.run_dir(job))
    status = run.get("status")
    job.steps = run.get("steps") or 0
    if (status == "timed_out" and code == 0) or (status == "finished" and (code == 0 or not job.changes)):
        job.changes = []
        take_result(job, run)
        sweep.mark(job, str(status))
    elif stopping and (code in STOP_CODES or (code != 2 and status != "failed")):
        sweep.mark(job, "interrupted" if run else "queued")
    elif status == "interrupted" and code in STOP_CODES:
        sweep.mark(job, "interrupted", "It got a signal to stop, and saved a checkpoint.")
    else:
        sweep.mark(job, "failed", lost or _cause(run, code, sweep.log(job)))
    if status == "running" and code is not None:
        # The run had no chance to say how it ended.
        with (
            contextlib.suppress(UsageError, OSError),
            (folder := RunFolder(sweep.run_dir(job), run)).locked(),
        ):
            folder.update(status=job.status, error=job.cause)


def take_result(job: Job, run: dict[str, Any]) -> None:
    """What jobs are ranked by. A run with a held-out test period is ranked on its validation period."""
    result = run.get("eval") or {}
    job.mean_return = result.get("validation_return", result.get("mean_return"))
    metric = run.get("eval_metric")
    job.eval_metric = metric if metric and metric["name"] != RETURN else None


def last_error(log: Path) -> str:
    """The `error_line` of a log's end."""
    return error_line(_tail(log))


def error_line(output: Sequence[str]) -> str:
    """The line of a program's output that best says what went wrong: its last error, or else its last line."""
    lines = [re.sub(r"\x1b\[[\d;]*m", "", line).strip() for line in output if line.strip()]
    errors = [line for line in lines if re.match(r"([\w.]*(Error|Exception)|sbatch: error):", line)]
    return _sentence((errors or lines or ["it printed nothing"])[-1].removeprefix("Error: ")[:600])


def logger_trouble(log: Path) -> list[str]:
    """Those of a run's last lines, one for each logger, that say that it lacks some of the run."""
    notes = itertools.takewhile(lambda line: not line.startswith(" "), reversed(_tail(log)[-8:]))
    return [line for line in notes if line.startswith((FAILED, UNSENT, LOGGER_FAILED))]


def _cause(run: dict[str, Any], code: int | None, log: Path) -> str:
    if code == 3 and (fault := run.get("fault")):
        record = Diagnostic.from_dict(fault)
        place = record.place() and f"At {record.place()}."
        return " ".join(filter(None, [_sentence(record.message), place, record.hint]))
    if code == 3 and not run:
        return "Its folder was deleted or moved while it ran."
    if code == 1 and run.get("error"):
        return _sentence(run["error"])
    if code is not None and code < 0:
        hint = " The system does that when memory runs out." if code == -signal.SIGKILL else ""
        return f"Its process {describe_exit(code)}.{hint}"
    if code == 2 or (code == 1 and run.get("status") != "running"):
        return last_error(log)
    return f"Its process exited with code {code} before the run had ended."


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _tail(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
