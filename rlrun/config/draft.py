"""Merging files and overrides into one tree, which is not yet resolved or validated."""

import contextlib
import copy
import functools
import importlib.resources
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.choices import for_hydra, implied, wanted_option
from rlrun.config.groups import GROUPS, REQUIRED, options, unread_files
from rlrun.config.hydra_keys import PARAMS, RUN_DIR
from rlrun.config.loader import Loaded, Loader
from rlrun.config.overrides import first_line, parse_single
from rlrun.config.schema import KINDS
from rlrun.config.secrets import find_secrets
from rlrun.config.settings_file import SettingsFile
from rlrun.config.trees import Tree, assign, merged, remove, select
from rlrun.config.validate import flatten
from rlrun.errors import UsageError


@dataclass(frozen=True)
class Draft:
    values: Tree
    hydra: Tree
    loaded: Loaded  # the files alone
    lines: list[str]  # the overrides that chose those files
    typed: dict[str, Any]  # by dotted key, what the command line and a file of settings give

    @contextlib.contextmanager
    def tree(self, values: Tree, with_hydra: bool = True) -> Iterator[DictConfig]:
        """`values` in a form whose interpolations resolve, `${hydra:...}` among them."""
        needed = {name: node for name, node in self.hydra.items() if not name.endswith(("help", "logging"))}
        previous = HydraConfig.instance().cfg
        with as_usage_errors():
            tree = OmegaConf.create({**values, "hydra": needed if with_hydra else {}})
            try:
                HydraConfig.instance().cfg = tree  # type: ignore[assignment]
                yield tree
            finally:
                HydraConfig.instance().cfg = previous


class Drafter:
    """Hydra reads the files once for each choice of options, however many sets of values are laid over them."""

    def __init__(
        self, config_dirs: Sequence[Path] = (), primary: Path | None = None, settings: Tree | None = None
    ) -> None:
        """`settings` count as a file of settings does, where there is no `primary`."""
        setup_globals()
        with as_usage_errors():
            groups = {*GROUPS, *(path.name for folder in config_dirs for path in folder.glob("*/") if path.is_dir())}
            self.file = file = (
                SettingsFile.read(primary, frozenset(groups)) if primary else SettingsFile.of(settings or {})
            )
            alone = primary if file.has_defaults_list or file.is_stored_run else None
            self.loader = Loader(config_dirs, alone, completes=file.has_defaults_list)
        self._home = primary.parent if primary and file.has_defaults_list else None
        self.folders = [*([self._home] if self._home else []), *config_dirs]
        self._loads: dict[tuple[str, ...], Loaded] = {}
        self._sorted: dict[tuple[str, tuple[Path, ...]], str | None] = {}

    @functools.cached_property
    def notices(self) -> list[str]:
        return list(dict.fromkeys(unread_files(self.folders, self._home)))

    def draft(self, overrides: Sequence[str]) -> Draft:
        with as_usage_errors():
            return self._draft(overrides)

    def _draft(self, overrides: Sequence[str]) -> Draft:
        parsed = {line: parse_single(line) for line in [*self.file.lines, *overrides]}
        typed = flatten(self.file.values)
        for override in parsed.values():
            typed |= {} if override.is_delete() else flatten({override.key_or_group: override.value()})
        folders = (*self.folders, *_search_folders(typed.get("hydra.searchpath") or self.file.searchpath))
        for line, override in parsed.items():
            if (line, folders) not in self._sorted:
                self._sorted[line, folders] = for_hydra(override, folders)
        sorted_lines = [(parsed[line], self._sorted[line, folders]) for line in [*self.file.lines, *overrides]]
        lines = [line for _, line in sorted_lines if line]
        if not self.file.is_stored_run:
            lines = [*implied(lines, typed.keys() | ({"env"} if self._home else set())), *lines]
        given = {parse_single(line).key_or_group for line in overrides}
        settled = set[str]()
        while True:
            loaded = self._load(lines)
            values = merged(loaded.values, self.file.values)
            for override in (override for override, line in sorted_lines if line is None):
                if override.is_delete():
                    remove(values, override.key_or_group)
                else:
                    assign(values, override.key_or_group, override.value())
            choice = self._next_choice(values, loaded, folders, given, settled)
            if choice is None:
                break
            lines = [*lines, choice]
        hydra = _with_overrides(loaded.hydra, overrides)
        if RUN_DIR in typed:
            hydra["run"] = {"dir": typed[RUN_DIR]}
        if space := {key[len(PARAMS) + 1 :]: value for key, value in typed.items() if key.startswith(f"{PARAMS}.")}:
            hydra["sweeper"] = hydra["sweeper"] | {"params": flatten(hydra["sweeper"].get("params") or {}) | space}
        return Draft(values, hydra, loaded, lines, typed)

    def _next_choice(
        self, values: Tree, loaded: Loaded, folders: Sequence[Path], given: set[str], settled: set[str]
    ) -> str | None:
        """The override for an option that `values` ask for. `given` are the command line's keys."""
        if self.file.is_stored_run:
            _check_stored_names(values, loaded)
            return None
        for group in KINDS:
            while wanted := wanted_option(group, values, loaded, functools.partial(options, group, folders)):
                setting, option = wanted
                key = setting.partition("=")[0]
                if group not in given | settled:
                    settled.add(group)
                    return f"{group}='{option}'"
                if key in given or group in settled or key.endswith("_target_"):
                    chosen = loaded.hydra["runtime"]["choices"][group]
                    raise UsageError(
                        f"{setting} does not go with {group}={chosen}. Choose with {group}={option} alone."
                    )
                # The command line's choice wins over a file's.
                section = values[group]
                del section[key.partition(".")[2]]
                if key.endswith(".kind"):
                    section["kind"] = loaded.hydra["runtime"]["choices"][group]
        return None

    def _load(self, lines: Sequence[str]) -> Loaded:
        sets_hydra = any("hydra." in line and not line.startswith("hydra.mode=") for line in lines)
        if not (self.folders or self.file.is_stored_run or sets_hydra):
            return _load_shipped(tuple(lines))
        if tuple(lines) not in self._loads:
            self._loads[tuple(lines)] = self.loader.load(lines)
        return self._loads[tuple(lines)]


