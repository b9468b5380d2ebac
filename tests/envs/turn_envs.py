"""Small envs whose agents take turns, in each of the three interfaces."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

PAIR = ["controller", "trader"]
BIT = spaces.Discrete(2)
CLOCK = spaces.Box(0, np.inf, (1,), np.float32)


class TakingTurns(ParallelEnv):
    """The controller acts, then the trader; both are paid after the trader, for copying the cue. Chance 4, best 8."""

    possible_agents = PAIR

    def __init__(self, spoiled=None):
        self.spoiled = spoiled  # the agent that one episode in four pays NaN

    def observation_space(self, agent):
        return BIT

    def action_space(self, agent):
        return BIT

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, ["controller"]
        self.doomed = self.spoiled and seed % 4 == 0
        self.cue = int(self.rng.integers(2))
        return {"controller": self.cue}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = dict.fromkeys(PAIR, 0.0)
        if "controller" in actions:
            self.order = actions["controller"]
        else:
            rewards = {"controller": float(self.order == self.cue), "trader": float(actions["trader"] == self.cue)}
            self.cue = int(self.rng.integers(2))
        self.time += 1
        if self.doomed and self.time == 6:
            rewards[self.spoiled] = np.nan
        self.agents = [] if self.time == 16 else [PAIR[self.time % 2]]
        return dict.fromkeys(PAIR, self.cue), rewards, dict.fromkeys(PAIR, self.time == 16), {}, {}


class Script(ParallelEnv):
    """`a` acts at times 0, 3 and 4, and `b` at 1, 2 and 5. Step t pays `a` 2^t and `b` t. Observations are the time."""

    possible_agents = ("a", "b")

    def __init__(self, truncates=False):
        self.truncates = truncates

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return BIT

    def state(self):
        return np.array([-self.time])

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a"]
        return {"a": np.zeros(1, np.float32)}, {}

    def step(self, actions):
        rewards = {"a": 2.0**self.time, "b": float(self.time)}
        self.time += 1
        self.agents = list("abbaab"[self.time : self.time + 1])
        over = dict.fromkeys("ab", self.time == 6)
        obs = dict.fromkeys("ab", np.array([self.time], np.float32))
        return obs, rewards, {} if self.truncates else over, over if self.truncates else {}, {}


class AsRllib(gym.Env):
    """One of the games above, as it is written for RLlib: only what has changed, and `__all__`."""

    def __init__(self, config=None):
        game = dict(config or {})
        self.game = globals()[game.pop("game", "TakingTurns")](**game)
        self.agents = self.possible_agents = list(self.game.possible_agents)
        self.observation_spaces = {agent: self.game.observation_space(agent) for agent in self.agents}
        self.action_spaces = {agent: self.game.action_space(agent) for agent in self.agents}

    def reset(self, *, seed=None, options=None):
        return self.game.reset(seed)

    def step(self, action_dict):
        obs, rewards, terminated, truncated, _ = self.game.step(action_dict)
        shown = self.agents if any(truncated.values()) else self.game.agents
        return (
            {agent: obs[agent] for agent in shown},
            {agent: reward for agent, reward in rewards.items() if reward},
            {"__all__": any(terminated.values())},
            {"__all__": any(truncated.values())},
            {},
        )


class AsAec(AECEnv):
    """One of the games above, as an AEC env."""

    def __init__(self, game="TakingTurns", forgets_to_zero=False, **kwargs):
        self.game = globals()[game](**kwargs)
        self.possible_agents = list(self.game.possible_agents)
        self.observation_space, self.action_space = self.game.observation_space, self.game.action_space
        self.forgets_to_zero = forgets_to_zero

    def observe(self, agent):
        return self.obs[agent]

    def reset(self, seed=None, options=None):
        self.obs, _ = self.game.reset(seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.game.agents[0]

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        if not self.forgets_to_zero:
            self._cumulative_rewards[agent] = 0
        self.obs, self.rewards, terminations, truncations, _ = self.game.step({agent: action})
        self.terminations |= terminations
        self.truncations |= truncations
        self._accumulate_rewards()
        self.agent_selection = (self.game.agents or self.agents)[0]
        return self._deads_step_first()


class Elimination(ParallelEnv):
    """Three agents go round. The third step puts out `x`, off its turn and with -5. The sixth ends it, with 1 each."""

    possible_agents = ("x", "y", "z")

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return BIT

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["x"]
        return {"x": np.zeros(1, np.float32)}, {}

    def step(self, actions):
        self.time += 1
        self.agents = list("xyzyzy"[self.time : self.time + 1])
        rewards = dict.fromkeys(actions, 0.0) | {3: {"x": -5.0}, 6: {"y": 1.0, "z": 1.0}}.get(self.time, {})
        ended = {3: {"x": True}, 6: {"y": True, "z": True}}.get(self.time, {})
        return dict.fromkeys("xyz", np.array([self.time], np.float32)), rewards, ended, {}, {}


class Nim(ParallelEnv):
    """Two players take one or two of up to 8 stones, and who takes the last wins. Leaving a multiple of 3 is best."""

    possible_agents = ("first", "second")

    def __init__(self, loss=-1.0, fewest=5):
        self.loss, self.fewest = loss, fewest

    def observation_space(self, agent):
        return spaces.Dict({"stones": spaces.Discrete(9), "action_mask": spaces.MultiBinary(2)})

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def observe(self):
        return {agent: {"stones": self.stones, "action_mask": [1, self.stones > 1]} for agent in self.possible_agents}

    def reset(self, seed=None, options=None):
        self.stones, self.agents = int(np.random.default_rng(seed).integers(self.fewest, 9)), ["first"]
        return self.observe(), {}

    def step(self, actions):
        ((mover, taken),) = actions.items()
        assert taken <= self.stones
        self.stones -= taken
        other = "first" if mover == "second" else "second"
        self.agents = [other] if self.stones else []
        rewards = {mover: 0.0, other: 0.0} if self.stones else {mover: 1.0, other: self.loss}
        return self.observe(), rewards, dict.fromkeys(rewards, not self.stones), {}, {}


class Secret(ParallelEnv):
    """One step pays both agents a number that only `seer` and the state show."""

    possible_agents = ("blind", "seer")

    def __init__(self, has_state=True):
        if has_state:
            self.state = lambda: {"secret": self.secret}

    def observation_space(self, agent):
        return BIT

    def action_space(self, agent):
        return BIT

    def reset(self, seed=None, options=None):
        self.secret, self.agents = int(np.random.default_rng(seed).integers(2)), list(self.possible_agents)
        return {"blind": 0, "seer": self.secret}, {}

    def step(self, actions):
        self.agents = []
        return {}, dict.fromkeys(actions, 2.0 * self.secret), dict.fromkeys(actions, True), {}, {}
