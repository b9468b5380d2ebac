"""Small envs whose right action is plain from the observation, and controllers that know it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def named(name, **kwargs):
    return ["env=gym", f"env.id={__file__}:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def expert(name):
    return f"pretrain.expert={__file__}:{name}"


def record(env, controller, episodes):
    """The arrays of an .npz."""
    rows = []
    for seed in range(episodes):
        obs, ended, start = env.reset(seed=seed)[0], False, True
        while not ended:
            action = controller(obs)
            row = {f"obs.{key}": value for key, value in obs.items()} if isinstance(obs, dict) else {"obs": obs}
            obs, reward, terminated, truncated, _ = env.step(action)
            rows.append(row | {"actions": action, "rewards": reward, "episode_starts": start})
            ended, start = terminated or truncated, False
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Slider(gym.Env):
    """Push a position, in millimetres, to 0. The push is a Box, or with `discrete` one of left, none and right."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-10.0, 10.0, (1,), np.float32)
        self.gain = 5.0 if discrete else 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.load = self.np_random.uniform(-50, 50, 2)
        self.time = 0
        return np.float32([self.position, self.load]), {}

    def step(self, action):
        self.position += self.gain * float(np.ravel(action)[0])
        self.time += 1
        return np.float32([self.position, self.load]), -abs(self.position), False, self.time >= 20, {}


class OpenSlider(Slider):
    """Its push has no bounds, and is 0 at ten times `unit`."""

    def __init__(self, unit):
        super().__init__()
        self.action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.unit = unit

    def step(self, action):
        return super().step(action / self.unit - 10)


class Lottery(Slider):
    """It pays noise, whatever is done."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.normal(), *rest


def gently(obs):
    return np.float32([-0.1 * obs[0]])


def roughly(obs):
    return int(obs[0] < -20) - int(obs[0] > 20)


class Doors(gym.Env):
    """Pick the open door with the highest prize. A picture shows the doors that are open."""

    observation_space = spaces.Dict(
        action_mask=spaces.MultiBinary(3),
        picture=spaces.Box(0, 255, (12, 12, 1), np.uint8),
        prizes=spaces.Box(0.0, 1.0, (3,), np.float32),
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mask = np.ones(3, np.int8)
        mask[self.np_random.integers(3)] = 0
        picture = np.tile(np.repeat(255 * mask.astype(np.uint8), 4)[:, None], (12, 1, 1))
        self.obs = {"action_mask": mask, "picture": picture, "prizes": self.np_random.random(3, np.float32)}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == best_door(self.obs)), True, False, {}


def best_door(obs):
    return int(np.argmax(obs["prizes"] * obs["action_mask"]))


class Recall(gym.Env):
    """Repeat the first observation's sign, which later ones do not show."""

    observation_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        self.time = 0
        return np.float32([2 * self.sign - 1]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), float(action == self.sign), self.time >= 6, False, {}


class Recaller:
    def reset(self):
        self.sign = None

    def act(self, obs):
        self.sign = int(obs[0] > 0) if self.sign is None else self.sign
        return self.sign


def broken(obs):
    return np.float32([np.nan])
