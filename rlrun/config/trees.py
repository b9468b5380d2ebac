"""Nested plain mappings, which are far quicker to merge than OmegaConf's."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf

from rlrun.errors import UsageError

Tree = dict[Any, Any]
KeyPath = tuple[Any, ...]  # the keys and list positions that lead to a value


def merged(base: Any, newer: Any) -> Any:
    """A copy of `base` in which `newer` wins. Mappings are merged, and anything else is replaced."""
    if not (isinstance(base, Mapping) and isinstance(newer, Mapping)):
        return copy.deepcopy(newer)
    return {
        key: merged(base.get(key), newer[key]) if key in newer else copy.deepcopy(base[key])
        for key in {**base, **newer}
    }


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def assign(tree: Tree, key: str, value: Any) -> None:
    """Set a dotted key, making the mappings on its way."""
    node, name = _parent(tree, key)
    node[name] = merged(_child(node, name), value)


def remove(tree: Tree, key: str) -> None:
    """Delete a dotted key, as `~key` does."""
    if select(tree, key) is None:
        raise UsageError(f"~{key} removes nothing, since no config file sets {key}.")
    node, name = _parent(tree, key)
    del node[name]


def select(tree: Any, key: str) -> Any:
    """The value of a dotted key, or None."""
    parts = key.split(".")
    while parts and isinstance(tree, dict | list):
        name, parts = _step(tree, parts)
        tree = _child(tree, name)
    return None if parts else tree


def leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each value within nested mappings and lists, with its path."""
    if isinstance(tree, Mapping | list | tuple):
        for name, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(value, (*path, name))
    else:
        yield path, tree


def map_leaves(tree: Any, change: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    """A copy of nested mappings and lists, with `change(path, value)` for each value."""
    if isinstance(tree, Mapping):
        return {name: map_leaves(value, change, (*path, name)) for name, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(item, change, (*path, place)) for place, item in enumerate(tree))
    return change(path, tree)


def texts(tree: Any) -> Iterator[str]:
    """Every string among the values."""
    return (value for _, value in leaves(tree) if isinstance(value, str))


def escaped(text: str) -> str:
    """The text in a form in which OmegaConf finds no interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _parent(tree: Tree, key: str) -> tuple[Any, Any]:
    node: Any = tree
    parts = key.split(".")
    while True:
        name, parts = _step(node, parts)
        if isinstance(node, list) and name not in range(len(node)):
            raise UsageError(f"{key} names item {name} of a list of {len(node)}. Items count from 0.")
        if not parts:
            return node, name
        child = _child(node, name)
        if isinstance(child, str) and child.startswith("${"):  # it stands for a mapping elsewhere
            found = OmegaConf.select(OmegaConf.create(tree), ".".join(key.split(".")[: -len(parts)]))
            child = OmegaConf.to_container(found) if OmegaConf.is_config(found) else None
        node[name] = child if isinstance(child, dict | list) else {}
        node = node[name]


def _step(node: Any, parts: list[str]) -> tuple[Any, list[str]]:
    """The entry that `parts` begin with, and the other parts. An existing key may be a number, or hold dots."""
    if isinstance(node, list):
        return int(parts[0]) if parts[0].isdecimal() else parts[0], parts[1:]
    names = {str(name): name for name in node}
    for count in range(len(parts), 0, -1):
        if (joined := ".".join(parts[:count])) in names:
            return names[joined], parts[count:]
    return parts[0], parts[1:]


def _child(node: Any, name: Any) -> Any:
    if isinstance(node, list):
        return node[name] if name in range(len(node)) else None
    return node.get(name)
