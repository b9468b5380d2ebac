"""A project's helper variables: keys that rlrun does not know, and that an interpolation refers to."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from rlrun.config.groups import SUFFIXES
from rlrun.config.trees import Tree
from rlrun.config.yaml_files import MAX_BYTES

# ${paths.data}, ${.width}, ${hydra:job.name} and ${oc.select:width,64}
_REFERENCE = re.compile(r"\$\{\s*(?:(hydra):|oc\.(?:select|dict\.\w+|deprecated):\s*)?(\.*[\w.-]+)(?![\w.-]*:)")


def references(texts: Iterable[str]) -> set[str]:
    """The keys that the texts refer to. A relative one keeps its dots."""
    return {".".join(filter(None, match)) for text in texts if "${" in text for match in _REFERENCE.findall(text)}


def references_in(folders: Sequence[Path]) -> set[str]:
    """Those of all the options, since a variable may serve one that this run does not choose."""
    files = (path for folder in folders for depth in (1, 2, 3) for path in folder.glob("*/" * depth + "*"))
    small = (path for path in files if path.suffix in SUFFIXES and path.is_file() and path.stat().st_size < MAX_BYTES)
    return references(path.read_text("utf-8", errors="replace") for path in small)


def unknown_keys(values: Tree, known: Tree) -> Iterator[str]:
    """The keys at the top or in a section of `values` that `known` lacks."""
    for name, value in values.items():
        if name not in known:
            yield str(name)
        elif isinstance(value, dict) and isinstance(known[name], dict) and known[name]:
            yield from (f"{name}.{key}" for key in value if key not in known[name])


def is_used(key: str, used: Collection[str]) -> bool:
    """Whether a reference names the key, something in it, or a variable that holds it."""
    for reference in used:
        if reference.startswith("."):
            if reference.lstrip(".").partition(".")[0] == key.rpartition(".")[2]:
                return True
        elif f"{reference}.".startswith(f"{key}.") or key.startswith(f"{reference}."):
            return True
    return False
