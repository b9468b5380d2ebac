"""A run as the evidence reads it: its metrics, its settings and its run.json, of whichever version."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.runs.baseline import VALIDATION_RETURN
from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import read_metrics

LATE_SHARE = 0.1
LATE_EPISODES = 20
DECIDED = 0.1  # nats of entropy
LARGE_GAIN = 0.8  # in standard deviations of random play's episodes


@dataclass(frozen=True)
class Evidence:
    """One thing that the run's figures support, with what to try."""

    code: str
    weight: float  # from 0 to 1: how surely it holds learning back
    message: str
    hint: str
    key: str | None = None  # the setting to try, or the field at fault
    source: str = "optimizer"
    figure: float | None = None
    metric: str | None = None  # whose curve shows it
    agent: str | None = None

    def concerns(self, agent: str | None) -> bool:
        """Whether it bears on this agent, or on any for None."""
        return not agent or not self.agent or agent in self.agent.split(", ")


@dataclass(frozen=True)
class Case:
    """A run's record, metrics and settings.

    With several policies, `policies()` gives a view of each, whose metrics are that policy's.
    """

    record: Mapping[str, Any]
    rows: Sequence[Mapping[str, float]]
    config: Mapping[str, Any]
    policy: str | None = None

    @classmethod
    def of(cls, folder: RunFolder) -> "Case":
        """Read a run folder."""
        return cls(folder.record, read_metrics(folder.metrics_file), folder.read_config(as_used=True))

    @property
    def steps(self) -> int:
        """Env steps so far, also of a run that is still going."""
        return int(max(self.record["steps"], self.rows[-1]["step"] if self.rows else 0))

    @property
    def evaluation(self) -> Mapping[str, Any]:
        """The final evaluation, or nothing."""
        return self.record.get("eval") or {}

    @property
    def is_game(self) -> bool:
        """Whether its agents are opponents, who are evaluated against random play."""
        return "random/wins" in self.evaluation

    @property
    def diagnosis(self) -> Mapping[str, Any]:
        """What the experiments and the verdict stored."""
        return self.record.get("diagnosis") or {}

    @property
    def facts(self) -> Mapping[str, Any]:
        """What the experiments before training noted of this policy."""
        noted = self.diagnosis.get("policies", {})
        return noted.get(self.policy) or {} if self.policy else next(iter(noted.values()), {})

    @property
    def agents(self) -> list[str]:
        """The agents that this policy plays."""
        return list(self.facts.get("agents") or filter(None, [self.policy]))

    @property
    def failed(self) -> bool:
        """It is known to be no better than random play."""
        by_agent = self.diagnosis.get("agents", {})
        lagging = any(by_agent.get(agent, {}).get("at_chance") for agent in self.agents or by_agent)
        return bool(self.diagnosis.get("at_chance") or lagging)

    @property
    def struggling(self) -> bool:
        """Whether it has not clearly gained. Signs that good runs show too count only then."""
        if self.failed or self.diagnosis.get("better") is False or self.has_constant_peer:
            return True
        # Against an opponent that learns too, returns stay level, and only the evaluation's own yardstick can tell.
        if self.evaluation.get("clear_gain"):
            return False
        if self.is_game and self.diagnosis.get("better"):
            return False
        if self.is_slight_gain(self.diagnosis):
            return True
        returns = self.series("train/return")[1]
        part = max(len(returns) // 5, 2)
        error = noise(returns) * math.sqrt(2 / part)
        rose = len(returns) >= 6 and returns[-part:].mean() - min(returns[0], returns[:part].mean()) > 4 * error
        # Doing nothing beats random play in many envs, so a policy must also have moved from where it began.
        decided = self.late("loss/entropy", 0.1) < self.first("loss/entropy") - DECIDED
        return not (rose or (self.diagnosis.get("better") and (decided or len(returns) < 6)))

    @property
    def has_constant_peer(self) -> bool:
        """Whether a constant action does at least as well."""
        return self.diagnosis.get("against_constant") in ("equal", "worse")

    def is_slight_gain(self, found: Mapping[str, Any]) -> bool:
        """Whether what the verdict `found` it to gain on random play is small beside that one's spread."""
        random = found.get("random")
        if not (random and found.get("better") and self.evaluation) or self.is_game:
            return False
        ours = max(side["mean_return"] for side in (self.evaluation, found.get("sampled")) if side)
        return bool(ours - random["mean_return"] < LARGE_GAIN * (random["std_return"] or 0))

    @property
    def yardsticks(self) -> dict[str, float]:
        """By name, the returns that the curve of its evaluations is to be read against."""
        sides = {"random play": self.diagnosis.get("random"), "best constant action": self.diagnosis.get("constant")}
        levels = {name: side["mean_return"] for name, side in sides.items() if side}
        if "baseline" in self.evaluation and not self.record.get("rank_by"):
            levels["baseline"] = self.evaluation["baseline"]["mean_return"]
        elif len(returns := self.series(VALIDATION_RETURN)[1]):
            levels["baseline"] = float(returns[-1])
        return levels | self.record.get("yardsticks", {})

    def policies(self) -> list["Case"]:
        """A view for each policy."""
        names = {key.removeprefix("train/updates/") for row in self.rows[-1:] for key in row if "train/updates/" in key}
        return [dataclasses.replace(self, policy=name) for name in sorted(names)] or [self]

    def setting(self, key: str, default: Any = None) -> Any:
        """A dotted key's value, given or derived, or `default` where it is absent or null."""
        found: Any = self.config
        for part in key.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        return self.record.get("derived", {}).get(key, default) if found is None else found

    def series(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps and values of a metric: this policy's own, or else the run's."""
        for name in (f"{key}/{self.policy}", key):
            points = [(row["step"], row[name]) for row in self.rows if isinstance(row.get(name), int | float)]
            if points:
                steps, values = np.array(points, np.float64).T
                return steps, values
        return np.zeros(0), np.zeros(0)

    def late(self, key: str, share: float = 1 / 3) -> float:
        """The median over the last `share` of the steps. NaN, which passes no threshold, if it was not logged."""
        steps, values = self.series(key)
        return float(np.median(values[steps >= (1 - share) * steps[-1]])) if len(steps) else math.nan

    def first(self, key: str) -> float:
        """A metric's first value, or NaN."""
        return float(next(iter(self.series(key)[1]), math.nan))

    def late_return(self) -> tuple[float, int]:
        """The mean return of training's last episodes, and their number."""
        total = 0.0
        count = 0
        for before, row in reversed(list(zip([{}, *self.rows], self.rows, strict=False))):
            if count >= LATE_EPISODES and row["step"] < (1 - LATE_SHARE) * self.steps:
                break
            if "train/return" in row:
                ended = int(row.get("train/episodes", 0) - before.get("train/episodes", 0))
                total += ended * row["train/return"]
                count += ended
        return total / count if count else math.nan, count

    def late_deviation(self) -> float:
        """The standard deviation of a training episode's return, estimated from the second half of the curve."""
        returns = self.series("train/return")[1]
        episodes = self.series("train/episodes")[1]
        return noise(returns[len(returns) // 2 :]) * math.sqrt(episodes[-1] / len(returns))


def noise(values: np.ndarray) -> float:
    """A curve's deviation from row to row, whatever its trend."""
    return float(np.diff(values).std() / math.sqrt(2)) if len(values) > 2 else math.inf
