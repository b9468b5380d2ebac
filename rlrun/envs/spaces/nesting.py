"""Between Dict and Tuple spaces, nested to any depth, and their plain parts by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

Path = tuple[str | int, ...]


def flattened(space: Any, name: str, path: Path = ()) -> Iterator[tuple[str, Path, Any]]:
    """The name, such as obs.pole[1], the keys that lead there and the space of each plain part."""
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from flattened(child, f"{name}.{key}", (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, child in enumerate(space.spaces):
            yield from flattened(child, f"{name}[{position}]", (*path, position))
    else:
        yield name, path, space


def nested(space: Any, name: str, values: Mapping[str, Any]) -> Any:
    """Values by name, put back into the space's dicts and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: nested(child, f"{name}.{key}", values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(child, f"{name}[{i}]", values) for i, child in enumerate(space.spaces))
    return values[name]
