"""The books of a long-only portfolio that pays a proportional cost on every trade."""

import math
from typing import NamedTuple

import numpy as np

from rlrun.domains.portfolio.market import Market


class Day(NamedTuple):
    """What one close's decisions earned by the next close."""

    log_return: float
    turnover: float  # bought plus sold, as a fraction of the portfolio's value
    invested: float  # the fraction of the value that was not in cash


class Holdings(NamedTuple):
    """One close's decisions, each [assets] and as fractions of the portfolio's value."""

    weights: np.ndarray  # what the controller gave each asset
    positions: np.ndarray  # what was held in it after trading


class Accounts:
    """Starts in cash, which earns nothing. `weights` [assets] are fractions of the portfolio's value."""

    def __init__(self, market: Market, cost: float) -> None:
        self.market = market
        self.cost = cost
        self.weights = np.zeros(len(market.prices.tickers))
        self.positions = self.weights  # those of the latest close, before its returns moved them

    def trade(self, day: int, targets: np.ndarray) -> Day:
        """Trade to `targets` [assets] at the day's close, and hold until the next.

        An asset in a gap keeps its weight, and targets are fractions of the remaining capital.
        A delisted asset is sold at its last price. Costs come out of all holdings alike.
        """
        tradable = self.market.tradable[day]
        if not tradable.all():
            frozen = self.weights * (self.market.listed[day] & ~tradable)
            targets = frozen + targets * tradable * (1 - frozen.sum())
        self.positions = targets
        turnover = float(np.abs(targets - self.weights).sum())
        gains = targets * self.market.returns[day + 1]
        # Rounding can take a portfolio that loses all but a trace to zero, which has no logarithm.
        growth = max(1 + float(gains.sum()), 1e-12)
        self.weights = (targets + gains) / growth
        return Day(math.log(growth * (1 - self.cost * turnover)), turnover, float(targets.sum()))


def own_returns(holds: np.ndarray, held: np.ndarray, returns: np.ndarray, cost: float) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's return on its own share after costs, and the fraction that it holds at the next close.

    All are [assets]. An agent pays for moving from `held` to `holds`; trades that come from the
    controller's reallocations are charged to the portfolio alone.
    """
    gains = holds * returns
    growth = np.maximum(1 + gains, 1e-12)
    return growth * (1 - cost * np.abs(holds - held)) - 1, (holds + gains) / growth


def equal_weights(market: Market, days: range, cost: float) -> list[Day]:
    """Fully invested in equal parts of whatever trades, rebalanced daily at the same cost."""
    accounts = Accounts(market, cost)
    return [accounts.trade(day, market.tradable[day] / max(1, market.tradable[day].sum())) for day in days]
