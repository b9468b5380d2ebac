"""Small PettingZoo envs whose right results can be worked out by hand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

BOX = spaces.Box(-np.inf, np.inf, (2,), np.float32)


class Relay(ParallelEnv):
    """Each step pays 1. `early` leaves at step 2 with -10, `late` joins at step 3, and time is up at 5."""

    def __init__(self, lingers=False):
        self.possible_agents = ["early", "steady", "late"]
        self.lingers = lingers  # goes on listing and paying the agent that left

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self):
        return {agent: np.array([self.time, 1], np.float32) for agent in self.possible_agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "steady"]
        return self.observe(), {}

    def step(self, actions):
        self.time += 1
        assert set(actions) == {"steady", *["early"] * (self.time <= 2), *["late"] * (self.time > 3)}
        rewards = dict.fromkeys(actions, 1.0)
        left = {"early": True} if self.time == 2 or (self.lingers and self.time > 2) else {}
        rewards |= dict.fromkeys(left, -10.0)
        self.agents = ["steady", *["early"] * (self.lingers or self.time < 2), *["late"] * (self.time >= 3)]
        self.agents = [] if self.time == 5 else self.agents
        return self.observe(), rewards, left, dict.fromkeys(actions, self.time == 5), {}


class Mixed(ParallelEnv):
    """Agents with unlike spaces, who leave at random. `picker`s are paid their highest legal choice."""

    def __init__(self, masks="info", fault=None, victim="picker_1"):
        self.masks, self.fault, self.victim = masks, fault, victim
        self.possible_agents = ["picker_0", "picker_1", "slider.v2", 7]
        if masks == "method":
            self.action_masks = lambda: dict.fromkeys(self.possible_agents[:2], self.legal)
        if masks == "method_by_agent":
            self.action_masks = lambda agent: self.legal if self.picks(agent) else None

    def picks(self, agent):
        return str(agent).startswith("picker")

    def observation_space(self, agent):
        if self.picks(agent) and self.masks == "obs":
            return spaces.Dict({"observation": BOX, "action_mask": spaces.MultiBinary(3)})
        return spaces.Discrete(4) if agent == 7 else BOX

    def action_space(self, agent):
        if self.picks(agent):
            return spaces.Discrete(3, start=1)
        return spaces.MultiDiscrete([2, 3]) if agent == 7 else spaces.Box(0, 4, (2,), np.float32)

    def observe(self, agents):
        self.legal = (np.arange(3) != self.rng.integers(3)).astype(np.int8)
        obs = {a: int(self.rng.integers(4)) if a == 7 else self.rng.random(2, np.float32) for a in agents}
        infos = {agent: {} for agent in agents}
        for agent in filter(self.picks, agents):
            if self.masks == "obs":
                obs[agent] = {"observation": obs[agent], "action_mask": self.legal}
            if self.masks == "info":
                infos[agent]["action_mask"] = self.legal
        return obs, infos

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = self.possible_agents[:3]
        self.doomed = self.rng.random() < 0.2
        return self.observe(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action), (agent, action)
            assert not self.picks(agent) or self.legal[action - 1], "a masked action was taken"
        self.time += 1
        listed = self.agents + [7] * (self.time == 2)
        rewards = {agent: float(np.sum(actions.get(agent, 0))) for agent in listed}
        left = {agent: agent in ("picker_0", "slider.v2") and self.rng.random() < 0.1 for agent in listed}
        self.agents = [agent for agent in listed if not left[agent] and self.time < 7]
        obs, infos = self.observe(listed)
        if self.fault and self.doomed and self.time == 4:
            self.spoil(obs, rewards, left, infos)
        return obs, rewards, left, dict.fromkeys(listed, self.time == 7), infos

    def spoil(self, obs, rewards, left, infos):
        victim = self.victim
        match self.fault:
            case "nan_obs":
                obs[victim][1] = np.nan
            case "short_obs":
                obs[victim] = obs[victim][:1]
            case "no_obs":
                del obs[victim]
            case "inf_reward":
                rewards[victim] = np.inf
            case "no_reward":
                del rewards[victim]
            case "flag":
                left[victim] = "no"
            case "mask":
                infos[victim]["action_mask"] = np.zeros(3, bool)
            case "stranger":
                self.agents.append("stranger")


class OneIdle(ParallelEnv):
    """All are paid to hit 0 but `idle`, whose std therefore only the entropy bonus moves."""

    def __init__(self):
        self.possible_agents = ["keen_0", "idle", "keen_1"]

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.ones(2, np.float32)), {}

    def step(self, actions):
        rewards = {agent: -abs(action[0]) * (agent != "idle") for agent, action in actions.items()}
        self.agents = []
        return {}, rewards, dict.fromkeys(actions, True), {}, {}
