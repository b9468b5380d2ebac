"""A user's estimator, held to the shapes that the loop expects of it."""

from typing import Any

import numpy as np
import torch

from rlrun.algos.estimators import Estimator
from rlrun.collect.rollout import Rollout, Targets
from rlrun.guards.exceptions import raised
from rlrun.guards.records import Fault, Record


class CheckedEstimator(Estimator):
    """`inner` has `estimate`, or is itself called with the rollout. It gives Targets or (advantages, values)."""

    def __init__(self, inner: Any, critic: bool, agent: str | None) -> None:
        self.inner, self.critic, self.agent = inner, critic, agent

    def estimate(self, rollout: Rollout) -> Targets:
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
        return Fault(Record("estimate_invalid", message, hint, "estimator", field, self.agent))

    def metrics(self) -> dict[str, float]:
        return dict(getattr(self.inner, "metrics", dict)())
