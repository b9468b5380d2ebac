"""Tuple and Dict actions as one row of numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.envs.actions import ActionLayout
from rlrun.envs.nesting import flattened, nested
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError
from rlrun.guards.values import as_numbers


@dataclass(frozen=True)
class ActionPart:
    """One plain space of a nested action, and where it lies in each kind of row."""

    name: str  # action.move, action[1]
    layout: ActionLayout
    columns: slice  # of an action
    outputs: slice  # of the network's outputs
    choices: slice  # of a mask
    noise: slice


class NestedLayout(ActionLayout):
    """The parts side by side, in the space's order.

    Where all are of one kind, so is the whole, which then trains as a MultiDiscrete, MultiBinary or Box would.
    Otherwise the kind is `mixed`, and a row is float32, with its indices as whole numbers.
    """

    def __init__(self, space: spaces.Dict | spaces.Tuple) -> None:
        self.space = space
        self.parts = list(_parts(space))
        if not self.parts:
            raise UsageError("The action space is empty, so a policy has nothing to choose.")
        layouts = [part.layout for part in self.parts]
        self.kind = layouts[0].kind if len({layout.kind for layout in layouts}) == 1 else "mixed"
        self.width = self.parts[-1].columns.stop
        self.shape = (self.width,)
        self.sizes = [size for layout in layouts for size in layout.sizes]
        self.num_outputs = self.parts[-1].outputs.stop
        self.num_choices = self.parts[-1].choices.stop
        # For each of the network's outputs. A logit has no units and no bounds.
        self.center = _by_output(layouts, "center", 0.0)
        self.radius = _by_output(layouts, "radius", 1.0)
        self.low = _by_output(layouts, "low", -np.inf)
        self.high = _by_output(layouts, "high", np.inf)
        self.start = np.concatenate([getattr(one, "start", np.zeros(one.width, np.int64)) for one in layouts])
        self._masked = [part for part in self.parts if part.layout.num_choices]

    def for_env(self, actions: np.ndarray) -> Any:
        values = {
            part.name: part.layout.for_env(actions[:, part.columns].astype(part.layout.dtype)) for part in self.parts
        }
        rows = ({name: own[row] for name, own in values.items()} for row in range(len(actions)))
        return [nested(self.space, "action", row) for row in rows]

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return np.concatenate([part.layout.noise(rng, rows) for part in self.parts], axis=1)

    def read_mask(self, mask: Any, live: bool = True) -> np.ndarray:
        """`mask` is nested as the space is, with None or nothing for a part that has none, or is all masks joined."""
        given = dict(self._split(self.space, "action", mask))
        legal = np.ones(self.num_choices, bool)
        for part in self._masked:
            if given.get(part.name) is not None:
                try:
                    legal[part.choices] = part.layout.read_mask(given[part.name], live)
                except EnvError as error:
                    raise EnvError(
                        error.code, f"for {part.name}, {error.message}", error.hint, field=error.field
                    ) from None
        return legal

    def mask_sizes(self, size: int, parts: list[ActionPart] | None = None) -> list[int] | None:
        """How a joined mask of `size` booleans divides among the parts: a bit takes a pair, or just one."""
        layouts = [part.layout for part in (self.parts if parts is None else parts)]
        paired = [layout.num_choices for layout in layouts]
        single = [layout.width if layout.kind == "binary" else layout.num_choices for layout in layouts]
        return next((sizes for sizes in (paired, single) if sum(sizes) == size), None)

    def _split(self, space: Any, name: str, mask: Any) -> Iterator[tuple[str, Any]]:
        if mask is None or not isinstance(space, spaces.Dict | spaces.Tuple):
            yield name, mask
        elif isinstance(mask, Mapping):
            for key, own in mask.items():
                if not isinstance(space, spaces.Dict) or key not in space.spaces:
                    raise self._bad_mask(f"the action mask has the key {key!r}, which {name} does not have.")
                yield from self._split(space[key], f"{name}.{key}", own)
        elif isinstance(space, spaces.Tuple) and _has_parts(mask) and len(mask) == len(space):
            for position, own in enumerate(mask):
                yield from self._split(space[position], f"{name}[{position}]", own)
        else:
            yield from self._cut(space, name, mask)

    def _cut(self, space: Any, name: str, mask: Any) -> Iterator[tuple[str, Any]]:
        pieces = [piece for piece in mask if piece is not None] if _has_parts(mask) else [mask]
        joined = np.concatenate([np.zeros(0, bool), *(as_numbers(piece).ravel() for piece in pieces)])
        names = {own for own, _, _ in flattened(space, name)}
        parts = [part for part in self.parts if part.name in names]
        sizes = self.mask_sizes(joined.size, parts)
        if sizes is None:
            needed = sum(part.layout.num_choices for part in parts)
            raise self._bad_mask(f"the mask of {name} has {joined.size} entries, but {needed} are needed.")
        yield from zip((part.name for part in parts), np.split(joined, np.cumsum(sizes)[:-1]), strict=True)


def action_layout(space: spaces.Space[Any]) -> ActionLayout:
    return NestedLayout(space) if isinstance(space, spaces.Dict | spaces.Tuple) else ActionLayout(space)


def _parts(space: Any) -> Iterator[ActionPart]:
    starts = [0, 0, 0, 0]
    for name, _, child in flattened(space, "action"):
        layout = ActionLayout(child, name)
        sizes = (layout.width, layout.num_outputs, layout.num_choices, layout.num_choices or layout.width)
        stops = [start + size for start, size in zip(starts, sizes, strict=True)]
        yield ActionPart(name, layout, *map(slice, starts, stops))
        starts = stops


def _by_output(layouts: list[ActionLayout], name: str, for_logits: float) -> np.ndarray:
    return np.concatenate([getattr(one, name, np.full(one.num_outputs, for_logits)) for one in layouts])


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
