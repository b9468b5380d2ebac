"""What the env trades on: generated prices, and features that look only backwards."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlrun.domains.portfolio.prices import Prices

FEATURES = ("last_return", "fast_trend", "trend", "slow_trend", "volatility", "tradable")
STALE_DAYS = 10  # an asset without a price for longer counts as delisted

_TREND_SPANS = (5, 20, 60)
_USUAL_VOLATILITY = 0.015
_COMMON_VOLATILITY = 0.003
# Large beside the market's swings, so that sitting in cash seldom beats equal weights by luck.
_DRIFT = 0.0004
_PERSISTENCE = 0.95


def generate_prices(assets: int, days: int, signal: float, seed: int) -> Prices:
    """Random walks with a shared factor, in which every asset has the same long-run expected return.

    The planted signal is a hidden drift per asset that fades over about 20 days, with a spread of
    `signal` times the daily noise. At 0 the noise stays the same and the past predicts nothing.
    """
    rng = np.random.default_rng(seed)
    noise = _USUAL_VOLATILITY * rng.standard_normal((days, assets))
    noise += _COMMON_VOLATILITY * rng.standard_normal((days, 1))
    hidden = rng.standard_normal((days, assets))
    for day in range(1, days):
        hidden[day] = _PERSISTENCE * hidden[day - 1] + np.sqrt(1 - _PERSISTENCE**2) * hidden[day]
    if assets > 1:
        hidden -= hidden.mean(axis=1, keepdims=True)  # it favours some assets, and leaves the market alone
    spread = signal * _USUAL_VOLATILITY
    variance = _USUAL_VOLATILITY**2 + _COMMON_VOLATILITY**2 + spread**2
    closes = 100 * np.exp(np.cumsum(_DRIFT - variance / 2 + spread * hidden + noise, axis=0))
    return Prices(generated_dates(days), tuple(f"asset_{index}" for index in range(assets)), closes)


def generated_dates(days: int) -> np.ndarray:
    """The business days of a generated market."""
    return np.busday_offset(np.datetime64("1985-01-02"), np.arange(days))


@dataclass(frozen=True)
class Market:
    """Read-only arrays that all env copies share. Row t holds only what is known at day t's close.

    `returns` [days, assets] is the simple return since the previous price, and 0 where there is none.
    `tradable` [days, assets] says that the day has a price, and `listed` that a recent day had one.
    `features` is [days, assets, len(FEATURES)].
    """

    prices: Prices
    returns: np.ndarray
    tradable: np.ndarray
    listed: np.ndarray
    features: np.ndarray

    @classmethod
    def of(cls, prices: Prices) -> "Market":
        """Compute the returns and the features of these prices."""
        closes = pd.DataFrame(prices.closes)
        tradable = closes.notna().to_numpy()
        recent = closes.ffill(limit=STALE_DAYS)
        moves = np.log(closes / recent.shift())
        # The floor keeps a price that never moves from dividing by zero.
        volatility = np.sqrt((moves**2).ewm(span=60, ignore_na=True).mean()).clip(lower=1e-4)
        scaled = (moves / volatility).fillna(0.0)
        trends = [scaled.ewm(span=span, adjust=False).mean() * np.sqrt(span) for span in _TREND_SPANS]
        level = np.log(volatility / _USUAL_VOLATILITY).fillna(0.0)
        features = np.stack([scaled, *trends, level, tradable], axis=-1, dtype=np.float32).clip(-5, 5)
        returns = np.expm1(moves.fillna(0.0).to_numpy())
        arrays = [np.ascontiguousarray(a) for a in (returns, tradable, recent.notna().to_numpy(), features)]
        for array in arrays:
            array.setflags(write=False)
        return cls(prices, *arrays)


def asset_names(tickers: Sequence[str], reserved: Collection[str]) -> list[str]:
    """The tickers, with `_asset` added to one that is `reserved` for something else."""
    names = list(tickers)
    for place, name in enumerate(tickers):
        if name in reserved:
            while name in names:
                name += "_asset"
            names[place] = name
    return names
