"""An evaluation's numbers under their names as metrics, and the one that a run is judged by."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlrun.errors import UsageError, did_you_mean

RETURN = "eval/return"


def eval_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    """`result` is an evaluation as run.json holds it."""
    numbers = {key: value for key, value in result.items() if isinstance(value, int | float) and key != "episodes"}
    numbers |= {f"info/{key}": value for key, value in result.get("info", {}).items()}
    return {RETURN if key == "mean_return" else f"eval/{key}": value for key, value in numbers.items()}


@dataclass(frozen=True)
class EvalMetric:
    """What `eval.metric` and `eval.mode` say."""

    name: str = RETURN
    mode: str = "max"

    def value(self, result: Mapping[str, Any]) -> float | None:
        value = eval_metrics(result).get(self.name)
        return value if value is not None and math.isfinite(value) else None

    def reaches(self, value: float, goal: float) -> bool:
        return value >= goal if self.mode == "max" else value <= goal

    def as_best(self, step: int, result: Mapping[str, Any]) -> dict[str, Any]:
        """The record of a best evaluation, for best.ckpt and run.json."""
        own = {"metric": self.name, "mode": self.mode, "value": self.value(result)} if self != EvalMetric() else {}
        return {"step": step, "mean_return": result["mean_return"], **own}

    def of_best(self, best: Mapping[str, Any] | None) -> float | None:
        """The value to beat. There is none if a resumed run has changed its metric."""
        if not best or self != EvalMetric(best.get("metric", RETURN), best.get("mode", "max")):
            return None
        value: float = best.get("value", best["mean_return"])
        return value

    def as_final(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """What a search ranks the run by. It must not tune on a held-out test period."""
        return {"name": self.name, "value": self.value(result.get("validation", result))}

    def require(self, result: Mapping[str, Any]) -> None:
        known = eval_metrics(result)
        if self.name not in known:
            key = self.name.removeprefix("eval/info/")
            rare = f" If the env gives it only now and then, add 'env.log_info={{{key}:sum}}'."
            raise UsageError(
                f"eval.metric={self.name} is not reported by this env's evaluation.{did_you_mean(self.name, known)} "
                f"It reports {', '.join(known)}.{rare if key != self.name else ''}"
            )
