"""An evaluation's numbers under their names as metrics, and the one that a run is judged by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlrun.errors import UsageError, did_you_mean

RETURN = "eval/return"


def return_figures(returns: Sequence[float]) -> dict[str, Any]:
    """Their mean, standard deviation and count, as run.json holds them. One episode has no deviation."""
    import numpy as np  # late, since commands that only read runs import this module

    values = np.asarray(returns, np.float64)
    deviation = float(values.std()) if len(values) > 1 else None
    if deviation and not np.ptp(values):  # the mean of equal returns may be rounded
        deviation = 0.0
    return {"mean_return": float(values.mean()), "std_return": deviation, "episodes": len(values)}


def return_text(result: Mapping[str, Any], digits: int = 6) -> str:
    """An evaluation's mean return with its spread, and what kind of episodes it is from."""
    count = result["episodes"]
    mean = f"{result['mean_return']:.{digits}g}"
    if count == 1:
        return f"{mean} over 1 episode" + ", cut short" * bool(result.get("cut_episodes"))
    repeated = result.get("repeated_episodes", 0)
    if repeated and not result["std_return"]:
        played = "once" if count - repeated == 1 else f"{count - repeated:,} times"
        return f"{mean} in a deterministic episode, played {played}" + ", cut short" * bool(result.get("cut_episodes"))
    cut = f", {result['cut_episodes']:,} of them cut short" if result.get("cut_episodes") else ""
    known = f", {repeated:,} of them taken as repeats of a deterministic one" if repeated else ""
    return f"{mean} ± {result['std_return']:.3g} over {count:,} episodes{cut}{known}"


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
        """The metric in an evaluation's result, or None if it is absent or not finite."""
        value = eval_metrics(result).get(self.name)
        return value if value is not None and math.isfinite(value) else None

    def reaches(self, value: float, goal: float) -> bool:
        """Whether `value` is at least as good as `goal`."""
        return value >= goal if self.mode == "max" else value <= goal

    def cut_episodes(self, result: Mapping[str, Any]) -> int:
        """The cut episodes that make its value no figure to rank by. A lower bound of the return is one."""
        return 0 if self == EvalMetric() and result.get("lower_bound") else int(result.get("cut_episodes", 0))

    def rank(self, result: Mapping[str, Any]) -> tuple[int, float] | None:
        """A key by which better evaluations sort higher: fewer cut episodes come first, and then the value."""
        value = self.value(result)
        return None if value is None else self._rank(self.cut_episodes(result), value)

    def _rank(self, cut: int, value: float) -> tuple[int, float]:
        return -cut, value if self.mode == "max" else -value

    def as_best(self, step: int, result: Mapping[str, Any]) -> dict[str, Any]:
        """The record of a best evaluation, for best.ckpt and run.json."""
        own = {"metric": self.name, "mode": self.mode, "value": self.value(result)} if self != EvalMetric() else {}
        marks = {key: result[key] for key in ("cut_episodes", "lower_bound") if key in result}
        return {"step": step, "mean_return": result["mean_return"], **own, **marks}

    def of_best(self, best: Mapping[str, Any] | None) -> tuple[int, float] | None:
        """The rank to beat. There is none if a resumed run has changed its metric."""
        if not best or self != EvalMetric(best.get("metric", RETURN), best.get("mode", "max")):
            return None
        return self._rank(self.cut_episodes(best), best.get("value", best["mean_return"]))

    def as_final(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """The metric's name and final value, for run.json. A held-out test period does not give that value."""
        return {"name": self.name, "value": self.value(result.get("validation", result))}

    def require(self, result: Mapping[str, Any]) -> None:
        """Raise UsageError unless the result has the metric."""
        known = eval_metrics(result)
        if self.name not in known:
            key = self.name.removeprefix("eval/info/")
            rare = f" If the env gives it only now and then, add 'env.log_info={{{key}:sum}}'."
            raise UsageError(
                f"eval.metric={self.name} is not reported by this env's evaluation.{did_you_mean(self.name, known)} "
                f"It reports {', '.join(known)}.{rare if key != self.name else ''}"
            )
