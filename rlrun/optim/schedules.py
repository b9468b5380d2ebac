"""Learning-rate schedules, as pure functions of a run's progress."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up over iterations, times a decay over env steps."""

    kind: str  # constant, linear or cosine
    total_steps: int
    warmup_iterations: int = 0
    decay_start: float = 0.0

    def factor(self, iteration: int, steps: int) -> float:
        """The share of the peak rate for an iteration, counted from 0, that begins after `steps` env steps."""
        warmup = min(1.0, (iteration + 1) / (self.warmup_iterations + 1))
        if self.kind == "constant" or not self.total_steps:
            return warmup
        decayed = min(1.0, max(0.0, (steps / self.total_steps - self.decay_start) / (1 - self.decay_start)))
        return warmup * (1 - decayed if self.kind == "linear" else (1 + math.cos(math.pi * decayed)) / 2)
