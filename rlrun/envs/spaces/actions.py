"""An action space, plain or nested, as rows of numbers, and its masks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.config.sections.model import MAX_ACTION_RANGE
from rlrun.envs.spaces.nesting import flattened, nested
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import as_numbers, summary

_LOW = np.array(-1, np.float32)
_HIGH = np.array(1, np.float32)


class ActionLayout:
    """A policy's action is a row of `width` numbers: indices from 0, or for a Box, units of half its range.

    Kinds: `categorical` has one group of logits for each of `sizes`; `binary` has one logit for each bit;
    `gaussian` has one mean for each element.
    """

    def __init__(self, space: spaces.Space[Any], name: str = "action", max_range: float = MAX_ACTION_RANGE) -> None:
        """Bounds that are more than `max_range` apart count as none."""
        self.space: Any = space
        self.shape = space.shape or ()
        self.width = math.prod(self.shape)
        self.sizes: list[int] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.kind = "categorical"
            self.sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
            self.start = np.ravel(space.start).astype(np.int64)
        elif isinstance(space, spaces.MultiBinary):
            self.kind = "binary"
            self.sizes = [2] * self.width
            self.start = np.zeros(self.width, np.int64)
        elif isinstance(space, spaces.Box):
            self.kind = "gaussian"
            self.low = np.ravel(space.low).astype(np.float64)
            self.high = np.ravel(space.high).astype(np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = (self.high - self.low <= max_range) & (self.high > self.low)
                self.center = np.where(scaled, (self.low + self.high) / 2, np.clip(0, self.low, self.high))
                self.radius = np.where(scaled, (self.high - self.low) / 2, 1.0)
        else:
            raise UsageError(
                f"The {name} space {space} is not supported. Use Gymnasium's Discrete, MultiDiscrete, MultiBinary "
                "or Box, in any nesting of Dict and Tuple; an ActionWrapper in env.wrappers can translate."
            )
        self.num_outputs = sum(self.sizes) if self.kind == "categorical" else self.width
        self.num_choices = sum(self.sizes)  # the length of a mask; 0 for a Box
        self._groups = np.cumsum([0, *self.sizes[:-1]])
        self._discrete = isinstance(space, spaces.Discrete)
        # The usual Box, from -1 to 1 in float32, needs neither scaling nor a cast.
        self._unit = self.kind == "gaussian" and bool(self.shape) and space.dtype == np.float32
        self._unit = self._unit and bool((self.low == -1).all() and (self.high == 1).all())

    @property
    def dtype(self) -> type:
        """Of a row."""
        return np.int64 if self.kind in ("categorical", "binary") else np.float32

    def for_env(self, actions: np.ndarray) -> Any:
        """[rows, width] as a sequence of actions that lie in the space. `actions` is left as it is."""
        if self._discrete:
            return (actions + self.start if self.start[0] else actions).ravel().tolist()
        if self._unit and actions.dtype == np.float32:
            return np.minimum(np.maximum(actions, _LOW), _HIGH).reshape(-1, *self.shape)
        if self.kind == "gaussian":
            values = np.minimum(np.maximum(actions * self.radius + self.center, self.low), self.high)
            values = values if self.space.dtype.kind == "f" else np.rint(values)
        else:
            values = actions + self.start
        values = values.astype(self.space.dtype).reshape(-1, *self.shape)
        return values if self.shape else [np.asarray(value) for value in values]

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """What turns a distribution into a sample: normal for a Box, Gumbel for each choice otherwise."""
        if self.kind == "gaussian":
            return rng.standard_normal((rows, self.width), np.float32)
        return rng.gumbel(size=(rows, self.num_choices)).astype(np.float32)

    def read_mask(self, mask: Any, live: bool = True) -> np.ndarray:
        """A mask as [num_choices] booleans. In a state that is not `live`, having no legal action is no fault."""
        if isinstance(mask, tuple | list) and len(self.sizes) > 1 and all(np.ndim(part) for part in mask):
            mask = np.concatenate([np.ravel(part) for part in mask])
        array = as_numbers(mask).ravel()
        if array.dtype.kind not in "biuf" or (array.dtype != bool and not ((array == 0) | (array == 1)).all()):
            shown = np.array2string(array, threshold=8) if array.dtype.kind in "biuf" else summary(mask)
            raise self._bad_mask(f"the action mask holds {shown}, not only booleans or 0 and 1.")
        if self.kind == "binary" and array.size == self.width:
            array = np.stack([np.ones_like(array), array], axis=-1).ravel()  # a bit may always stay 0
        if array.size != self.num_choices:
            raise self._bad_mask(f"the action mask has shape {np.shape(mask)}, but ({self.num_choices},) is needed.")
        legal = array.astype(bool)
        if np.logical_or.reduceat(legal, self._groups).all():
            return legal
        if not live:
            return np.ones_like(legal)
        raise EnvError(
            "no_legal_action",
            "the action mask leaves no legal action, yet the episode goes on.",
            "End the episode in that state, or keep one action, such as a no-op, legal.",
            field="action_mask",
        )

    def _bad_mask(self, message: str) -> EnvError:
        hint = f"Give one boolean for each choice of {self.space}, True where it is legal."
        return EnvError("mask_invalid", message, hint, field="action_mask")


def shown_action(action: Any) -> Any:
    """An env's action in plain lists and dicts, rounded for a message."""
    if isinstance(action, dict):
        return {str(key): shown_action(part) for key, part in action.items()}
    if isinstance(action, tuple):
        return [shown_action(part) for part in action]
    array = np.asarray(action)
    return (array.astype(np.float64).round(4) if array.dtype.kind == "f" else array).tolist()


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

    def __init__(self, space: spaces.Dict | spaces.Tuple, max_range: float) -> None:
        self.space = space
        self.parts = list(_parts(space, max_range))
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


def action_layout(space: spaces.Space[Any], max_range: float = MAX_ACTION_RANGE) -> ActionLayout:
    """The layout of any supported action space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return NestedLayout(space, max_range)
    return ActionLayout(space, max_range=max_range)


def _parts(space: Any, max_range: float) -> Iterator[ActionPart]:
    starts = [0, 0, 0, 0]
    for name, _, child in flattened(space, "action"):
        layout = ActionLayout(child, name, max_range)
        sizes = (layout.width, layout.num_outputs, layout.num_choices, layout.num_choices or layout.width)
        stops = [start + size for start, size in zip(starts, sizes, strict=True)]
        yield ActionPart(name, layout, *map(slice, starts, stops))
        starts = stops


def _by_output(layouts: list[ActionLayout], name: str, for_logits: float) -> np.ndarray:
    return np.concatenate([getattr(one, name, np.full(one.num_outputs, for_logits)) for one in layouts])


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
