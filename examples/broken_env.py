"""A thermostat with a bug, to practise on. docs/guide/debugging.md walks through it.

python -m rlrun env.id=./examples/broken_env.py:Thermostat
"""

from typing import Any

import gymnasium as gym
import numpy as np


class Thermostat(gym.Env[np.ndarray, np.ndarray]):
    """Heat or cool a room towards 20 degrees. With `fixed=True`, the bug is gone."""

    def __init__(self, fixed: bool = False) -> None:
        self.fixed = fixed
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.temperature, self.fuel, self.minutes = self.np_random.uniform(10, 30), 62.0, 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        power = float(action[0])
        self.temperature += power + 0.05 * (5 - self.temperature)
        self.fuel -= abs(power)
        if self.fixed:
            self.fuel = max(self.fuel, 0.0)
        self.minutes += 1
        return self._observe(), -abs(self.temperature - 20) / 10, False, self.minutes == 80, {}

    def _observe(self) -> np.ndarray:
        # The bug: a policy that has learnt to heat hard overdraws the tank, and this root becomes NaN.
        pressure = np.sqrt(self.fuel / 62)
        return np.array([(self.temperature - 20) / 10, self.minutes / 80, pressure], np.float32)
