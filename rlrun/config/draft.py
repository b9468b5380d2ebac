"""Merging files and overrides into one tree, which is not yet resolved or validated."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.compat.hydra_loader import as_current_config
from rlrun.config import pinned
from rlrun.config.choices import for_hydra, implied, wanted_option
from rlrun.config.defaults_list import later_overrides
from rlrun.config.groups import CONF_DIR, GROUPS, REQUIRED, options, unread_files
from rlrun.config.hydra_keys import PARAMS, RUN_DIR
from rlrun.config.loader import Loaded, Loader
from rlrun.config.overrides import apply_override, first_line, key_of, literal, parse_single
from rlrun.config.schema import KINDS
from rlrun.config.secrets import find_secrets
from rlrun.config.settings_file import Migration, SettingsFile
from rlrun.config.trees import Tree, flatten, merged, select
from rlrun.config.yaml_files import source_folder
from rlrun.errors import UsageError


@dataclass(frozen=True)
class Draft:
    """A config as it is written, and where its values come from."""

    values: Tree
    hydra: Tree
    loaded: Loaded  # the files alone
    lines: list[str]  # the overrides that chose those files
    folders: tuple[Path, ...]  # the user's, with those of hydra.searchpath
    typed: dict[str, Any]  # by dotted key, what the command line and a file of settings give

    @functools.cached_property
    def in_files(self) -> dict[str, Any]:
        """By dotted key, what the user's other files give."""
        return {key: value for layer in self.loaded.layers for key, value in flatten(layer.values).items()}

    @contextlib.contextmanager
    def tree(self, values: Tree, with_hydra: bool = True) -> Iterator[DictConfig]:
        """`values` in a form whose interpolations resolve, `${hydra:...}` among them."""
        with as_usage_errors():
            tree = OmegaConf.create({**values, "hydra": self.hydra if with_hydra else {}})
            with as_current_config(tree):
                yield tree


