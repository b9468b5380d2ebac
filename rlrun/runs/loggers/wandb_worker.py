"""The process that talks to wandb, started by wandb_client.py as a script.

It reads `[method, arguments]` lines from standard input and answers with JSON objects on standard output.
It imports nothing from rlrun, and sees neither the run's command line nor its console.
"""

import contextlib
import glob
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import psutil

POLL_SECONDS = 0.02
ROW_SECONDS = 1.0  # rows wait this long for others, since one alone costs several times as much CPU
STOP_SECONDS = 5.0
MAX_TAG_LENGTH = 64
MAX_GROUP_LENGTH = 128
# wandb holds back an alert whose title it saw within this time, and takes 0 for its default of a minute.
ALERT_PAUSE_SECONDS = 0.001

SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "finish_timeout_raises": True,
    # These would describe the worker and not the run, cost CPU time, and can hold secrets (a git remote).
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "label_disable": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    # Parallel jobs share a folder, and would race for the `latest-run` link.
    "symlink": False,
}


def read_message(file: IO[bytes]) -> Any:
    """The next line of a growing file, parsed, or None when it is not complete yet."""
    line = file.readline()
    if line.endswith(b"\n"):
        return json.loads(line)
    file.seek(-len(line), os.SEEK_CUR)
    return None


def describe(error: BaseException) -> str:
    """An error's first sentence, without any key or password."""
    text = " ".join(str(error).split()) or type(error).__name__
    if key := os.environ.get("WANDB_API_KEY"):
        text = text.replace(key, "***")
    sentence = re.sub(r"://[^/\s@]+@", "://", text).split(". ")[0]
    return sentence[:200].rstrip(".")


def shortened(name: str, limit: int) -> str:
    """At most `limit` bytes. Names that differ only in what is cut off stay apart."""
    data = name.encode(errors="replace")
    if len(data) <= limit:
        return name
    return f"{data[: limit - 9].decode(errors='ignore')}-{hashlib.sha256(data).hexdigest()[:8]}"


def stop_service(wandb: Any, seconds: float = STOP_SECONDS) -> None:
    """After a failed start, wandb's service can miss the request to end, and would be awaited for ever."""

    def kill() -> None:
        for child in psutil.Process().children():
            child.kill()

    timer = threading.Timer(seconds, kill)
    timer.start()
    try:
        with contextlib.suppress(SystemExit):  # how wandb reports a killed service
            wandb.teardown(exit_code=1)
    finally:
        timer.cancel()


