"""Checking what a user's algorithm or estimator returns, so that a mistake is named there and not in the loop."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from rlrun.algos.estimators import Estimator
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Rollout, Targets
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.exceptions import raised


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
    """`act`, raising a Fault for a result of the wrong types or shapes."""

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
    return Fault(Diagnostic("result_invalid", message, hint, "algorithm", agent=agent))


class CheckedEstimator(Estimator):
    """`inner` has `estimate`, or is itself called with the rollout. It gives Targets or (advantages, values)."""

    def __init__(self, inner: Any, critic: bool, agent: str | None) -> None:
        self.inner = inner
        self.critic = critic
        self.agent = agent

    def estimate(self, rollout: Rollout) -> Targets:
        """The inner estimator's result as finite float32 arrays. Raises a Fault for any other."""
        try:
            given = getattr(self.inner, "estimate", self.inner)(rollout)
            targets = given if isinstance(given, Targets) else Targets(*given if type(given) is tuple else (given,))
        except Fault:
            raise
        except Exception as error:
            raise raised(error, "estimator", "the estimator", agent=self.agent) from error
        if self.critic and targets.values is None:
            hint = "Return Targets(advantages, values), or drop the critic with algo.baseline=none."
            raise self._fault("the estimator gave no value targets, so the critic would never learn.", hint, "values")
        return Targets(
            self._column("advantages", targets.advantages, rollout),
            self._column("values", targets.values, rollout) if self.critic else None,
            {name: self._column(name, extra, rollout, wide=True) for name, extra in targets.extras.items()},
        )

    def _column(self, name: str, given: Any, rollout: Rollout, wide: bool = False) -> np.ndarray:
        array = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given, np.float32)
        if (array.shape[:3] if wide else array.shape) != rollout.valid.shape:
            message = f"the estimator's {name} have shape {list(array.shape)}, not {list(rollout.valid.shape)}."
            raise self._fault(message, "Shape them like rollout.rewards: [time, copies, agents or starts].", name)
        bad = rollout.valid & ~np.isfinite(array).reshape(*rollout.valid.shape, -1).all(-1)
        for time, copy, _ in np.argwhere(bad)[:1]:
            message = f"the estimator's {name} are not finite, first at step {time} of copy {copy}'s rollout."
            raise self._fault(message, "Look in it for a division by zero, or a log or root of a negative.", name)
        return array

    def _fault(self, message: str, hint: str, field: str) -> Fault:
        return Fault(Diagnostic("estimate_invalid", message, hint, "estimator", field, self.agent))

    def metrics(self) -> dict[str, float]:
        """The inner estimator's, if it has any."""
        return dict(getattr(self.inner, "metrics", dict)())
