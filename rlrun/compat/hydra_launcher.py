"""Building one of Hydra's launchers outside `hydra.main`.

A launcher needs a HydraContext, and that needs the private class `Callbacks`. pyproject.toml bounds Hydra's version,
and tests/sweep/test_launchers.py runs jobs through it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from hydra import compose, initialize
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, read_write

BARE_HYDRA = [
    "hydra.sweep.dir=.",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",
    "hydra/job_logging=none",
]


def build_launcher(settings: Mapping[str, Any], task: Callable[[DictConfig], None]) -> Launcher:
    """A launcher of `task` that makes no folders and leaves logging alone. It takes over the process's Hydra."""
    initialize(version_base="1.3", job_name="rlrun")
    config = compose(overrides=BARE_HYDRA, return_hydra_config=True)
    with read_write(config.hydra):
        config.hydra.launcher = settings
    HydraConfig.instance().set_config(config)
    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
    return Plugins.instance().instantiate_launcher(context, task, config)
