"""Hydra's job settings, in force while a run trains or is evaluated."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hydra.core.utils import env_override

from rlrun.config.sections.run import TrainerConfig


@contextlib.contextmanager
def job_settings(trainer: TrainerConfig, run_dir: Path | None = None) -> Iterator[None]:
    """Without `run_dir`, the working directory stays."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(env_override(as_variables(trainer.env_set)))
        stack.enter_context(_debug_messages(trainer.verbose))
        if trainer.chdir and run_dir:
            if (here := os.getcwd()) not in sys.path:
                sys.path.append(here)  # the user's modules lie here
            stack.enter_context(contextlib.chdir(run_dir))
        yield


def as_variables(values: Mapping[str, object]) -> dict[str, str]:
    return {str(name): str(value) for name, value in values.items()}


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
