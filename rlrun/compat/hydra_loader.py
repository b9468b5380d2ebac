"""What composing needs of Hydra beyond its public API. pyproject.toml bounds the version.

`hydra.initialize` reads only `file://` folders, and replaces the global state of a caller's own Hydra app. So the
loader is built here, and used through the public `ConfigLoader` interface. tests/compat/test_hydra_loader.py and
tests/cli/test_hydra.py hold each piece to its effect.
"""

import contextlib
import io
import logging
from collections.abc import Iterator, Sequence

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from omegaconf import DictConfig


def make_loader(main: str, further: Sequence[tuple[str, str]]) -> ConfigLoader:
    """A loader that searches the source `main`, and then each (provider, source) of `further`."""
    search_path = create_config_search_path(main)
    for provider, source in further:
        search_path.prepend(provider, source, SearchPathQuery(provider="schema"))
    return ConfigLoaderImpl(search_path)


@contextlib.contextmanager
def as_current_config(tree: DictConfig | None) -> Iterator[None]:
    """Have `${hydra:...}` read `tree`. The public setter takes only a config that Hydra itself has composed."""
    previous = HydraConfig.instance().cfg
    HydraConfig.instance().cfg = tree  # type: ignore[assignment]
    try:
        yield
    finally:
        HydraConfig.instance().cfg = previous


def info_text(loader: ConfigLoader, topic: str, config_name: str, overrides: Sequence[str]) -> str:
    """What Hydra's `--info TOPIC` prints. Only `hydra.main` offers it, and it writes through the root logger."""
    root = logging.getLogger()
    text = io.StringIO()
    handlers = root.handlers
    level = root.level
    root.handlers = []
    try:
        with contextlib.redirect_stdout(text), as_current_config(None):
            Hydra("rlrun", loader).show_info(topic, config_name, list(overrides))
    finally:
        root.handlers = handlers
        root.setLevel(level)
    return text.getvalue()


def hide_optuna_plugin() -> None:
    """Where hydra-optuna-sweeper is installed too, Hydra would hold our configs to its schemas."""
    Plugins.instance()
    sweepers = ConfigStore.instance().repo["hydra"]["sweeper"]
    for name in ("optuna.yaml", "sampler"):
        sweepers.pop(name, None)
