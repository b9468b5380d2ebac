"""A project's helper variables: keys that rlrun does not know, and that an interpolation refers to."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rlrun.config.draft import Draft
from rlrun.config.groups import SUFFIXES, options
from rlrun.config.pinned import MAX_BYTES
from rlrun.config.schema import KINDS
from rlrun.config.trees import Tree, flatten, select
from rlrun.errors import UsageError, did_you_mean

# ${paths.data}, ${.width}, ${hydra:job.name} and ${oc.select:width,64}
_REFERENCE = re.compile(r"\$\{\s*(?:(hydra):|oc\.(?:select|dict\.\w+|deprecated):\s*)?(\.*[\w.-]+)(?![\w.-]*:)")


def references(texts: Iterable[str]) -> set[str]:
    """The keys that the texts refer to. A relative one keeps its dots."""
    return {".".join(filter(None, match)) for text in texts if "${" in text for match in _REFERENCE.findall(text)}


def helper_variables(draft: Draft, values: Tree, base: Tree, used: set[str]) -> dict[str, Any]:
    """The helper variables. Any other unknown key is left for validation to refuse, as the typo that it may be."""
    unknown = [
        key
        for key in _unknown_keys(values, base | {"tuned_lr": {}})
        if "." not in key or "_target_" not in values[key.partition(".")[0]]
    ]
    used = used - base.keys()  # a reference to a whole section makes no variable of a typo in it
    if not all(_is_used(key, used) for key in unknown):
        used = (used | _references_in(draft.folders)) - base.keys()
    variables = {key: select(values, key) for key in unknown if _is_used(key, used)}
    for layer in draft.loaded.layers:
        group = layer.name.partition("/")[0]
        if group in ("preset", "experiment") and group in unknown and group not in variables and group in layer.values:
            raise UsageError(f"{layer.file} needs `# @package _global_` as its first line.")
    in_files = flatten(draft.loaded.values)
    for key in draft.typed:
        if _is_used(key, variables) and key not in in_files and not _is_used(key, used):
            raise UsageError(f"Unknown key {key}.{did_you_mean(key, in_files)}")
    rates = values.get("tuned_lr") or {}
    if not isinstance(rates, dict):
        raise UsageError(f"tuned_lr maps optimizers to rates. For one rate, set optim.lr={rates}.")
    for name in rates.keys() - KINDS["optim"].keys():
        if name not in (known := options("optim", draft.folders)) and not _is_used(f"tuned_lr.{name}", used):
            raise UsageError(f"tuned_lr.{name} names no optimizer.{did_you_mean(str(name), known)}")
    return variables


def idle_variables(draft: Draft, variables: dict[str, Any], used: set[str]) -> Iterator[str]:
    """A notice for each variable that was set by an override, and that this run does not refer to."""
    for key in draft.typed:
        is_rate = key.startswith("tuned_lr.") and "optim.lr" not in draft.typed
        if (is_rate or _is_used(key, variables)) and not _is_used(key, used):
            yield f"{key} has no effect, since none of this run's settings refers to it."


def _references_in(folders: Sequence[Path]) -> set[str]:
    """Those of all the options, since a variable may serve one that this run does not choose."""
    files = (path for folder in folders for depth in (1, 2, 3) for path in folder.glob("*/" * depth + "*"))
    small = (path for path in files if path.suffix in SUFFIXES and path.is_file() and path.stat().st_size < MAX_BYTES)
    return references(path.read_text("utf-8", errors="replace") for path in small)


def _unknown_keys(values: Tree, known: Tree) -> Iterator[str]:
    """The keys at the top or in a section of `values` that `known` lacks."""
    for name, value in values.items():
        if name not in known:
            yield str(name)
        elif isinstance(value, dict) and isinstance(known[name], dict) and known[name]:
            yield from (f"{name}.{key}" for key in value if key not in known[name])


def _is_used(key: str, used: Collection[str]) -> bool:
    """Whether a reference names the key, something in it, or a variable that holds it."""
    for reference in used:
        if reference.startswith("."):
            if reference.lstrip(".").partition(".")[0] == key.rpartition(".")[2]:
                return True
        elif f"{reference}.".startswith(f"{key}.") or key.startswith(f"{reference}."):
            return True
    return False
