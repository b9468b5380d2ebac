"""A run keeps its code: recording it, and choosing between the run's own copy and the current files."""

import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rlrun.compat.frozen_imports import SourceFile
from rlrun.config.schema import Config
from rlrun.config.sections.pretrain import LOGS
from rlrun.config.signatures import sign
from rlrun.config.snapshot import CODE, ORIGINS, Snapshot, fingerprint, stored_files
from rlrun.config.user_code import imports_for, references, split_reference
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder
from rlrun.runs.provenance import file_records
from rlrun.runs.trust import check_run, code_list, executed_files, is_code

CHOICES = ("run", "current")
SWEEP_VARIABLE = "RLRUN_SWEEP"  # in a job's environment, the folder of the sweep whose code it uses


@dataclass
class CodeSource:
    """Where a run or a sweep that is about to start gets the user's code from. By default, the current files."""

    kept: Snapshot = field(default_factory=Snapshot)  # the copy of a stored run or sweep
    frozen: bool = False  # the copy is used even where the files still exist
    recorded: dict[str, str] = field(default_factory=dict)  # the stored run's fingerprints
    used: list[SourceFile] = field(default_factory=list)  # its files, which in a sweep are fewer than are kept
    roots: list[Path] = field(default_factory=list)  # where a run of format 1 or 2 found its modules

    @classmethod
    def of_run(cls, folder: RunFolder, choice: str | None) -> "CodeSource":
        """For a run that is trusted. `choice` is the value of `--code`."""
        entries = list(filter(is_code, folder.record.get("files", [])))
        recorded = folder.record.get("code")
        source = cls.of_folder(folder.path, choice, recorded if isinstance(recorded, dict) else {})
        source.used = source.kept.files
        if "code" not in folder.record:
            if entries and source.frozen:
                raise UsageError(f"{folder} is from before runs kept a copy of their code. Leave out --code run.")
            source.roots = [Path(entry["import_root"]) for entry in entries if "import_root" in entry]
        return source

    @classmethod
    def of_folder(cls, folder: Path, choice: str | None, recorded: dict[str, str]) -> "CodeSource":
        """For a run or a sweep whose copy should have the files in `recorded`."""
        if choice not in (None, *CHOICES):
            raise UsageError(f"code must be 'run' or 'current', not {choice!r}.")
        kept = Snapshot.load(folder)
        if lost := sorted(recorded.keys() - kept.fingerprints().keys()):
            if choice == "run":
                raise UsageError(f"{folder / CODE / lost[0]} is missing. Put it back, or leave out --code run.")
        else:
            kept = _moved_along(kept) or kept
        return cls(kept, choice == "run", recorded | kept.fingerprints())

    @classmethod
    def of_config_file(cls, file: Path | None, choice: str | None) -> "CodeSource":
        """For `--config FILE`, which may be a run's config.yaml."""
        if folder := run_of_config_file(file):
            return cls.of_run(folder, choice)
        if choice == "run":
            raise UsageError("--code run needs a run to take the code from, as in --config RUN/config.yaml.")
        return cls()

    def for_this_job(self) -> "CodeSource":
        """In a sweep's job, the code that the sweep started with takes the place of the current files."""
        if not (folder := os.environ.pop(SWEEP_VARIABLE, None)):
            return self
        kept = Snapshot.load(Path(folder))
        kept.folder = Path(folder)
        return replace(self, kept=kept, frozen=True)

    def snapshot(self, config: Config) -> Snapshot:
        """The code that a config with absolute paths leads to."""
        named = list(references(config))
        imports = list(dict.fromkeys(name for key, text in named for name in imports_for(key, text)))
        # Where an override points to a file in another folder, its helpers come from there too.
        left = {file.root: file for file in self.used if not file.is_module and file.imported_as not in imports}
        roots = [file.root for file in self.used if file.root not in left and (self.frozen or file.path.exists())]
        kept = self.kept
        for old, new in itertools.product(left.values(), imports) if self.frozen else ():
            if os.path.isabs(new) and Path(new).name == old.path.name and not kept.get(new):
                kept = _moved_as_named(kept, old, new)
        snapshot = Snapshot(kept, self.frozen)
        snapshot.roots = [Path.cwd(), *self.roots, *roots]
        snapshot.collect(imports, [split_reference(text)[1] or text for key, text in named if key == "env.id"])
        snapshot.collect([file.imported_as for file in self.used if file.dynamic], dynamic=True)
        return snapshot

    def snapshot_for_all(self, configs: Iterable[Config]) -> Snapshot:
        """The code of a sweep's jobs, with the files that its earlier jobs have used."""
        together = Snapshot()
        reader = Snapshot(self.kept, self.frozen)
        for config in {tuple(references(config)): config for config in configs}.values():
            for file in self.snapshot(config).files:
                together.add(file)
        for file in self.kept.files:
            together.add(reader.read(file.imported_as, file.path) or file)
        return together

    def changes(self, snapshot: Snapshot) -> dict[str, str]:
        """The earlier fingerprint of each file that `snapshot` has otherwise, or has under no name."""
        now = snapshot.fingerprints()
        return {
            name: earlier
            for name, earlier in self.recorded.items()
            if earlier not in ([now[name]] if name in now else now.values())
        }

    def notices(self, snapshot: Snapshot, what: str = "run", tell_gone: bool = True) -> list[str]:
        """What the user should know of how `snapshot` differs from the code that was kept."""
        files = {file.name: file for file in snapshot.files}
        changed = [str(files[name].path) for name in self.changes(snapshot) if name in files]
        gone = [str(file.path) for file in files.values() if not os.path.exists(file.path)]
        notices = []
        if changed:
            remedy = f' Add --code run, or code="run" in Python, to use the {what}\'s own copy.'
            remedy = remedy if self.kept.files and not self.frozen else ""
            subject = _each(changed, "has", "have")
            notices.append(f"Warning: {subject} changed since this {what} was started, so results may differ.{remedy}")
        if gone and tell_gone and not self.frozen:
            by_name = all(file.is_module for file in files.values())
            fix = "work in its new folder" if by_name else "point to it, as in env.id=NEW/env.py:Name"
            subject = _each(gone, "is", "are")
            notices.append(f"{subject} gone, so the {what}'s own copy is used. If your code has moved, {fix}.")
        return notices


