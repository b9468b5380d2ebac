"""The PettingZoo parallel env: a controller divides capital, and an agent per asset invests its share."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rlrun.domains.portfolio.accounts import Accounts, Day, Holdings, own_returns
from rlrun.domains.portfolio.market import FEATURES, Market, asset_names

CONTROLLER = "controller"

_SCORE_SCALE = 3.0  # scores in [-1, 1] let one share be e^6, or 400, times another
_CONTROLLER_FEATURES = [FEATURES.index(name) for name in ("trend", "volatility", "tradable")]

Observations = dict[str, np.ndarray]


def agent_names(market: Market) -> list[str]:
    """Each asset's agent goes by its ticker."""
    return asset_names(market.prices.tickers, [CONTROLLER])


class TradingEnv(ParallelEnv):
    """Trades through `days`, or through a random window of `episode_days` of them.

    An asset's agent joins on the day of its first price. `history` holds the episode's days so far,
    and `last_history` those of the episode before. A `sequential` day has two steps: the controller's, and then
    that of the assets' agents, who see its shares.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "portfolio", "render_modes": []}
    render_mode = None

    def __init__(
        self, market: Market, days: range, cost: float, episode_days: int | None = None, sequential: bool = False
    ) -> None:
        self.market = market
        self.days = days
        self.cost = cost
        self.sequential = sequential
        self.episode_days = min(episode_days or len(days), len(days))
        self.max_episode_steps = self.episode_days * (2 if sequential else 1)
        self._traders = agent_names(market)
        assets = len(self._traders)
        self.possible_agents = [CONTROLLER, *self._traders]
        self.agents: list[str] = []
        self.observation_spaces = {name: _unbounded(len(FEATURES) + 2) for name in self._traders}
        self.observation_spaces[CONTROLLER] = _unbounded(assets * (len(_CONTROLLER_FEATURES) + 1))
        self.action_spaces = {name: spaces.Box(0.0, 1.0, (1,), np.float32) for name in self._traders}
        self.action_spaces[CONTROLLER] = spaces.Box(-1.0, 1.0, (assets + 1,), np.float32)
        self.history: list[Day] = []
        self.holdings: list[Holdings] = []  # one for each day of `history`
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        """Market features, with the agent's own share and holding."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Box:
        """The controller's scores, or an asset's fraction to hold."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, dict[str, Any]]]:
        """Start in cash, on the first day of a random window."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.day = self.days.start + int(self._rng.integers(len(self.days) - self.episode_days + 1))
        self._end = self.day + self.episode_days
        self.last_history = self.history
        self.history = []
        self.last_holdings = self.holdings
        self.holdings = []
        self._accounts = Accounts(self.market, self.cost)
        self._shares = np.zeros(len(self._traders))
        self._held = np.zeros(len(self._traders))
        self._present = np.zeros(len(self._traders), dtype=bool)
        self._admit()
        self.agents = [CONTROLLER] if self.sequential else self._everyone
        return self._observe(), {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, np.ndarray]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]]:
        """The controller gives a score per asset and, last, one for cash; an agent, the fraction to hold."""
        market = self.market
        day = self.day
        tradable = market.tradable[day]
        if CONTROLLER in self.agents:
            shares = np.exp(_SCORE_SCALE * np.asarray(actions[CONTROLLER], dtype=np.float64).clip(-1, 1))
            shares[:-1] *= tradable
            self._shares = shares[:-1] / shares.sum()
            if self.sequential and len(self._rows):
                self.agents = self._everyone[1:]
                return self._observe(), {CONTROLLER: 0.0}, {}, {}, {}
        holds = self._held * market.listed[day]
        chosen = np.array([actions[name] for name in self._everyone[1:]], dtype=np.float64).ravel().clip(0, 1)
        holds[self._rows] = np.where(tradable[self._rows], chosen, holds[self._rows])

        self.history.append(self._accounts.trade(day, self._shares * holds))
        self.holdings.append(Holdings(self._shares, self._accounts.positions))
        earned, self._held = own_returns(holds, self._held, market.returns[day + 1], self.cost)
        self.day += 1
        over = self.day == self._end
        if not over and len(self._rows) < len(self._traders) and (market.listed[self.day] > self._present).any():
            self._admit()

        agents = self._everyone
        observations = self._observe()
        rewards = dict(zip(agents, [self.history[-1].log_return, *earned[self._rows].tolist()], strict=True))
        self.agents = [] if over else [CONTROLLER] if self.sequential else agents
        infos: dict[str, dict[str, Any]] = {agent: {} for agent in agents}
        return observations, rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, over), infos

    def _admit(self) -> None:
        # An agent stays through gaps of any length: that its prices have ended is not known at the time.
        self._present |= self.market.listed[self.day]
        self._rows = np.flatnonzero(self._present)
        self._everyone = [CONTROLLER, *(self._traders[row] for row in self._rows)]

    def _observe(self) -> Observations:
        """Shares and weights are multiplied by the number of assets, so that an equal part is about 1."""
        features = self.market.features[self.day]
        assets = len(features)
        own = np.empty((assets, len(FEATURES) + 2), dtype=np.float32)
        own[:, :-2] = features
        own[:, -2] = self._shares * assets
        own[:, -1] = self._held
        overview = np.empty((assets, len(_CONTROLLER_FEATURES) + 1), dtype=np.float32)
        overview[:, :-1] = features[:, _CONTROLLER_FEATURES]
        overview[:, -1] = self._accounts.weights * assets
        return dict(zip(self._everyone, [overview.ravel(), *own[self._rows]], strict=True))


def _unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)
