"""Do the action space's bounds leave a choice, at a scale that a policy can reach?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.envs.actions import MAX_SCALED_RANGE
from rlrun.envs.spec import PolicySpec
from rlrun.guards.records import Record
from rlrun.guards.values import element_name

# From here on a bound can only be meant as infinity.
INFINITE = 1e15
RESCALE = "'env.wrappers=[{id:RescaleAction,kwargs:{min_action:-1.0,max_action:1.0}}]'"


def action_bounds(spec: PolicySpec) -> Iterator[Record]:
    for name, box in _boxes(spec.action_space, "action"):
        low, high = box.low.astype(np.float64), box.high.astype(np.float64)
        equal = np.argwhere(np.atleast_1d(low == high))
        if len(equal):
            at = tuple(equal[0])[: low.ndim]
            field = element_name(name, at)
            which = "every action is the same" if len(equal) == low.size and name == "action" else "it cannot change"
            message = f"action_space has equal bounds for {field}: low and high are both {low[at]:g}, so {which}."
            hint = "Correct low and high in action_space, or leave a fixed element out of it."
            yield Record("action_bounds_equal", message, hint, "env", field, spec.who)
        finite = np.maximum(np.abs(low), np.abs(high)) < INFINITE
        wide = np.argwhere(np.atleast_1d(np.where(finite, high, 0) - np.where(finite, low, 0) > MAX_SCALED_RANGE))
        if len(wide):
            at = tuple(wide[0])[: low.ndim]
            field = element_name(name, at)
            message = (
                f"action_space's bounds for {field}, {low[at]:g} to {high[at]:g}, are more than "
                f"{MAX_SCALED_RANGE:,.0f} apart, so they count as no bounds: the policy explores in steps of about 1 "
                f"around {np.clip(0, low[at], high[at]):g}."
            )
            wrapper = f", as {RESCALE} does" if name == "action" and not spec.agents else ""
            hint = f"To use the range, take actions from -1 to 1 and scale them{wrapper}. For no bounds, use np.inf."
            yield Record("action_bounds_wide", message, hint, "env", field, spec.who)


def _boxes(space: Any, name: str) -> Iterator[tuple[str, spaces.Box]]:
    if isinstance(space, spaces.Box):
        yield name, space
    elif isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from _boxes(child, f"{name}.{key}")
    elif isinstance(space, spaces.Tuple):
        for position, child in enumerate(space.spaces):
            yield from _boxes(child, f"{name}[{position}]")
