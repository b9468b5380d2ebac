"""Refusing, on Windows, what needs POSIX pipes, signals and process groups."""

import os
import sys

from rlrun.config.schema import Config
from rlrun.errors import UsageError


def require_posix(feature: str, alternative: str) -> None:
    """Refuse `feature` on Windows, and suggest `alternative`."""
    if os.name != "posix" or sys.platform == "win32":
        raise UsageError(f"{feature} needs Linux or macOS. On Windows, use WSL, or {alternative}.")


def check_platform(config: Config) -> None:
    """Refuse the settings that this operating system cannot honour."""
    if config.logger.uses("wandb"):
        require_posix("logger=wandb", "set logger=none")
    if config.trainer.devices > 1:
        require_posix(f"trainer.devices={config.trainer.devices}", "set trainer.devices=1")
