"""Having Hydra merge the config files that some overrides choose."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf

from rlrun.compat.hydra_loader import info_text, make_loader
from rlrun.config import pinned
from rlrun.config.defaults_list import completed, with_global_overrides
from rlrun.config.groups import CONF_DIR
from rlrun.config.overrides import key_of
from rlrun.config.trees import Tree
from rlrun.config.yaml_files import find_file, package_of, read_config, source_folder
from rlrun.errors import UsageError

# rlrun prints its own help and writes its own log, and merging Hydra's files for those takes a quarter of a load.
_UNUSED_GROUPS = ("~hydra/help", "~hydra/hydra_help", "~hydra/job_logging", "~hydra/hydra_logging")
# What stands in for a file's content during a load. Hydra builds its sources itself, from a path alone.
_replaced: ContextVar[Mapping[Path, Tree]] = ContextVar("replaced")


@dataclass(frozen=True)
class ConfigLayer:
    """What one of the user's files sets, with its keys where they land in the config."""

    name: str  # as Hydra knows it, such as env/maze
    file: str
    values: Tree


@dataclass(frozen=True)
class Loaded:
    """The merged files, with interpolations as written. It is shared, so nothing changes it."""

    values: Tree
    hydra: Tree
    layers: list[ConfigLayer]

    @property
    def choices(self) -> Mapping[str, str | None]:
        """The option of each config group."""
        choices: Mapping[str, str | None] = self.hydra["runtime"]["choices"]
        return choices


class FolderSource(ConfigSource):
    """A folder of configs on Hydra's search path, whose files are read by the rules of `yaml_files`."""

    @staticmethod
    def scheme() -> str:
        """The start of such a source's path."""
        return "folder"

    def available(self) -> bool:
        """Whether the folder exists."""
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        """Whether there is such a subfolder."""
        return pinned.is_dir(Path(self.path, config_path))

    def is_config(self, config_path: str) -> bool:
        """Whether there is such a file, with or without its suffix."""
        return find_file(config_path, [Path(self.path)]) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        """One file, with its `@package` header."""
        if (file := find_file(config_path, [Path(self.path)])) is None:
            raise ConfigLoadError(f"Config not found: {config_path}")
        values = _replaced.get({}).get(file) or with_global_overrides(read_config(file, config_path))
        header = {"package": package_of(pinned.read_text(file))}
        return ConfigResult(self.provider, str(file), OmegaConf.create(values), header)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        """The options or the subgroups of a group."""
        names: list[str] = []
        for entry in pinned.entries(Path(self.path, config_path)):
            self._list_add_result(names, f"{config_path}/{entry.name}".lstrip("/"), entry.name, results_filter)
        return sorted(set(names))


class Loader:
    """Reads conf/ and the user's folders once for each choice of options.

    A `primary` file replaces conf/config.yaml, and `content` is what it is taken to hold.
    """

    def __init__(self, config_dirs: Sequence[Path] = (), primary: Path | None = None, content: Tree | None = None):
        for folder in config_dirs:
            if not pinned.is_dir(folder):
                raise UsageError(f"--config-dir {folder} is not a folder.")
        self._folders = [
            folder.resolve() for folder in (*([primary.parent] if primary else []), CONF_DIR, *config_dirs)
        ]
        self._primary = {self._folders[0] / primary.name: content or {}} if primary else {}
        self._config_name = _name(primary) if primary else "config"
        self._loads: dict[tuple[str, ...], Loaded] = {}

    @functools.cached_property
    def hydra(self) -> ConfigLoader:
        """Hydra's own loader, which lists the options of a group."""
        return self._hydra(())

    def load(self, lines: Sequence[str], folders: Sequence[Path] = ()) -> Loaded:
        """The files that the overrides `lines` choose. `folders` are the user's, with those of hydra.searchpath."""
        key = tuple(lines)
        if key not in self._loads:
            sets_hydra = any(name.startswith("hydra") and name != "hydra.mode" for name in map(key_of, lines))
            is_shipped = self._folders == [CONF_DIR] and not self._primary and not sets_hydra
            self._loads[key] = _load_shipped(key, pinned.contents()) if is_shipped else self._load(lines, folders)
        return self._loads[key]

    def info(self, topic: str, lines: Sequence[str], folders: Sequence[Path]) -> str:
        """What `--info TOPIC` prints."""
        with self._reading(lines, folders):
            return info_text(self._hydra(folders), topic, self._config_name, lines)

    def _hydra(self, folders: Sequence[Path]) -> ConfigLoader:
        """Hydra adds the folders of hydra.searchpath itself, but would read them by its own rules, and unpinned."""
        Plugins.instance().register(FolderSource)
        main, *further = dict.fromkeys([*self._folders, *(folder.resolve() for folder in folders)])
        sources = [("rlrun" if folder == CONF_DIR else "command-line", f"folder://{folder}") for folder in further]
        return make_loader(f"folder://{main}", sources)

    @contextlib.contextmanager
    def _reading(self, lines: Sequence[str], folders: Sequence[Path]) -> Iterator[None]:
        chosen = set(map(key_of, lines))
        primary = {file: completed(tree, [*self._folders, *folders], chosen) for file, tree in self._primary.items()}
        token = _replaced.set(primary)
        try:
            with warnings.catch_warnings():
                # conf/hydra/launcher/ refines the plugins' configs under their own names, which Hydra remarks on.
                warnings.filterwarnings("ignore", message=r"(?s).*validated against ConfigStore schema")
                yield
        finally:
            _replaced.reset(token)

    def _load(self, lines: Sequence[str], folders: Sequence[Path]) -> Loaded:
        with self._reading(lines, folders):
            loader = self._hydra(folders)
            tree = loader.load_configuration(self._config_name, list(lines), RunMode.RUN, from_shell=False)
            values = OmegaConf.to_container(tree, enum_to_str=True)
            assert isinstance(values, dict)
            hydra = {name: node for name, node in values.pop("hydra").items() if not name.endswith(("help", "logging"))}
            return Loaded(values, hydra, list(self._layers(loader, lines, hydra)))

    def _layers(self, loader: ConfigLoader, lines: Sequence[str], hydra: Tree) -> Iterator[ConfigLayer]:
        sources = [source for source in hydra["runtime"]["config_sources"] if source["provider"] != "hydra"]
        folders = list(filter(None, (source_folder(source["schema"], source["path"]) for source in sources)))
        if folders == [CONF_DIR]:
            return
        for entry in loader.compute_defaults_list(self._config_name, list(lines), RunMode.RUN).defaults:
            file = find_file(entry.config_path, folders)
            if file and not file.is_relative_to(CONF_DIR):
                values = self._primary.get(file) or read_config(file, entry.config_path)
                if isinstance(values, dict):
                    values = {name: value for name, value in values.items() if name != "defaults"}
                for name in reversed(entry.package.split(".") if entry.package else []):
                    values = {name: values}
                yield ConfigLayer(entry.config_path, str(file), values)


@functools.cache
def _load_shipped(lines: tuple[str, ...], _pinned: object) -> Loaded:
    """rlrun's own files do not change under a process, but a sweep may have kept others."""
    return Loader()._load([*lines, *_UNUSED_GROUPS], ())


def _name(primary: Path) -> str:
    """Without its suffix, unless that would name another file."""
    is_plain = primary.suffix == ".yaml" or (primary.suffix == ".yml" and not primary.with_suffix(".yaml").exists())
    return primary.stem if is_plain else primary.name
