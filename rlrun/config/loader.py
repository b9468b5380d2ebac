"""Hydra's loader, which here also tells which files were the user's and completes their defaults list."""

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import OmegaConf

from rlrun.config.groups import CONF_DIR
from rlrun.config.own_defaults import complete
from rlrun.config.trees import Tree
from rlrun.config.yaml_files import FolderSource
from rlrun.errors import UsageError


@dataclass(frozen=True)
class Layer:
    """What one of the user's files sets, with its keys where they land in the config."""

    name: str  # as Hydra knows it, such as env/maze
    file: str
    values: Tree


@dataclass(frozen=True)
class Loaded:
    """The merged files, with interpolations as written."""

    values: Tree
    hydra: Tree
    layers: list[Layer]


class Loader(ConfigLoaderImpl):
    """Unlike hydra.initialize, a loader alone leaves the state of a caller's own Hydra app untouched."""

    def __init__(self, config_dirs: Sequence[Path], primary: Path | None, completes: bool) -> None:
        SourcesRegistry.instance().register(FolderSource)
        folders = [*([primary.parent] if primary else []), CONF_DIR, *config_dirs]
        search_path = create_config_search_path(f"folder://{folders[0].resolve()}")
        for folder in folders[1:]:
            if not folder.is_dir():
                raise UsageError(f"--config-dir {folder} is not a folder.")
            provider = "rlrun" if folder == CONF_DIR else "command-line"
            search_path.prepend(provider, f"folder://{folder.resolve()}", SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self.config_name = _name(primary) if primary else "config"
        self._completes = completes
        self._layers: list[Layer] = []

    def load(self, lines: Sequence[str]) -> Loaded:
        self._layers = []
        with warnings.catch_warnings():
            # conf/hydra/launcher/ refines the plugins' configs under their own names, which Hydra remarks on.
            warnings.filterwarnings("ignore", message=r"(?s).*validated against ConfigStore schema")
            tree = self.load_configuration(self.config_name, list(lines), RunMode.RUN, False)
        values: Any = OmegaConf.to_container(tree, enum_to_str=True)
        hydra = values.pop("hydra")
        return Loaded(values, hydra, self._layers)

    def _parse_overrides_and_create_caching_repo(self, config_name: str | None, overrides: list[str]) -> Any:
        parsed, repository = super()._parse_overrides_and_create_caching_repo(config_name, overrides)
        if self._completes and config_name:
            chosen = {override.key_or_group for override in parsed}
            primary = repository.load_config(config_name)
            assert primary is not None
            entries = complete(primary.defaults_list or [], repository, chosen)
            repository.cache[f"config_path={config_name}"] = dataclasses.replace(primary, defaults_list=entries)
        return parsed, repository

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        result = super()._load_single_config(default, repo)
        if result.provider != "hydra" and not result.path.startswith((str(CONF_DIR), "structured:")):
            values: Any = OmegaConf.to_container(result.config)
            values.pop("defaults", None)
            self._layers.append(Layer(default.config_path, result.path, values))
        return result


def _name(primary: Path) -> str:
    """Without its suffix, unless that would name another file."""
    is_plain = primary.suffix == ".yaml" or (primary.suffix == ".yml" and not primary.with_suffix(".yaml").exists())
    return primary.stem if is_plain else primary.name


def hide_optuna_plugin() -> None:
    """Where hydra-optuna-sweeper is installed too, Hydra would hold our configs to its schemas."""
    Plugins.instance()
    sweepers = ConfigStore.instance().repo["hydra"]["sweeper"]
    for name in ("optuna.yaml", "sampler"):
        sweepers.pop(name, None)