class Drafter:
    """Lays overrides over the config files. Hydra gets only those that choose files, or that are its own."""

    def __init__(
        self,
        config_dirs: Sequence[Path] = (),
        primary: Path | None = None,
        settings: Tree | None = None,
        migrate: Migration | None = None,
    ) -> None:
        """`settings` count as a file of settings does, where there is no `primary`."""
        setup_globals()
        with as_usage_errors():
            own_groups = (path.name for folder in config_dirs for path in pinned.entries(folder) if pinned.is_dir(path))
            groups = frozenset([*GROUPS, *own_groups])
            file = SettingsFile.read(primary, groups, migrate) if primary else SettingsFile.of(settings or {}, groups)
        self.file = file
        self.files = Loader(config_dirs, primary if file.content else None, file.content)
        self._home = primary.parent if primary and file.content and not file.is_stored_run else None
        self._folders = [*([self._home] if self._home else []), *config_dirs]
        self._for_hydra = functools.cache(self._line_for_hydra)

    @functools.cached_property
    def notices(self) -> list[str]:
        """A line for each of the user's files that no command would read."""
        return list(dict.fromkeys(unread_files(self._folders, self._home)))

    def draft(self, overrides: Sequence[str]) -> Draft:
        """The config that these overrides give, as it is written."""
        with as_usage_errors():
            return self._draft(overrides)

    def _draft(self, overrides: Sequence[str]) -> Draft:
        given = {parse_single(line).key_or_group for line in overrides}
        all_lines = [*self.file.lines, *overrides]
        typed = flatten(self.file.values)
        for override in map(parse_single, all_lines):
            typed |= {} if override.is_delete() else flatten({override.key_or_group: override.value()})
        searchpath = typed.get("hydra.searchpath") or select(self.file.content, "hydra.searchpath")
        folders = (*self._folders, *_search_folders(searchpath))
        sorted_lines = [(line, self._for_hydra(line, folders)) for line in all_lines]
        chosen = [hydras for _, hydras in sorted_lines if hydras]
        settled = set[str]()
        while True:  # once, unless a value such as algo.name asks for another option
            lines = chosen if self.file.is_stored_run else self._with_implied(chosen, typed, folders)
            loaded = self.files.load(lines, folders)
            values = merged(loaded.values, self.file.values)
            for line in (line for line, hydras in sorted_lines if hydras is None):
                apply_override(values, parse_single(line))
            if not (choice := self._next_choice(values, loaded, folders, given, settled)):
                return Draft(values, _completed_hydra(loaded.hydra, overrides, typed), loaded, lines, folders, typed)
            chosen.append(choice)

    def _line_for_hydra(self, line: str, folders: Sequence[Path]) -> str | None:
        """A run's config.yaml has no defaults list in which Hydra could choose."""
        override = parse_single(line)
        return None if self.file.is_stored_run and override.key_or_group in KINDS else for_hydra(override, folders)

    def _with_implied(self, lines: list[str], typed: dict[str, Any], folders: Sequence[Path]) -> list[str]:
        """The lines that choose files, after the choices that follow from them."""
        if folders:  # none of rlrun's own options overrides a later group
            chosen = {override.key_or_group: override.value() for override in map(parse_single, lines)}
            later = later_overrides(self.file.content, chosen, [*filter(None, [self._home]), CONF_DIR, *folders])
            lines = [*(f"{group}={literal(option)}" for group, option in later.items()), *lines]
        return [*implied(lines, {*typed, *map(key_of, lines), *(["env"] if self._home else [])}), *lines]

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
                    chosen = loaded.choices[group]
                    raise UsageError(
                        f"{setting} does not go with {group}={chosen}. Choose with {group}={option} alone."
                    )
                # The command line's choice wins over a file's.
                section = values[group]
                del section[key.partition(".")[2]]
                if key.endswith(".kind"):
                    section["kind"] = loaded.choices[group]
        return None


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """Turn what Hydra, OmegaConf and YAML raise into one line."""
    try:
        yield
    except yaml.YAMLError as error:
        raise UsageError("A config file is not valid YAML: " + " ".join(str(error).split())) from error
    except KeyError as error:
        if isinstance(error, OmegaConfBaseException):
            raise UsageError(f"Cannot compose the config. {first_line(error)}") from error
        raise UsageError(f"Cannot compose the config: {error} is not set. Is it in hydra.job.env_copy?") from error
    except (HydraException, OmegaConfBaseException, OSError, ValueError, AssertionError, RecursionError) as error:
        if unset := re.search(r"Environment variable '(\w+)' not found", str(error)):
            raise UsageError(f"The config reads the variable {unset[1]}, which is not set. Export it.") from error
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


def _completed_hydra(hydra: Tree, overrides: Sequence[str], typed: dict[str, Any]) -> Tree:
    """Hydra's own keys, as they would be if it had seen every override."""
    job = hydra["job"]
    style = hydra["job"]["config"]["override_dirname"]
    task = [line for line in overrides if not key_of(line).startswith("hydra")]
    pairs = sorted(line.lstrip("+").partition("=") for line in task if not find_secrets({}, {}, [line]).stand_ins)
    kept = (f"{key}{style['kv_sep']}{value}" for key, _, value in pairs if key not in style["exclude_keys"])
    changes: Tree = {
        "job": {
            "name": "rlrun" if job["name"] == "UNKNOWN_NAME" else job["name"],
            "override_dirname": style["item_sep"].join(kept),
            "env_set": {name: f"${{oc.env:{name}}}" for name in job["env_copy"]},
        },
        "overrides": {"task": task, "hydra": [line for line in overrides if line not in task]},
        "runtime": {"cwd": os.getcwd()},
        "run": {"dir": typed.get(RUN_DIR, hydra["run"]["dir"])},
    }
    completed: Tree = merged(hydra, changes)
    if space := {key[len(PARAMS) + 1 :]: value for key, value in typed.items() if key.startswith(f"{PARAMS}.")}:
        completed["sweeper"]["params"] = flatten(hydra["sweeper"].get("params") or {}) | space
    return completed


def _search_folders(searchpath: Any) -> Iterator[Path]:
    for entry in searchpath if isinstance(searchpath, list) else []:
        scheme, _, place = str(entry).rpartition("://")
        if "${" not in place and (folder := source_folder(scheme, place)):
            if scheme != "pkg" and not pinned.is_dir(folder):
                raise UsageError(f"hydra.searchpath: {place} is not a folder.")
            yield folder
