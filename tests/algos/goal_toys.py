"""Envs with goals, whose relabelled steps can be worked out by hand."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HERE = Path(__file__).resolve()
KEYS = ("observation", "achieved_goal", "desired_goal")


def env(name, *kwargs):
    return [f"env.id={HERE}:{name}", *(f"env.kwargs.{item}" for item in kwargs)]


class Walk(gym.Env):
    """Whatever the action, it walks from a random start to start + 4, and is paid 1 at a goal.

    A position is [the episode's start, the step]. Episodes with an odd start have their goal at step 3, and others
    at 9, which is out of reach.
    """

    observation_space = spaces.Dict({key: spaces.Box(0, 9_999, (2,), np.float64) for key in KEYS})
    action_space = spaces.Discrete(2)

    def __init__(self, ends=False, crash=None, bonus=0.0):
        self.ends = ends  # at the goal
        self.crash = crash  # the penalty with which the fourth step terminates
        self.bonus = bonus  # at the goal, which compute_reward does not know of
        self.info = {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) * 1.0

    def observe(self):
        position = np.array([self.start, self.time], float)
        goal = np.array([self.start, 3 if self.start % 2 else 9], float)
        return {"observation": position, "achieved_goal": position, "desired_goal": goal}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.start = int(self.np_random.integers(9_999))
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        obs = self.observe()
        there = bool(self.start % 2 and self.time == 3)
        crashed = self.crash is not None and self.time == 4
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], self.describe())
        reward += self.bonus * there - (self.crash if crashed else 0)
        return obs, reward, (self.ends and there) or crashed, self.time == 4, self.info

    def describe(self):
        return self.info


class Single(Walk):
    """For a batch, its methods give one wrong answer and no error, as those of Gymnasium-Robotics' mazes do."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.float32(np.array_equal(achieved_goal, desired_goal))

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.ends and np.array_equal(achieved_goal, desired_goal)


class Smeared(Walk):
    """For a batch, it gives wrong answers of the right shape. It also works in place."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        if desired_goal.ndim == 2:
            desired_goal -= achieved_goal
            return np.full(len(desired_goal), not desired_goal.any())
        return super().compute_reward(achieved_goal, desired_goal, info)


class Abstract(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Restless(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return True


class Informed(Walk):
    """A goal pays the number of the step, which only its info tells: in an array that the env reuses."""

    def __init__(self):
        super().__init__()
        self.info = {"sensors": {"clock": np.zeros(1, np.float32)}, "unit": "one", "unread": np.ones(99)}

    def describe(self):
        self.info["sensors"]["clock"][0] = self.time
        return self.info

    def compute_reward(self, achieved_goal, desired_goal, info):
        if (achieved_goal != desired_goal).any():
            return 0.0
        return info["sensors"]["clock"].item() * {"one": 1}[info.get("unit")]


def informed_batch():
    return gym.vector.SyncVectorEnv([Informed] * 2, autoreset_mode="SameStep")


class Nested(gym.ObservationWrapper):
    """Goals of two parts, one of them Discrete."""

    def __init__(self, env):
        super().__init__(env)
        goal = spaces.Dict(start=spaces.Box(0, 9_999, (1,)), time=spaces.Discrete(10))
        self.observation_space = spaces.Dict(
            observation=env.observation_space["observation"], achieved_goal=goal, desired_goal=goal
        )

    def observation(self, obs):
        return obs | {key: {"start": obs[key][:1], "time": int(obs[key][1])} for key in KEYS[1:]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(all(np.array_equal(achieved_goal[key], desired_goal[key]) for key in ("start", "time")))


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward - 1


class HonestlyDoubled(Doubled):
    def compute_reward(self, *arguments):
        return self.reward(self.env.compute_reward(*arguments))


class Brink(Walk):
    """Every step misses its goal by less than float32 can tell."""

    def observe(self):
        return {"observation": np.ones(2), "achieved_goal": np.ones(2), "desired_goal": np.array([1, 1.5 + 1e-12])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.5)


class Dense(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(-1)

    def observe(self):
        return super().observe() | {"desired_goal": np.array([self.start, 9.0])}


class Unequal(Walk):
    observation_space = spaces.Dict({**Walk.observation_space, "desired_goal": spaces.Box(0, 1, (3,))})


class Silent(Walk):
    compute_reward = None


class Undefined(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if desired_goal[1] > 1 else np.inf


class Raising(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if desired_goal[1] > 1 else info["absent"]
