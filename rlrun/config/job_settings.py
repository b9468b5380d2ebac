"""Hydra's job settings, in force while a run trains or is evaluated."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hydra.core.utils import env_override

from rlrun.config.secrets import FROM_ENVIRONMENT, REDACTED
from rlrun.config.sections.run import TrainerConfig
from rlrun.errors import UsageError


@contextlib.contextmanager
def job_settings(trainer: TrainerConfig) -> Iterator[None]:
    """The environment variables and the loggers' levels."""
    with env_override(_variables(trainer.env_set)), _debug_messages(trainer.verbose):
        yield


def working_directory(trainer: TrainerConfig, run_dir: Path) -> contextlib.AbstractContextManager[None]:
    """A block inside the run's folder, if `hydra.job.chdir` asks for that."""
    if not trainer.chdir:
        return contextlib.nullcontext()
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # the user's modules lie here
    return contextlib.chdir(run_dir)


def _variables(values: Mapping[str, object]) -> dict[str, str]:
    """A secret was not stored with the run, so the environment must bring it."""
    unstored = {name for name, value in values.items() if REDACTED in str(value) or FROM_ENVIRONMENT.search(str(value))}
    for name in sorted(unstored - os.environ.keys()):
        raise UsageError(f"This run sets {name} to a value that it did not store. Export {name} and try again.")
    return {str(name): str(value) for name, value in values.items() if name not in unstored}


@contextlib.contextmanager
def _debug_messages(names: Sequence[str]) -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("[%(name)s][%(levelname)s] %(message)s"))
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)
