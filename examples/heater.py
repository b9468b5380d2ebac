"""A water heater and its thermostat, for docs/start/tutorial.md."""

import gymnasium as gym
import numpy as np

HEAT_CAPACITY = 1.25e6  # J/K, of 300 litres


class Heater(gym.Env):
    """A day, by hours. Power costs most in the evening, and each hour below 323 K costs 10 cents a kelvin."""

    observation_space = gym.spaces.Box(0.0, np.inf, (3,), np.float32)  # the water (K), the price ($/J), the hour
    action_space = gym.spaces.Box(0.0, 3000.0, (1,), np.float32)  # watts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kelvin = self.np_random.uniform(324.0, 332.0)
        self.hour = 0
        return self.observe(), {}

    def price(self):
        return 5e-8 + 4e-8 * np.cos(2 * np.pi * (self.hour - 17) / 24)

    def observe(self):
        return np.array([self.kelvin, self.price(), self.hour], np.float32)

    def step(self, action):
        watts = float(action[0])
        drawn = self.np_random.uniform(0.0, 1600.0)
        lost = 3.0 * (self.kelvin - 293.0)
        self.kelvin += 3600.0 * (watts - drawn - lost) / HEAT_CAPACITY
        dollars = 3600.0 * watts * self.price() + 0.1 * max(323.0 - self.kelvin, 0.0)
        self.hour += 1
        return self.observe(), -dollars, False, self.hour == 24, {}


def thermostat(obs):
    """Hold the water at about 328 K, whatever the price."""
    return [np.clip(900.0 + 300.0 * (328.0 - obs[0]), 0.0, 3000.0)]
