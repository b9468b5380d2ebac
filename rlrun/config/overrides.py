"""Reading Hydra overrides."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.errors import UsageError


def parse_override(line: str) -> Override:
    """One override. A plain value that Hydra's grammar refuses, such as a path with `=`, is taken as text."""
    parser = OverridesParser.create()
    try:
        return parser.parse_overrides([line])[0]
    except HydraException as error:
        name, _, value = line.partition("=")
        if not re.fullmatch(r"\+{0,2}[\w.]+", name) or not value:
            raise UsageError(f"Cannot read {line!r}. Overrides look like key=value, as in algo=ppo.") from error
        if value[0] in "[{'\"" or re.match(r"\w+\(", value):
            raise UsageError(f"Cannot read the value in {line!r}. Check its brackets and quotes.") from error
        return parser.parse_overrides([f"{name}={QuotedString(value, Quote.single).with_quotes()}"])[0]


def parse_single(line: str) -> Override:
    """An override that gives one value."""
    override = parse_override(line)
    if override.is_sweep_override():
        name = override.key_or_group
        raise UsageError(
            f"{line} gives several values. Add -m to sweep over them, write a list as '{name}=[a,b]', "
            f"or quote text as \"{name}='a,b'\"."
        )
    return override


def apply_overrides(raw: Mapping[str, Any], lines: Sequence[str]) -> dict[str, Any]:
    """A stored config with some values replaced and its interpolations resolved."""
    tree = OmegaConf.create(dict(raw))
    try:
        for override in map(parse_single, lines):
            name, value = override.key_or_group, override.value()
            if name == "logger" and not isinstance(value, dict):  # its options differ in nothing else
                name, value = "logger.kind", value or "none"
            if isinstance(raw.get(name), Mapping) and not isinstance(value, dict):
                option = raw[name].get("name") or raw[name].get("kind")
                if value == option:
                    continue
                raise UsageError(f"This run has {name}={option}, which cannot become {name}={value}.")
            OmegaConf.update(tree, name, value, force_add=True)
        return as_dict(tree, resolve=True)
    except OmegaConfBaseException as error:
        raise UsageError(first_line(error)) from error


def as_dict(tree: Any, resolve: bool) -> dict[str, Any]:
    container = OmegaConf.to_container(tree, resolve=resolve, throw_on_missing=True)
    assert isinstance(container, dict)
    return {str(name): value for name, value in container.items()}


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
