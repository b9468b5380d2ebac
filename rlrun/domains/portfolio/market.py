"""What the env trades on: generated prices, features that look only backwards, and the split by date."""

import datetime
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from rlrun.domains.portfolio.prices import Prices
from rlrun.errors import UsageError

Period = Literal["train", "validation", "test"]

FEATURES = ("last_return", "fast_trend", "trend", "slow_trend", "volatility", "tradable")
STALE_DAYS = 10  # an asset without a price for longer counts as delisted
MIN_PERIOD_DAYS = 2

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


def split_days(
    dates: np.ndarray, validation_start: str | None = None, test_start: str | None = None
) -> dict[Period, range]:
    """The days on whose close each period decides: by default 70%, 15% and 15% of them.

    A decision earns the next day's return, so a period that starts on a date first decides the day
    before, and no return from that date on reaches an earlier period.
    """
    decisions = len(dates) - 1
    first = _day_before(dates, validation_start, "validation_start")
    second = _day_before(dates, test_start, "test_start")
    if second is None:
        second = decisions - _share(decisions, 0.15) if first is None else (first + decisions) // 2
    if first is None:
        first = second - _share(second, 0.15 / 0.85)
    periods: dict[Period, range] = {
        "train": range(first),
        "validation": range(first, second),
        "test": range(second, decisions),
    }
    for name, days in periods.items():
        if len(days) < MIN_PERIOD_DAYS:
            fix = f"At least {3 * MIN_PERIOD_DAYS + 1} days of prices are needed."
            if validation_start or test_start:
                fix = "Put env.validation_start before env.test_start, and both well inside these dates."
            raise UsageError(
                f"The {name} period is too short: the prices cover {len(dates)} days, {dates[0]} to {dates[-1]}. {fix}"
            )
    return periods


def _share(days: int, fraction: float) -> int:
    return max(MIN_PERIOD_DAYS, round(fraction * days))


def _day_before(dates: np.ndarray, date: str | None, key: str) -> int | None:
    if date is None:
        return None
    try:
        day = datetime.datetime.strptime(date, "%Y-%m-%d").date()
    except ValueError as error:
        raise UsageError(f"env.{key}={date} is not a date like 2024-01-31.") from error
    return int(np.searchsorted(dates, np.datetime64(day))) - 1
