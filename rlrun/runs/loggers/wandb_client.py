"""Sends a run to wandb through a worker process (wandb_worker.py). Imports no torch.

wandb starts threads, hooks `sys.exit` and the console, keeps global state, takes a second to import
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
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from rlrun.compat.wandb_log import drop_cut_record
from rlrun.processes import ChildProcess, ForkServer, describe_exit
from rlrun.runs.files import short_path
from rlrun.runs.loggers import wandb_worker

INIT_SECONDS = 15.0
FINISH_SECONDS = 30.0
# Time for the worker to import wandb and catch up on a busy machine, on top of wandb's own limits.
SLACK_SECONDS = 45.0
# How the notes begin that say that wandb lacks some of a run.
FAILED = "wandb failed"
UNSENT = "wandb did not get all of the run"


def sync_command(directory: Path) -> str:
    """The command that uploads every offline run of the clients that were given `directory`."""
    return f"wandb sync {shlex.quote(short_path(directory.absolute() / 'wandb'))}"


class _Worker:
    """The worker's process, and the run's ends of the two files through which they talk."""

    def __init__(self, patience: float) -> None:
        run = os.getpid()
        command = [sys.executable, "-P", wandb_worker.__file__, str(run)]
        with ExitStack() as files:
            self.messages, its_input = _channel(files)
            its_output, self.replies = _channel(files)
            # That of a killed run gets no signal, and time to send the last rows and mark the run failed.
            options: dict[str, Any] = {"grace": patience, "orphan_signal": 0, "stdin": its_input, "stdout": its_output}
            server = ForkServer.origin  # that of a sweep, which has imported wandb
            copy = server and server.python(wandb_worker.__name__, run, name=f"wandb-{run}", cwd=os.getcwd(), **options)
            self.process = copy or ChildProcess.start(command, stderr=subprocess.DEVNULL, **options)
            self.files = files.pop_all()


def _variables(run_id: str, project: str | None, entity: str | None, resumed: bool) -> dict[str, str | None]:
    """What to set and unset for the client. Under a sweep agent it takes a run's address from its variables alone."""
    # The config has taken these as its defaults, so a null there means none.
    dropped = ["WANDB_ENTITY", "WANDB_NAME", "WANDB_RUN_GROUP", "WANDB_TAGS"]
    if resumed:
        dropped += ["WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH"]  # they are about the agent's next run
    address = {"WANDB_RUN_ID": run_id, "WANDB_PROJECT": project, "WANDB_ENTITY": entity}
    return dict.fromkeys(dropped) | {name: value for name, value in address.items() if value}


class WandbClient:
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
        if mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
            return
        init_seconds = _seconds("WANDB_INIT_TIMEOUT", INIT_SECONDS)
        finish_seconds = _seconds("WANDB_FINISH_TIMEOUT", FINISH_SECONDS)
        self._patience = (1 + resumed) * (init_seconds + finish_seconds) + SLACK_SECONDS
        for log in wandb_worker.unsynced_logs(directory / "wandb", run_id) if resumed else ():
            with suppress(OSError):  # the upload then says what is wrong
                drop_cut_record(log)
        try:
            self._sync = sync_command(directory)
            self._worker = _Worker(self._patience)
        except OSError as error:
            self._state["error"] = str(error)
            return
        run = {"id": run_id, "project": project, "entity": entity, "tags": list(tags), "group": group}
        self.send(
            "start",
            variables=_variables(run_id, project, entity, resumed),
            mode=mode,
            directory=directory.absolute(),
            resumed=resumed,
            init_seconds=init_seconds,
            finish_seconds=finish_seconds,
            run={**run, "name": name, "job_type": job_type, "config": config},
        )

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """End the run, as failed unless `exit_code` is 0, store `checkpoint` if given, and wait for the upload."""
        if self._worker is None:
            return
        path = checkpoint and checkpoint.absolute()
        sent = self.send("finish", summary=summary, exit_code=exit_code, checkpoint=path)
        try:
            code = self._worker.process.wait(self._patience if sent else 0)
            if code is None:
                self._state.setdefault("error", f"no answer in {self._patience:.0f} seconds")
            elif code:
                self._state.setdefault("error", f"its process {describe_exit(code)}")
        finally:
            self._worker.process.close()
            self._read_replies()
            self._worker.files.close()
            self._worker = None

    def note(self) -> str | None:
        """Where the run went, or why it did not. It is final after `finish`."""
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

    def send(self, kind: str, **arguments: Any) -> bool:
        """Call a method of the worker's Session, without waiting. Returns whether the message was written."""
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
