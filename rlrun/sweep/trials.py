"""Choosing a search's best trial on validation episodes, and scoring it on episodes that chose nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from rlrun.runs.eval_metric import RETURN, EvalMetric
from rlrun.runs.metrics import read_metrics
from rlrun.sweep.outcome import read_run
from rlrun.sweep.record import Job, Sweep

if TYPE_CHECKING:
    from rlrun.analysis.stats import Estimate


@dataclass(frozen=True)
class TrialResult:
    """A job with a result. `validation` is the evaluation that ranks it, and `final` the one that reports it."""

    job: Job
    metric: EvalMetric
    validation: Mapping[str, Any]
    final: Mapping[str, Any]
    derived: Mapping[str, float] = field(default_factory=dict)  # the values that its run gave to null keys

    @classmethod
    def read(cls, sweep: Sweep, job: Job, mode: str) -> Self | None:
        """The job's result from its run.json, if it has one."""
        record = read_run(sweep.run_dir(job)) if job.succeeded else {}
        metric = EvalMetric((record.get("eval_metric") or {}).get("name", RETURN), mode)
        final = record.get("eval") or {}
        # Formats 1 and 2 validated only the portfolio, within its final evaluation.
        stored = {"mean_return": final["validation_return"]} if "validation_return" in final else final
        validation = record.get("validation") or final.get("validation") or stored
        trial = cls(job, metric, validation, final, record.get("derived", {}))
        return None if trial.value is None else trial

    @property
    def value(self) -> float | None:
        """The metric on the validation episodes."""
        return self.metric.value(self.validation)

    @property
    def score(self) -> float | None:
        """The metric on episodes that chose nothing. A trial that was ranked on its final ones has none."""
        return None if self.validation is self.final else self.metric.value(self.final)

    def curve(self, sweep: Sweep) -> list[tuple[float, float]]:
        """The step and the metric of each validation."""
        rows = read_metrics(sweep.run_dir(self.job) / "metrics.jsonl")
        name = self.metric.name
        earlier = [(row["step"], row[name]) for row in rows if name in row and row["step"] < self.job.steps]
        return [*earlier, (self.job.steps, self.value or 0.0)]

    def estimate(self) -> "Estimate":
        """The final score with its error over episodes, which only the return records."""
        from rlrun.analysis.stats import Estimate  # SciPy is slow to import

        count = self.final.get("episodes", 1)
        spread = self.final.get("std_return") if self.metric.name == RETURN and count > 1 else None
        mean = self.metric.value(self.final) or 0.0
        return Estimate(count, count, mean, mean, None if spread is None else spread / math.sqrt(count - 1))


@dataclass(frozen=True)
class Best:
    """The chosen trial. Its final episodes do not show it to beat the `ties`, of all `others`."""

    trial: TrialResult
    ties: list[Job]
    others: int


def choose(trials: Sequence[TrialResult]) -> Best | None:
    """The trial with the best validation, and those that it ties with."""
    from rlrun.analysis.stats import ALPHA, holm, p_value

    if not trials:
        return None
    best = max(trials, key=lambda trial: trial.metric.rank(trial.validation) or ())
    others = [trial for trial in trials if trial is not best]
    ours = best.estimate()
    raw = []
    for other in others:
        theirs = other.estimate()
        p = None if best.metric.reaches(theirs.mean, ours.mean) else p_value(ours, theirs)
        raw.append(1.0 if p is None else p)
    ties = [other.job for other, p in zip(others, holm(raw), strict=True) if p > ALPHA]
    return Best(best, ties, len(others))
