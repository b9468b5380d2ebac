"""Starting or resuming a run. The folder is ready before torch is imported, so even an early kill can resume."""

import contextlib
import dataclasses
import gc
import os
import re
import secrets
import shlex
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.pairings import pairing_hints
from rlrun.config.schema import Config
from rlrun.config.user_code import describe, with_absolute_paths
from rlrun.errors import UsageError
from rlrun.runs.changes import resume_changes
from rlrun.runs.folder import RunFolder
from rlrun.runs.migrations import FORMAT
from rlrun.runs.provenance import file_records, git_commit, versions
from rlrun.runs.run import Run
from rlrun.runs.stored import stored_config
from rlrun.runs.tracker import Tracker
from rlrun.training.display import Display
from rlrun.training.interrupts import Interrupts
from rlrun.training.reporter import RunReporter

EXIT_CODES = {"finished": 0, "timed_out": 0, "failed": 3}


def start(composed: Composed, arguments: Sequence[str], own_process: bool) -> Run:
    """`own_process` lets a second Ctrl-C end the process, where a notebook gets a KeyboardInterrupt."""
    config: Config = with_absolute_paths(composed.config)
    env = config.env.label.rpartition(":")[2]
    record = {
        "format": FORMAT,
        "id": secrets.token_hex(6),
        "status": "running",
        "steps": 0,
        "train_seconds": 0.0,
        "eval": None,
        "warnings": [],
        "fault": None,
        "resumes": [],
        "choices": composed.choices,
        "command": shlex.join(["python", "-m", "rlrun", *map(composed.secrets.scrub, arguments)]),
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions(),
        "git_commit": git_commit(),
    }
    with RunFolder.claim(composed.run_dir, re.sub(r"[^\w.-]", "-", f"{env}_{config.algo.name}")) as folder:
        folder.secrets = composed.secrets
        record["files"] = file_records(config, folder.path)
        folder.write_config(config)
        folder.update(**record)
        return _conduct(config, folder, [*composed.notices, *pairing_hints(config)], own_process)


def resume(path: Path, overrides: Sequence[str], own_process: bool) -> Run:
    with RunFolder.open(path).locked():
        folder, notices = RunFolder.open(path), list[str]()  # read again, now that no one else writes it
        config = stored_config(folder, overrides, notices.append)
        changes = resume_changes(folder, config, overrides)
        notices += [_described(key, change, config) for key, change in changes.items()]
        if folder.record["status"] == "finished" and config.total_steps <= folder.record["steps"]:
            # A job script may resume with a time limit until the run is done.
            if changes.keys() - {"total_steps", "trainer.max_time"}:
                listed = ", ".join(f"{key} from {c['from']} to {c['to']}" for key, c in changes.items())
                raise UsageError(
                    f"{folder} is finished, so changing {folder.secrets.scrub(listed)} does nothing. Add total_steps=N."
                )
            Display().say(
                f"{folder} is already finished, at {folder.record['steps']:,} steps. total_steps=N extends it."
            )
            return Run(folder, 0)
        before, stored = dict(folder.record), {file: file.read_bytes() for file in folder.config_files()}
        entry = {"time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "step": 0, "changes": changes}
        entry |= {"after_fault": before["fault"]} if before.get("fault") else {}
        folder.write_config(config)
        resumes = [*before["resumes"], entry]
        folder.update(format=FORMAT, status="running", eval=None, fault=None, error=None, resumes=resumes)
        try:
            return _conduct(_on_same_hardware(config, folder, changes), folder, notices, own_process)
        except UsageError:
            if folder.record["steps"] == before["steps"]:
                for file, content in stored.items():
                    file.write_bytes(content)
                folder.update(**before)
            raise


def _described(key: str, change: dict[str, Any], config: Config) -> str:
    text = f"{key} changes from {change['from']} to {change['to']}."
    if key == "total_steps":
        return f"{text} The {config.optim.schedule} learning-rate schedule is recomputed for the new length."
    if key in ("trainer.threads", "trainer.accelerator", "trainer.backend"):
        return f"{text} Rounding will differ from that of an uninterrupted run."
    return text


def _on_same_hardware(config: Config, folder: RunFolder, changes: dict[str, Any]) -> Config:
    """What the rules picked at the first start, which this machine's rules might not pick again."""
    recorded = folder.record.get("hardware", {})
    kept = {key: recorded[key] for key in ("accelerator", "threads", "backend") if key in recorded}
    if changes.keys() & {"trainer.accelerator", "trainer.precision"}:
        kept.pop("backend", None)
    kept = {key: value for key, value in kept.items() if f"trainer.{key}" not in changes}
    return dataclasses.replace(config, trainer=dataclasses.replace(config.trainer, **kept))


def _conduct(config: Config, folder: RunFolder, notices: Sequence[str], own_process: bool) -> Run:
    reporter = RunReporter(folder, Display(), Tracker())

    def leave() -> None:
        reporter.display.close()
        folder.update(status="interrupted")
        if own_process:
            os._exit(128 + signal.SIGINT)
        raise KeyboardInterrupt

    exit_code, lines = 1, list[str]()
    with Interrupts(leave) as interrupts, reporter.recording():
        try:
            reporter.tracker = _tracker(config, folder)
            for notice in notices:
                reporter.say(notice)
            with _without_collection(freeze=own_process):
                from rlrun.training.lead import lead

            lines = lead(config, reporter, interrupts)
            exit_code = EXIT_CODES.get(folder.record["status"], 128 + (interrupts.received or signal.SIGTERM))
        except (Exception, SystemExit) as error:
            reporter.log(traceback.format_exc())
            with contextlib.suppress(OSError):
                folder.update(status="failed", error=describe(error))
            if isinstance(error, SystemExit):
                raise RuntimeError(f"The env or the model called sys.exit({error.code}).") from error
            raise
        finally:
            _finish_tracking(config, reporter, exit_code)
        if not folder.record["fault"]:
            shutil.rmtree(folder.bundle_file.parent, ignore_errors=True)
        note = reporter.tracker.note()
        if lines or note:
            reporter.say("\n".join([*lines, *([note] if note else [])]))
    return Run(folder, exit_code)


@contextlib.contextmanager
def _without_collection(freeze: bool) -> Iterator[None]:
    """Importing torch makes a million objects and no garbage; walking them costs a second or more."""
    collecting, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        elif collecting and len(sys.modules) > modules:
            gc.collect()  # the one full pass that they are due, here and not in the training loop
        if collecting:
            gc.enable()


def _tracker(config: Config, folder: RunFolder) -> Tracker:
    logger = config.logger
    if logger.kind == "none":
        return Tracker()
    from rlrun.runs.wandb_tracker import WandbTracker

    return WandbTracker(
        mode=logger.mode,
        project=logger.project,
        entity=logger.entity,
        tags=folder.secrets.hide(logger.tags),
        group=logger.group,
        name=folder.secrets.scrub(logger.name or folder.path.name),
        directory=Path(logger.dir) if logger.dir else folder.path,
        run_id=folder.record["id"],
        config=folder.public_config(config),
        resumed=bool(folder.record["resumes"]),
    )


def _finish_tracking(config: Config, reporter: RunReporter, exit_code: int) -> None:
    record, last = reporter.folder.record, reporter.folder.checkpoints / "last.ckpt"
    summary = {key: record[key] for key in ("status", "steps", "train_seconds")}
    summary |= {f"eval/{key}": value for key, value in (record["eval"] or {}).items()}
    reporter.tracker.finish(summary, exit_code, last if config.logger.upload_checkpoint and last.exists() else None)
