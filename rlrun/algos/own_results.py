"""Checking what the methods of a user's algorithm return, so that a mistake is named there and not in the loop."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlrun.collect.actor import Acted
from rlrun.guards.records import Fault, Record


def as_metrics(returned: Any, agent: str | None) -> dict[str, float]:
    """What `learn` gave, as numbers."""
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        message = f"the algorithm's learn() returned {_described(returned)}."
        raise _refused(message, 'Return metrics as {"name": number}; a loss goes to optimizer.minimize().', agent)
    metrics = {}
    for name, value in returned.items():
        try:
            metrics[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError):
            message = f"the metric {name} of the algorithm's learn() is {_described(value)}, not one number."
            raise _refused(message, "Take its .mean(), or leave it out.", agent) from None
    return metrics


def checking_actions(act: Callable[..., Acted], agent: str | None) -> Callable[..., Acted]:
    @functools.wraps(act)
    def checked(*arguments: Any, **options: Any) -> Acted:
        acted = act(*arguments, **options)
        parts: Any = acted if isinstance(acted, tuple | list) else [acted]
        arrays = len(parts) >= 3 and all(isinstance(part, np.ndarray) for part in parts[:3])
        if not (arrays and parts[0].shape[:-1] == parts[1].shape == parts[2].shape):
            message = f"the algorithm's act() returned {', '.join(map(_described, parts[:4]))}."
            hint = (
                "Return three NumPy arrays, as super().act(obs, mask, noise) does: "
                "actions [rows, width], log-probabilities [rows] and values [rows]."
            )
            raise _refused(message, hint, agent)
        return acted

    return checked


def _described(value: Any) -> str:
    shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
    return f"one {type(value).__name__}{shape}"


def _refused(message: str, hint: str, agent: str | None) -> Fault:
    return Fault(Record("result_invalid", message, hint, "algorithm", agent=agent))
