"""Envs and wrappers for the tests of scores, masks and observations."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec


class Lives(gym.Env):
    """A game of six steps that pay 10 each. A life is lost at every second one."""

    observation_space = spaces.Box(0, 6, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 10.0, self.time == 6, False, {"lives": 3 - self.time // 2}


class OneLife(gym.Wrapper):
    """Ends an episode with each life, and goes on with the same game."""

    over = True

    def step(self, action):
        self.obs, reward, self.over, truncated, info = self.env.step(action)
        return self.obs, reward, self.env.unwrapped.time % 2 == 0, truncated, info

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.obs, {})


class Skip(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)[1]
        obs, second, *rest = self.env.step(action)
        return obs, first + second, *rest


def clipped_lives():
    return wrappers.ClipReward(OneLife(Lives()), -1, 1)


class EarlyGoal(gym.Wrapper):
    """Defines a shorter task, and starts the env anew after it."""

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated or self.unwrapped.time == 3, truncated, info


class Nosy(gym.Wrapper):
    """Reads and sets its env's attributes, looks ahead on a copy, and takes every second step past its wrappers."""

    def step(self, action):
        assert isinstance(self.env, Lives)
        self.env.note = self.env.time
        assert vars(self.env)["note"] == self.unwrapped.time
        copy.deepcopy(self.env).step(action)
        self.unwrapped.step(action)
        obs, _, *rest = self.env.step(action)
        return obs, 1.0, *rest


class Holder:
    """No wrapper of Gymnasium's kind."""

    def __init__(self, game):
        self.game = game
        self.observation_space = game.observation_space
        self.action_space = game.action_space

    def reset(self, **arguments):
        return self.game.reset(**arguments)

    def step(self, action):
        obs, _, *rest = self.game.step(action)
        return obs, 1.0, *rest


class PaysLate(Lives):
    delayed_rewards = True

    def step(self, action):
        obs, _, over, truncated, _ = super().step(action)
        return obs, 0.0, over, truncated, {"episode_rewards": [10.0] * 6} if over else {}


def scaled_batch(num_envs, kind="sync", mode="NextStep", normalized=False):
    def make():
        env = wrappers.TransformReward(Lives(), lambda reward: reward / 5)
        return wrappers.NormalizeObservation(env) if normalized else env

    batch = gym.vector.SyncVectorEnv if kind == "sync" else gym.vector.AsyncVectorEnv
    return batch([make] * num_envs, autoreset_mode=mode)


class Pair(ParallelEnv):
    """Three steps that pay a 2 and b 4."""

    render_mode = None

    def __init__(self):
        self.metadata = {}
        self.possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def every(self, value):
        return dict.fromkeys("ab", value)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "b"]
        return self.every(0), self.every({})

    def step(self, actions):
        self.time += 1
        self.agents = ["a", "b"] * (self.time < 3)
        return self.every(self.time), {"a": 2, "b": 4}, self.every(self.time == 3), self.every(False), self.every({})


class Halve(BaseParallelWrapper):
    def step(self, actions):
        obs, rewards, *rest = self.env.step(actions)
        return obs, {agent: reward / 2 for agent, reward in rewards.items()}, *rest


def halved_pair(turns):
    return parallel_to_aec(Halve(Pair())) if turns else Halve(Pair())


class FixedCentre(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.stats = {"mu": np.ones(env.observation_space.shape, np.float32), "count": 100}

    def observation(self, obs):
        return obs - self.stats["mu"]


class Centre(FixedCentre):
    def observation(self, obs):
        self.stats["mu"] += 0.01 * (obs - self.stats["mu"])
        return super().observation(obs)


class Extremes(gym.ObservationWrapper):
    """Only keeps a record."""

    def __init__(self, env):
        super().__init__(env)
        self.obs_max = np.zeros(1)

    def observation(self, obs):
        self.obs_max = np.maximum(self.obs_max, obs)
        return obs


class Peak(gym.ObservationWrapper):
    """Its statistic has no telling name."""

    def __init__(self, env):
        super().__init__(env)
        self.scale = np.full(4, 1e-3)

    def observation(self, obs):
        self.scale = np.maximum(self.scale, abs(obs))
        return obs / self.scale


class TensorCentre(gym.ObservationWrapper):
    def __init__(self, env):
        import torch  # late, since workers import this module

        super().__init__(env)
        self.mean = torch.zeros(4)

    def observation(self, obs):
        self.mean = 0.9 * self.mean + 0.1 * self.mean.new_tensor(obs)
        return obs - self.mean.numpy()


class FadingNoise(gym.ObservationWrapper):
    """Its `sigma` moves, and it keeps a record, but neither comes back from earlier observations."""

    def __init__(self, env):
        super().__init__(env)
        self.sigma = 0.1
        self.obs_max = np.zeros(4)
        self.rng = np.random.default_rng(0)

    def observation(self, obs):
        self.sigma *= 0.999
        self.obs_max = np.maximum(self.obs_max, obs)
        return obs + self.sigma * self.rng.normal(size=4)


class Shaken(gym.ObservationWrapper):
    """Its noise follows no seed, and it keeps a record in the observation's shape."""

    def __init__(self, env):
        super().__init__(env)
        self.travelled = np.zeros(4)

    def observation(self, obs):
        self.travelled += abs(obs)
        return obs + np.random.default_rng().normal(size=4)


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


class Masked(gym.Env):
    """One action of three is legal at each step, and any other raises."""

    observation_space = spaces.Dict(a=spaces.Discrete(2), action_mask=spaces.MultiBinary(3), z=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(3)

    def show(self):
        self.legal = self.np_random.integers(3)
        return {"a": 1, "action_mask": np.eye(3, dtype=np.int8)[self.legal], "z": np.float32([0.5, 0.5])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        assert action == self.legal, "illegal"
        self.time += 1
        return self.show(), 1.0, False, self.time == 8, {}


class Rotate(gym.ObservationWrapper):
    """Gives the actions new numbers, and the mask with them."""

    def observation(self, obs):
        return obs | {"action_mask": np.roll(obs["action_mask"], 1)}

    def step(self, action):
        return super().step((action - 1) % 3)


class Gives(Lives):
    """Its observation is `value` from the first step on."""

    observation_space = spaces.Box(-9, 9, (2,), np.float32)

    def __init__(self, value):
        self.value = value

    def reset(self, **arguments):
        return np.zeros(2, np.float32), super().reset(**arguments)[1]

    def step(self, action):
        return self.value, *super().step(action)[1:]


class Talks(Lives):
    def __init__(self, deep=False):
        self.wrap = (lambda value: {"inner": value}) if deep else (lambda value: value)
        parts = spaces.Dict(clock=Lives.observation_space, words=spaces.Text(5))
        self.observation_space = spaces.Dict(self.wrap(parts)) if deep else parts

    def reset(self, **arguments):
        return self.wrap({"clock": super().reset(**arguments)[0], "words": "hello"}), {}

    def step(self, action):
        clock, *rest = super().step(action)
        return self.wrap({"clock": clock, "words": "hello"}), *rest
