"""What the folders of rlrun/domains add to the core. The core knows none of them by name."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rlrun.config.keys import Option


@dataclass(frozen=True)
class Command:
    """A subcommand. `module` has a `main(argv)` that returns the exit code, and is imported only to run it."""

    module: str
    arguments: str
    summary: str


@dataclass(frozen=True)
class Domain:
    """The `DOMAIN` of a domain's __init__.py, which must import no torch."""

    kinds: Mapping[str, Mapping[str, type[Option]]] = field(default_factory=dict)  # by config group
    commands: Mapping[str, Command] = field(default_factory=dict)
    default_models: Mapping[str, str] = field(default_factory=dict)  # by env option


@functools.cache
def domains() -> list[Domain]:
    """Each domain that ships with rlrun."""
    folder = Path(__file__).parent.parent / "domains"
    names = [module.name for module in pkgutil.iter_modules([str(folder)]) if module.ispkg]
    return [importlib.import_module(f"rlrun.domains.{name}").DOMAIN for name in names]
