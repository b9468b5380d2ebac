"""Hydra's config loader, which has no public constructor."""

from collections.abc import Sequence
from pathlib import Path

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.global_hydra import GlobalHydra


def new_loader(main: Path, others: Sequence[Path]) -> ConfigLoader:
    """A loader that looks in the folder `main`, then in `others`."""
    try:
        loader_class, search_path = _from_internals(main)
    except (ImportError, TypeError):
        loader_class, search_path = _from_public_start(main)
    for folder in others:
        search_path.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery(provider="schema"))
    return loader_class(search_path)


def _from_internals(main: Path) -> tuple[type, ConfigSearchPath]:
    """Preferred, since it leaves all the state of a caller's own Hydra app untouched."""
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra._internal.utils import create_config_search_path

    return ConfigLoaderImpl, create_config_search_path(str(main))


def _from_public_start(main: Path) -> tuple[type, ConfigSearchPath]:
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(main), version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.instance().hydra = callers
    return type(loader), loader.get_search_path()
