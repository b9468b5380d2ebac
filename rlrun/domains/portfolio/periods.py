"""The split into training, validation and test periods, and the check that stored weights have not seen them."""

import datetime
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rlrun.domains.portfolio.market import generated_dates
from rlrun.domains.portfolio.prices import read_prices
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder

Period = Literal["train", "validation", "test"]

MIN_PERIOD_DAYS = 2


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


class SeenDays(NamedTuple):
    """The days whose returns one run used, as ISO dates."""

    market: str
    first: str
    last_trained: str
    last_validated: str

    @classmethod
    def of(cls, env: Mapping[str, Any], dates: np.ndarray, periods: Mapping[Period, range]) -> "SeenDays":
        """For a run with these `env` keys."""
        ends = (str(dates[periods[name].stop]) for name in ("train", "validation"))
        return cls(_market(env), str(dates[1]), *ends)


def seen_by(checkpoint: Mapping[str, Any], run: Path, dates: np.ndarray) -> list[SeenDays]:
    """What a checkpoint of `run` has seen. `dates` stand in for those of a price file that is gone."""
    if "seen_data" in checkpoint:
        seen = checkpoint["seen_data"]  # which another kind of task may have written
        return [SeenDays(*days) for days in seen.get("days", ())] if isinstance(seen, Mapping) else []
    # Formats 1 and 2 left it to the run's report, or before there is one, to its config.
    if run.is_file():
        raise UsageError(
            f"{run} does not say which days it was trained on, so the test period may hold them. "
            "Name it where it lies in its run's checkpoints folder."
        )
    env = RunFolder.open(run).read_config()["env"]
    if env["kind"] != "portfolio":
        return []
    if (run / "report.txt").exists():
        text = (run / "report.txt").read_text(encoding="utf-8")
        if match := re.search(r"^Train: (\S+) to (\S+)\.\nValidation: \S+ to (\S+)\.$", text, re.MULTILINE):
            return [SeenDays(_market(env), *match.groups())]
    if env["prices"] is None:
        dates = generated_dates(env["days"])
    elif Path(env["prices"]).exists():
        dates = read_prices(env["prices"], env["date_order"], env["decimal"]).dates
    return [SeenDays.of(env, dates, split_days(dates, env["validation_start"], env["test_start"]))]


def _market(env: Mapping[str, Any]) -> str:
    """All real prices count as one market, since assets move together."""
    return f"generated {env['market_seed']}" if env["prices"] is None else "real"


def refuse_overlap(seen: Sequence[SeenDays], own: SeenDays, dates: np.ndarray, source: str) -> None:
    """Refuse `own` periods of `dates` that test on days in `seen`, or that validate on days that were trained on."""
    seen = [days for days in seen if days.market == own.market]
    validation_start = _day_after(own.last_trained, dates)
    test_start = _day_after(own.last_validated, dates)
    assert validation_start and test_start
    for days in seen:
        if test_start <= days.last_validated and days.first <= str(dates[-1]):
            overlap = f"The test period, {test_start} to {dates[-1]}, overlaps the days that the weights of {source} "
            overlap += f"were trained or selected on, {days.first} to {days.last_validated}."
        elif validation_start <= days.last_trained and days.first <= own.last_validated:
            overlap = f"The validation period, {validation_start} to {own.last_validated}, overlaps the days that the "
            overlap += f"weights of {source} were trained on, {days.first} to {days.last_trained}."
        else:
            continue
        raise UsageError(f"{overlap} {_fix(seen, dates)}")


def _fix(seen: Sequence[SeenDays], dates: np.ndarray) -> str:
    last = max(days.last_validated for days in seen)
    validation_start = _day_after(max(days.last_trained for days in seen), dates)
    if test_start := _day_after(last, dates):
        keys = f"env.validation_start={validation_start} env.test_start={test_start}"
        return f"Use {keys} or later dates, or the prices that the weights were trained on."
    return f"Give prices that go on after {last}, or those that the weights were trained on."


def _day_after(date: str, dates: np.ndarray) -> str | None:
    later = dates[dates > np.datetime64(date)]
    return str(later[0]) if len(later) else None
