"""An action space as rows of numbers, and its masks."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.errors import UsageError
from rlrun.guards.records import EnvError
from rlrun.guards.values import as_numbers, summary

# Wider bounds than this stand for "unbounded", and scaling to them would make every action huge.
MAX_SCALED_RANGE = 1e4
_LOW, _HIGH = np.array(-1, np.float32), np.array(1, np.float32)


class ActionLayout:
    """A policy's action is a row of `width` numbers: indices from 0, or for a Box, units of half its range.

    Kinds: `categorical` has one group of logits for each of `sizes`; `binary` has one logit for each bit;
    `gaussian` has one mean for each element.
    """

    def __init__(self, space: spaces.Space[Any], name: str = "action") -> None:
        self.space: Any = space
        self.shape = space.shape or ()
        self.width = math.prod(self.shape)
        self.sizes: list[int] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.kind = "categorical"
            self.sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
            self.start = np.ravel(space.start).astype(np.int64)
        elif isinstance(space, spaces.MultiBinary):
            self.kind, self.sizes, self.start = "binary", [2] * self.width, np.zeros(self.width, np.int64)
        elif isinstance(space, spaces.Box):
            self.kind = "gaussian"
            self.low, self.high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = (self.high - self.low <= MAX_SCALED_RANGE) & (self.high > self.low)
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
    if isinstance(action, dict):
        return {str(key): shown_action(part) for key, part in action.items()}
    if isinstance(action, tuple):
        return [shown_action(part) for part in action]
    array = np.asarray(action)
    return (array.astype(np.float64).round(4) if array.dtype.kind == "f" else array).tolist()
