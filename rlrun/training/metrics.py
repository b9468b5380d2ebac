"""What is gathered between two rows of metrics.jsonl: the run's own means, and the values that callbacks log."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rlrun.collect.collector import Collected

# Stands where a policy's name would, for the keys whose mean is over all episodes, also those that lack them.
_FLAGS = "/flags"
# For each name: the reduction, the value so far, and the weight that divides it.
Totals = dict[str, tuple[str, float, float]]

_COMBINE: dict[str, Callable[[float, float], float]] = {
    "mean": lambda total, value: total + value,
    "sum": lambda total, value: total + value,
    "max": max,
    "min": min,
    "latest": lambda _, value: value,
}


class MetricAccumulator:
    """Running means: [sum, count] for each policy and key. The policy is "" for metrics of the whole run."""

    def __init__(self, sums: dict[str, dict[str, list[float]]] | None = None) -> None:
        self.sums = sums or {}

    def add(self, policy: str, metrics: Mapping[str, float]) -> None:
        """Count one value of each metric."""
        sums = self.sums.setdefault(policy, {})
        for key, value in metrics.items():
            entry = sums.get(key)
            if entry is None:
                sums[key] = [value, 1]
            else:
                entry[0] += value
                entry[1] += 1

    def add_episodes(self, collected: Collected) -> None:
        """Count the episodes that ended in an iteration."""
        self._add_all("train/return", collected.returns)
        self._add_all("train/episode_length", collected.lengths)
        for agent, returns in collected.agent_returns.items():
            self._add_all(f"train/return/{agent}", returns)
        for key, values in collected.infos.items():
            self._add_all(f"train/info/{key}", values)
        for key in collected.flags if collected.returns else ():
            self._merge(_FLAGS, f"train/info/{key}", 0, 0)

    def _add_all(self, key: str, values: Sequence[float]) -> None:
        if values:
            self._merge("", key, sum(values), len(values))

    def _merge(self, policy: str, key: str, total: float, count: float) -> None:
        entry = self.sums.setdefault(policy, {}).setdefault(key, [0.0, 0])
        entry[0] += total
        entry[1] += count

    @classmethod
    def merged(cls, windows: Iterable["MetricAccumulator"]) -> "MetricAccumulator":
        """One that holds the sums of several, such as those of all ranks."""
        result = cls()
        for window in windows:
            for policy, sums in window.sums.items():
                for key, (total, count) in sums.items():
                    result._merge(policy, key, total, count)
        return result

    def means(self, policy: str) -> dict[str, float]:
        """A policy's means by key. A mean over nothing is left out."""
        means = {key: float(total / count) for key, (total, count) in self.sums.get(policy, {}).items()}
        flags = {} if policy else self.sums.get(_FLAGS, {})
        return means | {key: float(self.sums[""].get(key, (0,))[0] / self.episodes) for key in flags}

    @property
    def episodes(self) -> int:
        """How many have ended."""
        return int(self.sums.get("", {}).get("train/return", (0, 0))[1])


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
