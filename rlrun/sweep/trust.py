"""What resuming a sweep would execute, beyond what its runs name."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from rlrun.config.groups import CONF_DIR, GROUPS
from rlrun.config.overrides import parse_override, parse_single
from rlrun.config.pinned import same_settings
from rlrun.config.signatures import Executable, sign
from rlrun.config.snapshot import executable, stored_files
from rlrun.config.trees import Tree, assign, texts
from rlrun.errors import UsageError
from rlrun.runs.files import despite_stale_handles
from rlrun.runs.trust import check, config_executables
from rlrun.sweep.plan import values
from rlrun.sweep.record import Sweep

# Hydra's keys that only shape a sweep. Any other may start a command, as a launcher's `setup` does.
_HARMLESS = re.compile(
    r"hydra\.(mode|(run|sweep)\.dir|sweep\.subdir|sweeper\.(n_trials|n_jobs|direction|study_name|sampler\.seed))"
)
_CHOICES = (*GROUPS, "hydra/sweeper", "hydra/sweeper/sampler")


def check_sweep(sweep: Sweep) -> None:
    """Refuse a sweep that names code, unless it is the user's own or the user has trusted it."""
    items, files = sweep_executables(sweep)
    check(sweep.folder, sweep_scope(sweep), items, files)


def sign_sweep(folder: Path) -> None:
    """Mark the record that this process has just saved as the user's own."""
    sweep = Sweep.load(folder)  # as it is stored, without its secrets
    items = [*_settings(sweep), *_config_files(sweep, shipped_too=True), _working_directory(sweep)]
    despite_stale_handles(lambda: sign(folder, items))


def sweep_scope(sweep: Sweep) -> str:
    """What ties `rlrun trust` to one sweep, wherever it is moved."""
    return f"sweep {sweep.group}"


def sweep_executables(sweep: Sweep) -> tuple[list[Executable], list[Path]]:
    """All that sweep.json and the sweep's copy of the code name; and the files that it may import or compose."""
    kept = list(stored_files(sweep.folder))
    items = [*_settings(sweep), *_config_files(sweep, shipped_too=False), *map(executable, kept)]
    cwd = sweep.working_dir
    if not cwd.samefile(".") and any(any(cwd.glob(pattern)) for pattern in ("*.py*", "*.so", "*/__init__.*")):
        items.append(_working_directory(sweep))
    configs = [file for folder in sweep.sources.config_dirs for file in folder.rglob("*.y*ml")]
    return items, [*(file.path for file in kept), *filter(None, [sweep.sources.primary]), *configs]


def _working_directory(sweep: Sweep) -> Executable:
    return Executable(f"modules in {sweep.cwd}, where its jobs start", ["cwd", str(sweep.cwd)])


def _config_files(sweep: Sweep, shipped_too: bool) -> Iterator[Executable]:
    """The sweep's copies of its config files. One that equals rlrun's file of that name runs nothing else."""
    for path, text in sweep.configs.texts.items():
        shipped = CONF_DIR / path.rpartition(f"/{CONF_DIR.name}/")[2]
        is_ours = CONF_DIR in shipped.resolve().parents and shipped.is_file()
        if text and (shipped_too or not (is_ours and same_settings(text, shipped.read_text("utf-8")))):
            yield Executable(f"the settings that it kept of {path}", ["config", path, text])


def _settings(sweep: Sweep) -> list[Executable]:
    """A job's override gives the same item as the sweep's that it comes from, so a search's new trials add none."""
    lines = dict.fromkeys(map(str, sweep.overrides))
    items = [Executable(f"the settings of {flag}", ["flag", flag]) for flag in sweep.sources.flags()]
    if study := sweep.command.get("file"):
        items.append(Executable(f"the study {study}", ["study", study]))
    for job in sweep.jobs:
        swept = (f"{key}={value}" for key, value in job.params.items())
        lines |= dict.fromkeys(map(str, [*job.overrides, *job.changes, *swept]))
        if PurePath(job.dir).is_absolute() or ".." in PurePath(job.dir).parts:
            items.append(Executable(f"a job outside the sweep, in {job.dir}", ["dir", job.dir]))
    arguments = []
    for line in lines:
        try:
            for key, value in _assignments(line):
                items += _executables(key, value)
                arguments += [(key, text) for text in texts(value) if ".kwargs" in key]
        except UsageError:
            items.append(Executable(line, ["line", line]))
    # Text that is given to the user's own code may tell it what to run.
    return items + [Executable(f"{key}={text}", [key, text]) for key, text in arguments if items]


def _assignments(line: str) -> Iterator[tuple[str, Any]]:
    if re.fullmatch(r"\+*(?!hydra)\w[\w.]*=[-+]?[\d.]+(e[-+]?\d+)?", line):
        return  # most lines of a large sweep, which are slow to parse
    override = parse_override(line)
    key = override.get_key_element().lstrip("+~").removeprefix("hydra.sweeper.params.")
    if override.is_choice_sweep():
        yield from ((key, parse_single(f"{key}={text}").value()) for text in values(override))
    elif not override.is_sweep_override():
        yield key, override.value()


def _executables(key: str, value: Any) -> list[Executable]:
    is_name = all(re.fullmatch(r"[\w-]+", text) for text in texts(value)) and not isinstance(value, dict)
    is_local = (key, value) == ("hydra/launcher", "basic")
    if (key in _CHOICES and is_name) or is_local:
        return []
    if _HARMLESS.fullmatch(key) and not re.search(r"\$\{(?!now:)[^}]*:", str(value)):
        return []
    tree: Tree = {}
    assign(tree, key, value)
    return config_executables(tree)
