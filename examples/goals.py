"""Two tasks whose reward is too rare to learn from without hindsight (docs/guide/algorithms.md#hindsight).

python -m rlrun env.id=examples/goals.py:BitFlip algo=dqn algo.hindsight=true
python -m rlrun env.id=examples/goals.py:Reach algo=sac algo.hindsight=true total_steps=20000
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BitFlip(gym.Env):
    """Flip one bit a step until all match the goal, in at most as many steps as there are bits."""

    def __init__(self, bits=15):
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            {key: spaces.MultiBinary(bits) for key in ("observation", "achieved_goal", "desired_goal")}
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal != desired_goal).any(-1).astype(float)

    def observe(self):
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.state = self.state.copy()
        self.state[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self.observe(), reward, reward == 0, self.time >= self.bits, {"is_success": reward == 0}


class Reach(gym.Env):
    """Move a gripper to within 3 cm of a point in a cube of 1 m, and hold it there until the 50th step."""

    action_space = spaces.Box(-0.05, 0.05, (3,), np.float32)
    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1, (3,), np.float64) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.03).astype(float)

    def observe(self):
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(0.1, 0.9, (2, 3))
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + action, 0, 1)
        self.time += 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self.observe(), reward, False, self.time >= 50, {"is_success": reward == 0}
