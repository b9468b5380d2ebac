"""An env written for RLlib, which trains with or without RLlib installed.

python -m rlrun env=rllib env.id=./examples/orders.py:Orders env.kwargs.traders=14 total_steps=10000
"""

from gymnasium.spaces import Discrete
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Orders(MultiAgentEnv):
    """The controller sees a cue and gives an order. Then the traders act on the order, and all are paid."""

    def __init__(self, config):
        self.traders = [f"trader_{number}" for number in range(config["traders"])]
        self.possible_agents = ["controller", *self.traders]
        self.observation_spaces = self.action_spaces = dict.fromkeys(self.possible_agents, Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return {"controller": self.cue}, {}

    def step(self, actions):
        if "controller" in actions:
            self.order = actions["controller"]
            return dict.fromkeys(self.traders, self.order), {}, {"__all__": False}, {"__all__": False}, {}
        rewards = {trader: float(action == self.order) for trader, action in actions.items()}
        rewards["controller"] = float(self.order == self.cue)
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}
