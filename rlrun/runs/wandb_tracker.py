"""Sends a run to wandb through a worker process (wandb_worker.py).

The client starts threads, hooks `sys.exit` and the console, keeps global state, takes a second to import
and can block on the network. In a process of its own none of that reaches training. Messages travel
through an unlinked file and not a pipe, so a slow or dead worker can never block the writer.
"""

import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from rlrun.runs import wandb_worker
from rlrun.runs.files import short_path
from rlrun.runs.forked import Forked, name_process
from rlrun.runs.tracker import Tracker

INIT_SECONDS = 15.0
FINISH_SECONDS = 30.0
# Time for the worker to import wandb and catch up on a busy machine, on top of wandb's own limits.
SLACK_SECONDS = 45.0
# How the notes begin that say that wandb lacks some of a run.
FAILED, UNSENT = "wandb failed", "wandb did not get all of the run"
_FORKED_NAME = "wandb-{}"  # with the pid of its run


def sync_command(directory: Path) -> str:
    """The command that uploads every offline run of the trackers that were given `directory`."""
    return f"wandb sync {shlex.quote(short_path(directory.absolute() / 'wandb'))}"


def workers_of(runs: Collection[int]) -> list[int]:
    """The workers that runs with these process ids started. That of a killed run lives on to mark it failed."""
    wanted = {(wandb_worker.__file__, str(pid)) for pid in runs}
    names = {_FORKED_NAME.format(pid) for pid in runs}
    found = [process.info for process in psutil.process_iter(["pid", "name", "cmdline"])]
    return [info["pid"] for info in found if tuple(info["cmdline"] or ())[-2:] in wanted or info["name"] in names]


class _Worker:
    """The worker's process, and the run's ends of the two files through which they talk."""

    def __init__(self, start: Callable[[IO[bytes], IO[bytes]], subprocess.Popen[bytes] | Forked]) -> None:
        with ExitStack() as files:
            self.messages, its_input = _channel(files)
            its_output, self.replies = _channel(files)
            self.process = start(its_input, its_output)
            self.files = files.pop_all()


_forked_workers: list[_Worker] = []


def fork_next_worker() -> None:
    """For a young process that has imported wandb, so that its run's worker need not do so again."""
    with suppress(OSError):
        _forked_workers.append(_Worker(_fork))


def _spawn(its_input: IO[bytes], its_output: IO[bytes]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", wandb_worker.__file__, str(os.getpid())],
        stdin=its_input,
        stdout=its_output,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the run, which then finishes the worker
    )


def _fork(its_input: IO[bytes], its_output: IO[bytes]) -> Forked:
    run = os.getpid()
    if pid := os.fork():
        return Forked(pid)
    try:
        name_process(_FORKED_NAME.format(run))
        os.setsid()
        for number, file in enumerate([its_input.fileno(), its_output.fileno(), os.open(os.devnull, os.O_WRONLY)]):
            os.dup2(file, number)
        sys.argv = [wandb_worker.__file__, str(run)]
        wandb_worker.main(run)
    finally:
        os._exit(1)


def _variables(run_id: str, project: str | None, entity: str | None, resumed: bool) -> dict[str, str | None]:
    """What to set and unset for the client. Under a sweep agent it takes a run's address from its variables alone."""
    # The config has taken these as its defaults, so a null there means none.
    dropped = ["WANDB_ENTITY", "WANDB_NAME", "WANDB_RUN_GROUP", "WANDB_TAGS"]
    if resumed:
        dropped += ["WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH"]  # they are about the agent's next run
    address = {"WANDB_RUN_ID": run_id, "WANDB_PROJECT": project, "WANDB_ENTITY": entity}
    return dict.fromkeys(dropped) | {name: value for name, value in address.items() if value}


