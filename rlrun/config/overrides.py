"""Reading Hydra overrides."""

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.schema import KINDS, holds_text
from rlrun.config.secrets import Secrets, find_secrets, keeping_environment
from rlrun.config.sections.logger import switched_loggers
from rlrun.config.trees import Tree, assign, remove
from rlrun.errors import UsageError


def parse_override(line: str) -> Override:
    """One override. A plain value that Hydra's grammar refuses, such as a path with `=`, is taken as text."""
    parser = OverridesParser.create()
    try:
        override = parser.parse_overrides([line])[0]
    except HydraException as error:
        name, _, value = line.partition("=")
        if not re.fullmatch(r"\+{0,2}[\w.]+", name) or not value:
            raise UsageError(f"Cannot read {line!r}. Overrides look like key=value, as in algo=ppo.") from error
        if value[0] in "[{'\"" or re.match(r"\w+\(", value):
            raise UsageError(f"Cannot read the value in {line!r}. Check its brackets and quotes.") from error
        return parser.parse_overrides([f"{name}={literal(value)}"])[0]
    if not holds_text(override.key_or_group) or override.is_delete():
        return override
    name, _, value = line.partition("=")
    typed = _as_text(value)
    return override if typed == value else parser.parse_overrides([f"{name}={typed}"])[0]


def _as_text(value: str) -> str:
    """With quotes around what would be read as a number or a truth value, alone or among commas."""
    if re.search(r"['\"({\\]", value):
        return value
    return re.sub(r"(?i)(^|[,\[])\s*([-+.]*\d[\d_.e+-]*|true|false|nan|inf)\s*(?=$|[,\]])", r"\1'\2'", value)


def literal(value: Any) -> str:
    """A value in Hydra's override grammar."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, dict):
        escaped = {re.sub(r"([ ,:=()\[\]{}])", r"\\\1", str(name)): item for name, item in value.items()}
        return "{" + ",".join(f"{name}:{literal(item)}" for name, item in escaped.items()) + "}"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else repr(value)


@functools.lru_cache(maxsize=1024)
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


def key_of(line: str) -> str:
    """The key of an override, without the `+` or `~` before it."""
    return line.lstrip("+~").partition("=")[0]


def apply_override(tree: Tree, override: Override) -> None:
    """Change one value. `group=option` comes here only for a stored run, of which only the loggers can change."""
    name = override.key_or_group
    value = override.value()
    if name in KINDS and not isinstance(value, dict):
        section = tree.get(name, {})
        if name == "logger":
            tree[name] = switched_loggers(value, section)
        elif value != (chosen := section.get("name") or section.get("kind")):
            raise UsageError(f"This run has {name}={chosen}, which cannot become {name}={value}.")
    elif override.is_delete():
        remove(tree, name)
    else:
        assign(tree, name, value)


def apply_overrides(stored: Mapping[str, Any], lines: Sequence[str]) -> tuple[dict[str, Any], Secrets]:
    """A stored config with some values replaced, and its secrets. References to unset variables stay unresolved."""
    tree = copy.deepcopy(dict(stored))
    try:
        for override in map(parse_single, lines):
            name = override.key_or_group
            if name.startswith("hydra"):
                raise UsageError(f"{name} applies when a run starts, and this one exists. Leave it out.")
            if override.is_delete() and name != "logger":
                raise UsageError(f"A stored run keeps its keys. Instead of ~{name}, give it a value.")
            apply_override(tree, override)
        resolved = _resolved(keeping_environment(tree, only_unset=True))
        return resolved, find_secrets(resolved, _resolved(keeping_environment(tree)), lines, stored)
    except OmegaConfBaseException as error:
        raise UsageError(first_line(error)) from error


def _resolved(tree: dict[str, Any]) -> dict[str, Any]:
    return as_dict(OmegaConf.create(tree), resolve=True) if "${" in repr(tree) else tree


def as_dict(tree: Any, resolve: bool) -> dict[str, Any]:
    """An OmegaConf mapping as a plain one."""
    container = OmegaConf.to_container(tree, resolve=resolve, throw_on_missing=True)
    assert isinstance(container, dict)
    return {str(name): value for name, value in container.items()}


def first_line(error: Exception) -> str:
    """The first line of an error's message."""
    return str(error).strip().partition("\n")[0]
