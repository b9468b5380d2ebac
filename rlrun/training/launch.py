"""Readying a new or a resumed run's folder. That is done before torch is imported, so even an early kill can resume."""

import contextlib
import dataclasses
import re
import secrets
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.python_settings import objects_notice
from rlrun.config.resources import check_platform
from rlrun.config.schema import Config, pairing_hints
from rlrun.config.secrets import keeping_secret
from rlrun.config.snapshot import Snapshot
from rlrun.config.user_code import with_absolute_paths
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource, code_files, keep_code, keep_earlier_copy, legacy_changes, record_code
from rlrun.runs.folder import Run, RunFolder
from rlrun.runs.migrations import FORMAT
from rlrun.runs.provenance import git_commit, versions
from rlrun.runs.stored import resume_changes, stored_config
from rlrun.runs.trust import sign_run
from rlrun.training.reporter import show
from rlrun.training.run import run


def start(composed: Composed, arguments: Sequence[str], own_process: bool, code: CodeSource | None = None) -> Run:
    """`own_process` lets a second Ctrl-C end the process, where a notebook gets a KeyboardInterrupt."""
    code = (code or CodeSource()).for_this_job()
    config: Config = with_absolute_paths(composed.config, code.kept)
    check_platform(config)
    snapshot = code.snapshot(config)
    env = config.env.label.rpartition(":")[2]
    hidden = composed.secrets.fingerprints(dataclasses.asdict(config))
    record = {
        "format": FORMAT,
        "id": secrets.token_hex(6),
        "status": "running",
        "steps": 0,
        "train_seconds": 0.0,
        "eval": None,
        "validation": None,
        "warnings": [],
        "fault": None,
        "resumes": [],
        "choices": composed.choices,
        "seeded": composed.seeded,
        "hidden": {key: code for key, code in hidden.items() if key not in composed.seeded},
        "command": shlex.join(["python", "-m", "rlrun", *map(composed.secrets.scrub, arguments)]),
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions(),
        "git_commit": git_commit(),
    }
    with RunFolder.claim(composed.run_dir, re.sub(r"[^\w.-]", "-", f"{env}_{config.algo.name}")) as folder:
        folder.secrets = composed.secrets
        folder.write_config(config)
        sign_run(folder)
        folder.update(**record)
        keep_code(folder, config, snapshot)
        notices = [*composed.notices, *code.notices(snapshot), *pairing_hints(config), *objects_notice(config)]
        return _run_with(snapshot, config, folder, notices, own_process)


def resume(path: Path, overrides: Sequence[str], own_process: bool, code: str | None = None) -> Run:
    """`code` is the value of `--code`."""
    with RunFolder.open(path).locked():
        folder = RunFolder.open(path)  # read again, now that no one else writes it
        notices = list[str]()
        config = stored_config(folder, overrides, notices.append)
        check_platform(config)
        changes = resume_changes(folder, config, overrides)
        notices += [_described(key, change, config) for key, change in changes.items()]
        # A run that was asked to stop early goes on only once it is given another end.
        stopped_early = folder.record.get("stopped_early") and not changes.keys() & {"total_steps", "trainer.stop_at"}
        if folder.record["status"] == "finished" and (stopped_early or config.total_steps <= folder.record["steps"]):
            # A job script may resume with a time limit until the run is done.
            if changes.keys() - {"total_steps", "trainer.max_time"}:
                listed = ", ".join(f"{key} from {c['from']} to {c['to']}" for key, c in changes.items())
                raise UsageError(
                    f"{folder} is finished, so changing {folder.secrets.scrub(listed)} does nothing. Add total_steps=N."
                )
            show(f"{folder} is already finished, at {folder.record['steps']:,} steps. total_steps=N extends it.")
            return Run(folder, 0)
        source = CodeSource.of_run(folder, code).for_this_job()
        snapshot = source.snapshot(config)
        notices += source.notices(snapshot)
        entry = {"time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "step": 0, "changes": changes}
        entry |= {"after_fault": folder.record["fault"]} if folder.record["fault"] else {}
        if changed := source.changes(snapshot) | legacy_changes(folder, snapshot):
            entry["code"] = changed
        resumes = [*folder.record["resumes"], entry]
        with _undone_if_refused(folder):
            keep_earlier_copy(folder.path, len(resumes), bool(changed))
            folder.write_config(config)
            sign_run(folder)
            keep_code(folder, config, snapshot)
            unknown = dict.fromkeys(("eval", "validation", "fault", "error"))
            folder.update(format=FORMAT, status="running", resumes=resumes, **unknown)
            return _run_with(snapshot, _on_same_hardware(config, folder, changes), folder, notices, own_process)


@contextlib.contextmanager
def _undone_if_refused(folder: RunFolder) -> Iterator[None]:
    """A resume that proves unusable before any step leaves the run's record, config and code as they were."""
    record = dict(folder.record)
    stored = {file: file.read_bytes() for file in [*folder.config_files(), *code_files(folder.path)]}
    try:
        yield
    except UsageError:
        if folder.record["steps"] == record["steps"]:
            for file in code_files(folder.path) - stored.keys():
                file.unlink()
            for file, content in stored.items():
                file.write_bytes(content)
            folder.record = {"error": None} | record
            folder.update()
        raise


def _run_with(snapshot: Snapshot, config: Config, folder: RunFolder, notices: list[str], own_process: bool) -> Run:
    try:
        with snapshot.in_use(), keeping_secret(folder.secrets):
            exit_code = run(config, folder, notices, own_process)
    finally:
        with contextlib.suppress(OSError):  # the run has reported a full disk or a lost folder
            record_code(folder, snapshot)
    return Run(folder, exit_code)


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
