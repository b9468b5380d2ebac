"""What callbacks pass to `pl_module.log`, reduced over the iterations of one row of metrics."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

# For each name: the reduction, the value so far, and the weight that divides it.
Totals = dict[str, tuple[str, float, float]]

_COMBINE: dict[str, Callable[[float, float], float]] = {
    "mean": lambda total, value: total + value,
    "sum": lambda total, value: total + value,
    "max": max,
    "min": min,
    "latest": lambda _, value: value,
}


class LoggedValues:
    """Gathers values as `LightningModule.log` does over an epoch."""

    def __init__(self) -> None:
        self.totals: Totals = {}
        self.reserved = {"step"}  # the names of the run's own metrics
        self._metrics: dict[str, Any] = {}

    def add(self, name: str, value: Any, reduce_fx: str | Callable[..., Any], batch_size: int | None) -> float:
        """Take a number or a torchmetrics Metric, and return its present value."""
        if hasattr(value, "compute"):
            self._metrics[name] = value
            number = float(value.compute())
            _merge(self.totals, name, "latest", number, 1)
            return number
        reduction = getattr(reduce_fx, "__name__", str(reduce_fx)).lower().replace("avg", "mean")
        if reduction not in ("mean", "sum", "max", "min"):
            raise ValueError(f"log({name!r}) takes a reduce_fx of mean, sum, max or min, not {reduction}")
        weight = (batch_size or 1) if reduction == "mean" else 1
        _merge(self.totals, name, reduction, float(value) * weight, weight)
        return float(value)

    def take(self) -> Totals:
        """End a row: hand over the totals, and reset each Metric."""
        totals = self.totals
        for metric in self._metrics.values():
            metric.reset()
        self.totals = {}
        self._metrics = {}
        return totals


def reduced(ranks: Iterable[Mapping[str, tuple[str, float, float]]]) -> dict[str, float]:
    """One value for each name, from the totals of all ranks."""
    merged: Totals = {}
    for totals in ranks:
        for name, entry in totals.items():
            _merge(merged, name, *entry)
    return {name: total / weight if how == "mean" else total for name, (how, total, weight) in merged.items()}


def _merge(totals: Totals, name: str, reduction: str, value: float, weight: float) -> None:
    if name in totals:
        _, total, count = totals[name]
        value = _COMBINE[reduction](total, value)
        weight += count
    totals[name] = (reduction, value, weight)