def run_of_config_file(file: Path | None) -> RunFolder | None:
    """The run whose config.yaml this is, once it has passed the check of trust. Its run.json may be damaged."""
    if file is None or not file.is_file():
        return None
    if not (file.parent / "run.json").exists() or file.name != "config.yaml":
        return run_of_config_file(file.resolve()) if file.is_symlink() else None
    try:
        folder = RunFolder.open(file.parent)
    except UsageError:
        folder = RunFolder(file.parent)
    check_run(folder)
    return folder


def keep_code(folder: RunFolder, config: Config, snapshot: Snapshot) -> None:
    """Copy the code into the run's folder, and record it."""
    folder.check()
    record_code(folder, snapshot)  # first, since a run that is stopped with copies but no list of them is not trusted
    snapshot.save(folder.path)
    files = file_records(config, folder.path, snapshot)
    if "pretrain" in folder.record:  # what it has cloned stays on record, whatever has become of the file
        cloned = [file for file in folder.record.get("files", []) if file["key"] == LOGS]
        files = [*(file for file in files if file["key"] != LOGS), *cloned]
    sign(folder.path, executed_files(folder.read_config(), folder.secrets.hide(files)))
    record_code(folder, snapshot, files=files)


def record_code(folder: RunFolder, snapshot: Snapshot, **fields: Any) -> None:
    """Bring `code` in run.json up to date, with the modules that workers have imported."""
    snapshot.refresh()
    fingerprints = snapshot.fingerprints()
    if fields or fingerprints != folder.record.get("code"):
        folder.check()
        sign(folder.path, [code_list(fingerprints)] if fingerprints else [])
        folder.update(code=fingerprints, **fields)


def keep_earlier_copy(folder: Path, number: int, changed: bool) -> None:
    """Set code/ aside before resume `number` writes there, if the code has `changed` or the user made that folder."""
    copy = folder / CODE
    if copy.is_dir() and not copy.is_symlink() and (changed or not (folder / ORIGINS).exists()):
        shutil.copytree(copy, folder / f"{CODE}_before_resume_{number}", symlinks=True, dirs_exist_ok=True)


def code_files(folder: Path) -> set[Path]:
    """The files that make up a folder's copy of the code."""
    return {*(file.copy for file in stored_files(folder) if file.copy), *folder.glob(ORIGINS)}


def legacy_changes(folder: RunFolder, snapshot: Snapshot) -> dict[str, str]:
    """Like `CodeSource.changes`, for a run of format 1 or 2, which has only a hash of each file that it names."""
    if "code" in folder.record:
        return {}
    now = {hashlib.sha256(file.source).hexdigest() for file in snapshot.files}
    entries = filter(is_code, folder.record.get("files", []))
    return {Path(entry["path"]).name: entry["sha256"][:16] for entry in entries if entry["sha256"] not in now}


def _moved_along(kept: Snapshot) -> Snapshot | None:
    """The copy with its files' new places, if the project has moved. A file that differs proves nothing."""
    moved = Snapshot()
    for file in kept.files:
        places = [file.location, Path(file.name).resolve()]
        same = (place for place in places if _has_content(place, file.source))
        place = file.path if os.path.exists(file.path) else next(same, None)
        if place is None:
            return None
        moved.add(replace(file, path=place, moved_to=None))
    return moved


def _moved_as_named(kept: Snapshot, old: SourceFile, new: str) -> Snapshot:
    """The copy with the file `old` under the absolute path `new`, and its helpers beside it."""
    folder = Path(os.path.realpath(new)).parent
    moved = Snapshot()
    for file in kept.files:
        path = folder / file.path.relative_to(old.root) if file.path.is_relative_to(old.root) else file.path
        moved.add(replace(file, imported_as=new if file == old else file.imported_as, path=path, moved_to=None))
    return moved


def _has_content(path: Path, source: bytes) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and fingerprint(path.read_bytes()) == fingerprint(source)


def _each(names: list[str], singular: str, plural: str) -> str:
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return f"{listed} {singular if len(names) == 1 else plural}"
