"""Sets a policy's results beside equal weights: a table, and an equity plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.domains.portfolio.accounts import Day, Holdings
from rlrun.domains.portfolio.market import Market, asset_names
from rlrun.tables import write_csv

Figures = dict[str, float | None]

LABELS = {"policy": "Policy", "equal_weight": "Equal weights"}
_NAMED_STOPS = 20
_ROWS = (
    ("total_return", "Return", "{:+.1%}"),
    ("sharpe", "Sharpe ratio", "{:.2f}"),
    ("max_drawdown", "Max drawdown", "{:.1%}"),
    ("turnover", "Daily turnover", "{:.1%}"),
    ("invested", "Invested", "{:.0%}"),
)


def equity(history: Sequence[Day]) -> np.ndarray:
    """The value [days + 1] of a portfolio that starts at 1."""
    return np.exp(np.cumsum([0.0, *(day.log_return for day in history)]))


def periods_per_year(dates: np.ndarray) -> float:
    """252 for trading days, 365 when weekends trade too, 52 for weeks and 12 for months."""
    spacing = float(np.median(np.diff(dates).astype(np.int64)))
    if spacing > 4:
        return float(max(1, round(365.25 / spacing)))
    return 252.0 if np.is_busday(dates).mean() > 0.9 else 365.0


def summarise(history: Sequence[Day], per_year: float) -> Figures:
    """All after costs. The Sharpe ratio is annualised, with cash at 0, and None where nothing varied."""
    values = equity(history)
    returns = np.expm1([day.log_return for day in history])
    spread = returns.std(ddof=1) if len(returns) > 1 else 0.0
    return {
        "total_return": float(values[-1] - 1),
        "sharpe": float(returns.mean() / spread * np.sqrt(per_year)) if spread > 1e-12 else None,
        "max_drawdown": float((1 - values / np.maximum.accumulate(values)).max()),
        "turnover": float(np.mean([day.turnover for day in history])),
        "invested": float(np.mean([day.invested for day in history])),
    }


def too_short(returns: int, per_year: float) -> list[str]:
    """A note for a period under a quarter, or of under 12 returns. A Sharpe ratio's error is about 1 / √years."""
    if returns >= max(12, per_year / 4):
        return []
    doubt = f"with {returns} returns, its standard error is {np.sqrt(per_year / returns):.1f}"
    return [f"The period is too short for an annualised Sharpe ratio: {doubt}."]


def stopped_prices(market: Market, days: range, holdings: Sequence[Holdings]) -> list[dict[str, Any]]:
    """Each last price, up to the end of `days`, at which an asset was sold or finally valued for want of a later one.

    `held` is the fraction of the portfolio that the policy had in it then, and None for a day before `days`.
    """
    tradable = market.tradable[: days.stop + 1]
    listed = market.listed[: days.stop + 1]
    stale = listed & ~np.concatenate([listed[1:], tradable[-1:]])
    stops = []
    for day, asset in np.argwhere(stale).tolist():
        last = int(np.flatnonzero(tradable[: day + 1, asset])[-1])
        held = float(holdings[last - days.start].positions[asset]) if last in days else None
        stops.append(
            {"asset": market.prices.tickers[asset], "last_price": str(market.prices.dates[last]), "held": held}
        )
    return stops


def stopped_note(stops: Sequence[Mapping[str, Any]]) -> str:
    """What the figures assume about the `stopped_prices`. The largest holdings come first."""
    entries = []
    for stop in sorted(stops, key=lambda stop: -(stop["held"] or 0))[:_NAMED_STOPS]:
        held = "" if stop["held"] is None else f", {stop['held']:.1%} of the portfolio"
        entries.append(f"{stop['asset']} (after {stop['last_price']}{held})")
    more = f" and {len(stops) - len(entries):,} more, in stopped_prices of the JSON" * (len(stops) > len(entries))
    return (
        f"Prices stop for {', '.join(entries)}{more}. The figures assume that a holding is sold at its last price, "
        "which is too high for an asset that collapsed. If it did, give it a last price near 0."
    )


def table(title: str, figures: Mapping[str, Figures]) -> list[str]:
    """Lines of text, with a column for each of LABELS."""
    width = max(len(title), *(len(label) for _, label, _ in _ROWS))
    lines = [title.ljust(width) + "".join(f"{label:>15}" for label in LABELS.values())]
    for key, label, form in _ROWS:
        cells = ("n/a" if (value := figures[name][key]) is None else form.format(value) for name in LABELS)
        lines.append(label.ljust(width) + "".join(f"{cell:>15}" for cell in cells))
    return lines


def write_holdings(folder: Path, dates: np.ndarray, tickers: Sequence[str], days: Sequence[Holdings]) -> list[Path]:
    """weights.csv and positions.csv: a row for each close at which the policy traded, with cash as the rest."""
    paths = [folder / f"{name}.csv" for name in Holdings._fields]
    for field, path in enumerate(paths):
        parts = np.array([day[field] for day in days]).reshape(len(days), len(tickers))
        cash = np.maximum(1 - parts.sum(1), 0)
        values = np.column_stack([parts, cash]).round(6).tolist()
        rows = ([str(date), *row] for date, row in zip(dates, values, strict=False))
        write_csv(path, ["date", *asset_names(tickers, ("date", "cash")), "cash"], rows)
    return paths


def plot_equity(path: Path, title: str, dates: np.ndarray, histories: Mapping[str, Sequence[Day]]) -> None:
    """Value above and drawdown below, over `dates` [days + 1]."""
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(8, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for (name, label), colour in zip(LABELS.items(), ("tab:blue", "tab:gray"), strict=True):
        values = equity(histories[name])
        above.plot(dates, values, color=colour, label=label)
        below.plot(dates, values / np.maximum.accumulate(values) - 1, color=colour, linewidth=1)
    above.set_title(title, parse_math=False)
    above.set_ylabel("Value after costs (start = 1)")
    above.legend(frameon=False)
    below.set_ylabel("Drawdown")
    below.yaxis.set_major_formatter(PercentFormatter(1.0))
    below.xaxis.set_major_formatter(ConciseDateFormatter(below.xaxis.get_major_locator()))
    for axes in (above, below):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