class Session:
    """A wandb run. Its public methods are the messages."""

    def __init__(self, replies: IO[str], parent: int) -> None:
        self._replies = replies
        self._parent = parent
        self._wandb: Any = None
        self._step = 0
        self._first_step = 0
        self._logged_before = -1

    def start(
        self,
        variables: dict[str, str | None],
        mode: str,
        directory: str,
        resumed: bool,
        init_seconds: float,
        finish_seconds: float,
        run: dict[str, Any],
    ) -> None:
        """Open the run, online if that is wanted and works, and otherwise offline."""
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        folder = Path(directory, "wandb")
        folder.mkdir(parents=True, exist_ok=True)
        made = os.open(folder, os.O_RDONLY)  # while it is open, no other folder gets its inode
        self._wandb = wandb = _import_wandb(folder, init_seconds)
        if not os.path.samestat(os.fstat(made), folder.stat()):
            raise OSError(f"{folder} was replaced while wandb was loading")
        self._step_file = folder / f"last-step-{run['id']}"
        run["tags"] = [str(tag)[:MAX_TAG_LENGTH] for tag in run["tags"] if str(tag)] or None
        run["group"] = run["group"] and shortened(run["group"], MAX_GROUP_LENGTH)
        settings = {
            **SETTINGS,
            "init_timeout": init_seconds,
            "finish_timeout": finish_seconds,
            "stop_fn": self._interrupt_parent,
        }

        def init(mode: str) -> Any:
            resume = "allow" if resumed else None
            return wandb.init(**run, mode=mode, dir=directory, resume=resume, settings=settings)

        # wandb's own settings come from WANDB_MODE, `wandb offline` and `wandb disabled`.
        preferred = wandb.setup().settings.mode
        if mode == "auto" and preferred == "disabled":
            self._run = init("disabled")
            return
        offline_reason = None
        if mode == "offline" or (mode == "auto" and preferred in ("offline", "dryrun")):
            offline_reason = ""
        else:
            try:
                if resumed:
                    _upload_earlier_starts(wandb, folder, run["id"], init_seconds + finish_seconds)
                self._run = init("online")  # with no terminal to prompt on, a missing key raises
            except Exception as error:
                offline_reason = describe(error)
                if not isinstance(error, wandb.errors.UsageError):
                    stop_service(wandb)  # frees the run id, and stops the retries
        if offline_reason is None:
            self._logged_before = self._run.summary.get("step", -1) if self._run.resumed else -1
            if self._run.summary.get("fault"):
                self._run.summary["fault"] = None  # it belonged to the attempt that this one resumes
            self.reply(url=self._run.url)
        else:
            self._run = init("offline")
            if resumed and self._step_file.exists():
                self._logged_before = int(self._step_file.read_text())
            self.reply(offline=offline_reason)
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")

    def rewind(self, step: int) -> None:
        """Go on from `step`. After a kill, training repeats the steps since its checkpoint, which wandb has."""
        self._step = self._first_step = step

    def log(self, metrics: dict[str, float], step: int | None) -> None:
        """Record values at an env step, by default the latest."""
        step = self._step if step is None else step
        self._step = max(self._step, step)
        if not self._first_step < step <= self._logged_before:
            self._run.log({**metrics, "step": step})

    def alert(self, record: dict[str, Any], stop: bool) -> None:
        """Put a warning or a fault into the summary, and raise an alert."""
        code = record.get("code", "unknown")
        self._run.summary["fault" if stop else f"warnings/{code}"] = record
        text = " ".join(str(record[key]) for key in ("message", "hint") if record.get(key))
        title = f"{'Stopped' if stop else 'Warning'}: {code}"
        level = "ERROR" if stop else "WARN"
        self._run.alert(title[:63], text[:4000], level=level, wait_duration=ALERT_PAUSE_SECONDS)

    def image(self, name: str, path: str) -> None:
        """Record a picture."""
        self._run.log({name: self._wandb.Image(path), "step": max(self._step, self._logged_before)})

    def table(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Record a table."""
        data = [list(row.values()) for row in rows]
        self._run.log({name: self._wandb.Table(columns=list(rows[0]), data=data), "step": self._step})

    def finish(self, summary: dict[str, Any], exit_code: int, checkpoint: str | None) -> None:
        """End the run, and wait for the upload."""
        with self.surviving("the summary"):
            self._run.summary.update(summary)
        if checkpoint:
            with self.surviving("the checkpoint"):
                artifact = self._wandb.Artifact(f"model-{self._run.id}", type="model")
                artifact.add_file(checkpoint, skip_cache=True)
                self._run.log_artifact(artifact)
        place = Path(self._run.settings.sync_dir)
        with contextlib.suppress(OSError):
            if place.exists():  # or the folder is gone, or another run's by now
                self._step_file.write_text(str(max(self._step, self._logged_before)))
        try:
            self._run.finish(exit_code)
        except TimeoutError:
            if not self._run.offline:
                place.rename(place.with_name(f"offline-{place.name}"))  # which is how `wandb sync` knows to send it
                self.reply(unsent=True)

    def close(self) -> None:
        """Stop wandb's own service process, and wait for it."""
        if self._wandb:
            self._wandb.teardown()

    def reply(self, **state: Any) -> None:
        """Tell the run's process how things stand."""
        print(json.dumps(state), file=self._replies, flush=True)

    @contextlib.contextmanager
    def surviving(self, what: str) -> Iterator[None]:
        """One item that wandb rejects must not cost the others."""
        try:
            yield
        except Exception as error:
            self.reply(skipped=f"{what}: {describe(error)}")

    def _interrupt_parent(self) -> None:
        """The Stop button of wandb's page acts like Ctrl-C."""
        if _is_alive(self._parent):
            os.kill(self._parent, signal.SIGINT)


def unsynced_logs(folder: Path, run_id: str | None = None) -> list[Path]:
    """The offline logs in a wandb/ folder that `wandb sync` has yet to upload: those of one run, or of all."""
    logs = folder.glob(f"offline-run-*/run-{glob.escape(run_id) if run_id else '*'}.wandb")
    return [log for log in logs if not log.with_suffix(".wandb.synced").exists()]


def _upload_earlier_starts(wandb: Any, folder: Path, run_id: str, seconds: float) -> None:
    """Sync what the run logged offline. Synced after this start, it would overwrite its rows and its status."""
    if files := unsynced_logs(folder, run_id):
        wandb.login(verify=False)  # raises if there is no key
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = [sys.executable, "-P", "-m", "wandb", "sync", *map(str, files)]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False)
    if unsynced_logs(folder, run_id):
        raise wandb.errors.UsageError("An earlier start of the run, which must go first, could not be uploaded")


def _import_wandb(folder: Path, init_seconds: float) -> Any:
    os.environ.pop("WANDB_SERVICE", None)  # a wandb session of the user's own script stays the user's
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_HTTP_TIMEOUT", str(max(1, round(init_seconds))))
    # Offline artifacts wait here until they are synced; a cluster's home folder may be read-only.
    os.environ.setdefault("WANDB_DATA_DIR", str(folder / "data"))
    os.environ.setdefault("WANDB_CACHE_DIR", str(folder / "cache"))
    import wandb

    return wandb


def _is_alive(run: int) -> bool:
    """Whether the run's process still runs. In a sweep, it is not this one's parent."""
    try:
        return os.getppid() == run or psutil.Process(run).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _messages(file: IO[bytes], parent: int) -> Iterator[tuple[str, dict[str, Any]]]:
    held: list[tuple[str, dict[str, Any]]] = []
    due = 0.0
    while True:
        orphaned = not _is_alive(parent)  # asked first, so that the parent's last lines are still read
        message = read_message(file)
        if message is None and orphaned:
            message = "finish", {"summary": {"status": "killed"}, "exit_code": 1, "checkpoint": None}
        if message is not None:
            held.append(message)
        if held and (held[-1][0] != "log" or time.monotonic() >= due):
            yield from held
            held = []
            due = time.monotonic() + ROW_SECONDS
        if message is None:
            time.sleep(POLL_SECONDS)


def main(parent: int) -> None:
    """Serve the messages of the process `parent`, until it finishes the run or dies."""
    # A scheduler signals every process of a job, and the run still has its last rows to send.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    session = Session(os.fdopen(os.dup(1), "w"), parent)
    os.dup2(2, 1)
    messages = _messages(os.fdopen(os.dup(0), "rb"), parent)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        session.start(**next(messages)[1])
        for method, arguments in messages:
            if method == "finish":
                session.finish(**arguments)
                break
            with session.surviving(arguments.get("name", "a row")):
                getattr(session, method)(**arguments)
    except Exception as error:
        session.reply(error=describe(error))
    finally:
        session.close()


if __name__ == "__main__":
    main(int(sys.argv[1]))