@functools.cache
def _load_shipped(lines: tuple[str, ...]) -> Loaded:
    """rlrun's own files do not change under a process, so each choice among them is read once."""
    return Loader((), None, completes=False).load(lines)


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise UsageError("A config file is not valid YAML: " + " ".join(str(error).split())) from error
    except KeyError as error:
        if isinstance(error, OmegaConfBaseException):
            raise UsageError(f"Cannot compose the config. {first_line(error)}") from error
        raise UsageError(f"Cannot compose the config: {error} is not set. Is it in hydra.job.env_copy?") from error
    except (HydraException, OmegaConfBaseException, OSError, ValueError, AssertionError, RecursionError) as error:
        cause = f": {first_line(error.__cause__)}" if isinstance(error.__cause__, Exception) else ""
        raise UsageError(f"Cannot compose the config. {first_line(error)}{cause}") from error


def _check_stored_names(values: Tree, loaded: Loaded) -> None:
    """A run's config.yaml has every value written out, so another name would only be a false label."""
    for group in REQUIRED:
        name, kind = (select(values, f"{group}.{key}") for key in ("name", "kind"))
        if name != select(loaded.values, f"{group}.name") or (str(name) in KINDS[group] and name != kind):
            raise UsageError(
                f"{group}.name={name} would only relabel the {group} that a run's config.yaml spells out. "
                f"Start from the run's command instead, with {group}={name}."
            )


def _with_overrides(hydra: Tree, overrides: Sequence[str]) -> Tree:
    """Hydra saw only some of the overrides, and its record of them is to have all."""
    job = copy.copy(hydra["job"])
    style = job["config"]["override_dirname"]
    job["env_set"] = job["env_set"] | {name: f"${{oc.env:{name}}}" for name in job["env_copy"]}
    task = [line for line in overrides if not line.lstrip("+~").startswith("hydra")]
    pairs = sorted(line.lstrip("+").partition("=") for line in task if not find_secrets({}, {}, [line]).stand_ins)
    kept = (f"{key}{style['kv_sep']}{value}" for key, _, value in pairs if key not in style["exclude_keys"])
    job["override_dirname"] = style["item_sep"].join(kept)
    job["name"] = "rlrun" if job["name"] == "UNKNOWN_NAME" else job["name"]
    given = {"hydra": hydra["overrides"]["hydra"], "task": task}
    return hydra | {"job": job, "overrides": given, "runtime": hydra["runtime"] | {"cwd": os.getcwd()}}


def _search_folders(searchpath: Any) -> Iterator[Path]:
    for entry in searchpath if isinstance(searchpath, list) else []:
        scheme, _, place = str(entry).rpartition("://")
        if scheme == "pkg":
            package, _, rest = place.replace("/", ".").partition(".")
            with contextlib.suppress(ImportError, TypeError):
                yield Path(str(importlib.resources.files(package)), *rest.split("."))
        elif "${" not in place:
            if not Path(place).is_dir():
                raise UsageError(f"hydra.searchpath: {place} is not a folder.")
            yield Path(place)
