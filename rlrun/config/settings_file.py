"""A user's plain YAML file of settings, which changes the defaults as the same overrides would."""

from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from rlrun.config.groups import GROUPS
from rlrun.config.overrides import as_dict
from rlrun.config.schema import KINDS
from rlrun.config.validate import flatten
from rlrun.errors import UsageError


def file_overrides(path: Path) -> list[str] | None:
    """None for a file that stands alone: a run's config.yaml, or one with Hydra's defaults list."""
    if not path.is_file():
        raise UsageError(f"There is no config file {path}.")
    with path.open("rb") as file:  # as bytes, so that YAML reads a byte-order mark
        tree = OmegaConf.load(file)
    if not isinstance(tree, DictConfig) or not tree:
        raise UsageError(f"{path} holds no settings, such as `seed: 1`.")
    settings = as_dict(tree, resolve=False)
    if "defaults" in settings or all(isinstance(settings.get(g), dict) and "kind" in settings[g] for g in KINDS):
        return None
    empty = [name for name in GROUPS if settings.get(name) is None and name != "logger"]
    return [f"{name}={_literal(value)}" for name, value in flatten(settings).items() if name not in empty]


def _literal(value: Any) -> str:
    """A value in Hydra's override grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else repr(value)