class WandbTracker(Tracker):
    """One wandb run, whose files go to `directory`/wandb. The jobs of a sweep may share `directory`.

    `mode` is auto, online or offline. With `resumed`, the run of the same `run_id` is continued.
    """

    def __init__(
        self,
        *,
        mode: str,
        project: str | None,
        entity: str | None,
        tags: Sequence[str],
        group: str | None,
        name: str | None,
        directory: Path,
        run_id: str,
        config: Mapping[str, Any],
        resumed: bool,
        job_type: str = "train",
    ) -> None:
        self._worker: _Worker | None = None
        self._state: dict[str, Any] = {}
        self._step = 0
        if mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
            return
        init_seconds = _seconds("WANDB_INIT_TIMEOUT", INIT_SECONDS)
        finish_seconds = _seconds("WANDB_FINISH_TIMEOUT", FINISH_SECONDS)
        self._patience = (1 + resumed) * (init_seconds + finish_seconds) + SLACK_SECONDS
        try:
            self._sync = sync_command(directory)
            self._worker = _forked_workers.pop() if _forked_workers else _Worker(_spawn)
        except OSError as error:
            self._state["error"] = str(error)
            return
        run = {"id": run_id, "project": project, "entity": entity, "tags": list(tags), "group": group}
        self._send(
            "start",
            variables=_variables(run_id, project, entity, resumed),
            mode=mode,
            directory=directory.absolute(),
            resumed=resumed,
            init_seconds=init_seconds,
            finish_seconds=finish_seconds,
            run={**run, "name": name, "job_type": job_type, "config": config},
        )

    def begin(self, last_step: int) -> None:
        self._step = last_step

    def log(self, row: Mapping[str, float]) -> None:
        self._step = int(row["step"])
        self._send("log", row=row)

    def loggers(self) -> list[Any]:
        from rlrun.runs.lightning_tracker import TrackerLogger

        return [TrackerLogger("wandb", lambda metrics: self._send("add", metrics={"step": self._step, **metrics}))]

    def alert(self, record: Mapping[str, Any], stop: bool) -> None:
        self._send("alert", record=record, stop=stop)

    def image(self, name: str, path: Path) -> None:
        self._send("image", name=name, path=path.absolute())

    def table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self._send("table", name=name, rows=rows)

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        if self._worker is None:
            return
        path = checkpoint and checkpoint.absolute()
        sent = self._send("finish", summary=summary, exit_code=exit_code, checkpoint=path)
        try:
            if code := self._worker.process.wait(self._patience if sent else 0):
                self._state.setdefault("error", f"its process ended with code {code}")
        except subprocess.TimeoutExpired:
            self._state.setdefault("error", f"no answer in {self._patience:.0f} seconds")
        finally:
            self._worker.process.kill()
            self._worker.process.wait()
            self._read_replies()
            self._worker.files.close()
            self._worker = None

    def note(self) -> str | None:
        self._read_replies()
        state = self._state
        if "error" in state:
            return f"{FAILED} ({state['error']}); the results on disk are not affected"
        if state.get("unsent"):
            return f"{UNSENT}. Upload the rest: {self._sync}"
        if "offline" in state:
            reason = f" ({state['offline']})" if state["offline"] else ""
            line = f"wandb is offline{reason}. To upload: {self._sync}"
        elif "url" in state:
            line = f"wandb: {state['url']}"
        else:
            return None
        return f"{line} (left out: {state['skipped']})" if "skipped" in state else line

    def _send(self, kind: str, **arguments: Any) -> bool:
        if self._worker is None:
            return False
        try:
            line = json.dumps([kind, arguments], default=_plain, skipkeys=True).encode() + b"\n"
            if self._worker.messages.write(line) != len(line):
                raise OSError("no space left for temporary files")
        except (OSError, ValueError) as error:
            self._state.setdefault("error", str(error))
            return False
        return True

    def _read_replies(self) -> None:
        if self._worker is not None:
            while (reply := wandb_worker.read_message(self._worker.replies)) is not None:
                self._state.update(reply)


def _channel(files: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """The writing and the reading end of a new file that has no name, so that no exit leaves it behind."""
    with tempfile.NamedTemporaryFile(prefix="rlrun-wandb-") as file:
        path = Path(file.name)
        return files.enter_context(path.open("ab", buffering=0)), files.enter_context(path.open("rb"))


def _seconds(variable: str, default: float) -> float:
    try:
        seconds = float(os.environ.get(variable, default))
    except ValueError:
        return default
    return seconds if 0 < seconds < math.inf else default


def _plain(value: Any) -> Any:
    """What JSON gets for a value that it does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
