"""Early warnings for algorithms that learn Q-values from a replay buffer."""

from collections.abc import Iterator, Mapping

import numpy as np

from rlrun.guards.diagnostics import Diagnostic
from rlrun.guards.values import spell

# Healthy runs overshoot for a while, and a fresh network says anything.
Q_MARGIN = 3.0
Q_FLOOR = 10.0
SETTLING_UPDATES = 200
TEMPERATURE_HIGH = 10.0
TEMPERATURE_LOW = 1e-10


def no_updates_record(learning_starts: int, updates_per_step: float, total_steps: int) -> Diagnostic | None:
    """A warning if these settings add up to no update at all."""
    if not total_steps:  # it is only pretrained
        return None
    if learning_starts >= total_steps:
        message = f"algo.learning_starts={learning_starts:,} is not before the end, at total_steps={total_steps:,}"
        hint = "Lower algo.learning_starts, or raise total_steps."
        field = "algo.learning_starts"
    elif (total_steps - learning_starts) * updates_per_step < 1:
        message = f"algo.updates_per_step={updates_per_step:g} adds up to no update in total_steps={total_steps:,}"
        hint = "Raise algo.updates_per_step."
        field = "algo.updates_per_step"
    else:
        return None
    return Diagnostic("no_updates", f"{message}, so this run will learn nothing.", hint, "algorithm", field)


class QWatcher:
    """Holds Q-values and the temperature against the rewards that were seen."""

    transient = ("_said",)

    def __init__(self, gamma: float, agent: str | None) -> None:
        self.gamma = gamma
        self.agent = agent
        self.largest_reward = 0.0
        self.largest_bonus = 0.0  # the temperature times the entropy, which SAC adds to each reward
        self._said: set[str] = set()

    def see_rewards(self, rewards: np.ndarray) -> None:
        """Keep track of the largest reward."""
        self.largest_reward = float(np.maximum.reduce(np.abs(rewards), None, initial=self.largest_reward))

    def review(self, metrics: Mapping[str, float], updates: int, steps: int) -> Iterator[Diagnostic]:
        """`metrics` are the means over an iteration's updates. Their `q_scale` is the unit of the networks' values."""
        scale = metrics.get("q_scale", 1.0)
        bonus = abs(metrics.get("temperature", 0.0) * metrics.get("entropy", 0.0))
        self.largest_reward = max(self.largest_reward, abs(metrics.get("hindsight_reward", 0.0)))
        self.largest_bonus = max(self.largest_bonus, bonus)
        if updates >= SETTLING_UPDATES:
            for record in (self._values(metrics, steps, scale), self._temperature(metrics, scale)):
                if record and record.code not in self._said:
                    self._said.add(record.code)
                    yield record

    def _values(self, metrics: Mapping[str, float], steps: int, scale: float) -> Diagnostic | None:
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else steps
        limit = (self.largest_reward + self.largest_bonus) * horizon
        if abs(metrics.get("q", 0.0)) <= Q_MARGIN * limit + Q_FLOOR * scale:
            return None
        message = (
            f"the Q-values are diverging: their mean is {spell(metrics['q'])}, but rewards of at most "
            f"{spell(self.largest_reward)} allow no more than {spell(limit)} at algo.gamma={self.gamma:g}."
        )
        slower = "lower algo.tau" if "temperature" in metrics else "raise algo.target_every"
        hint = f"Lower optim.lr or algo.updates_per_step, or {slower}."
        return Diagnostic("q_diverged", message, hint, "algorithm", "train/q", self.agent)

    def _temperature(self, metrics: Mapping[str, float], scale: float) -> Diagnostic | None:
        if not metrics.keys() >= {"temperature", "entropy_gap"}:
            return None
        temperature = metrics["temperature"]
        gap = metrics["entropy_gap"]
        if gap < 0 and temperature > TEMPERATURE_HIGH * max(self.largest_reward, scale):
            cause = f"drowns rewards of at most {spell(self.largest_reward)}, and the entropy is still below its target"
            hint = "Lower algo.target_entropy or optim.lr, or fix algo.temperature with algo.tune_temperature=false."
        elif gap > 0 and temperature < TEMPERATURE_LOW * scale:
            cause = "no longer matters, and the entropy is still above its target"
            hint = "Raise algo.target_entropy, and check that the reward depends on the action."
        else:
            return None
        message = f"the temperature is running away: at {spell(temperature)} it {cause}."
        return Diagnostic("temperature_runaway", message, hint, "algorithm", "train/temperature", self.agent)
