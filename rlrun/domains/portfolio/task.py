"""The hierarchical portfolio: trained on one period, validated on the next and tested on the last."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlrun.algos.ranks import Ranks
from rlrun.config.schema import Config
from rlrun.domains.portfolio import report
from rlrun.domains.portfolio.accounts import Day, Holdings, equal_weights
from rlrun.domains.portfolio.env import CONTROLLER, TradingEnv, agent_names
from rlrun.domains.portfolio.keys import PortfolioEnv
from rlrun.domains.portfolio.market import Market, generate_prices
from rlrun.domains.portfolio.periods import Period, SeenDays, refuse_overlap, seen_by, split_days
from rlrun.domains.portfolio.prices import Prices, read_prices
from rlrun.envs.group import EnvGroup, FaultPolicy, Seeds
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.errors import to_stderr
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.runs.files import short_path
from rlrun.tables import printable
from rlrun.training.tasks.agents import AgentsTask, agent_lines
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

_NAMED_ASSETS = 100
_OF_THE_PERIOD = ("period", "notes", "stopped_prices")  # the entries of a result that are no figures


class PortfolioTask(AgentsTask):
    """An episode's return is the controller's: the portfolio's log return."""

    # An evaluation episode is the whole period, and a deterministic policy trades it the same way each time.
    default_episodes = (1, 1)
    film = Task.film
    play_round = Task.play_round  # its yardstick is the equal-weight portfolio
    scored_agent = CONTROLLER
    rank_by = "validation"
    return_names = ("log return of the validation period", "log return of training's windows")

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        assert isinstance(config.env, PortfolioEnv)
        self.settings = config.env
        self._histories: dict[str, list[Day]] = {}  # of the latest evaluation, by report.LABELS
        self._holdings: list[Holdings] = []
        self._result: dict[str, Any] = {}
        self._seen: list[SeenDays] = []  # by the stored weights that this task began with

    def seen_data(self) -> dict[str, list[list[str]]]:
        """The days of this run, after those of the runs that its weights come from."""
        return {"days": [list(days) for days in dict.fromkeys([*self._seen, self._own_days])]}

    def check_weights(self, checkpoint: Mapping[str, Any], run: Path) -> None:
        """Refuse weights that know this run's test period, or were trained on its validation period."""
        self._seen = seen_by(checkpoint, run, self.market.prices.dates)
        refuse_overlap(self._seen, self._own_days, self.market.prices.dates, short_path(run))

    @functools.cached_property
    def _own_days(self) -> SeenDays:
        return SeenDays.of(vars(self.settings), self.market.prices.dates, self.periods)

    @functools.cached_property
    def market(self) -> Market:
        """Generated or read once, and shared by all env copies."""
        env = self.settings
        if env.prices is None:
            return Market.of(generate_prices(env.num_assets, env.days, env.signal, env.market_seed))
        prices = read_prices(env.prices, env.date_order, env.decimal)
        if self.ranks.rank == 0:
            to_stderr(_describe(prices))
        if prices.notes:
            message = "the prices are irregular." + "".join(f"\n    {note}" for note in prices.notes)
            self.warn(Diagnostic("prices_irregular", message, "If any of this is a surprise, check the file.", "env"))
        return Market.of(prices)

    @functools.cached_property
    def periods(self) -> dict[Period, range]:
        """The days on which each period trades."""
        return split_days(self.market.prices.dates, self.settings.validation_start, self.settings.test_start)

    def maker(self, purpose: str) -> Callable[[], Any]:
        """Evaluation trades its whole period, and training a random window of its own."""
        env = self.settings
        if purpose in ("validation", "test"):
            days = self.periods["test" if purpose == "test" else "validation"]
            return functools.partial(TradingEnv, self.market, days, env.cost, sequential=env.sequential)
        days = self.periods["train"]
        make = functools.partial(TradingEnv, self.market, days, env.cost, env.episode_days, env.sequential)
        return make if env.vectorization == "sync" else self.in_workers(make, purpose, env.timeout, env.workers)

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> MultiAgentGroup:
        """Also warns of assets that the training period lacks."""
        envs = super().make_group(purpose, count, seeds, faults)
        if purpose == "train":
            self._warn_of_untrained(envs)
        return envs

    def _warn_of_untrained(self, envs: EnvGroup) -> None:
        listed = self.market.listed[: self.periods["train"].stop].any(axis=0)
        names = agent_names(self.market)
        absent = {names[asset] for asset in np.flatnonzero(~listed)}
        if untrained := [spec.who or "" for spec in envs.specs.values() if absent.issuperset(spec.agents)]:
            who = ", ".join(untrained)
            message = f"the training period has no prices for {who}, so they will trade untrained."
            hint = "Set env.policies=shared, so that all assets use one policy, or a later env.validation_start."
            self.warn(Diagnostic("agent_untrained", message, hint, "env", agent=who))

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """Backtest on the validation period, or finally on the test period, beside equal weights."""
        # A search that ranked its trials by the test period would tune on it.
        validation = self.evaluate(actors, EvalRequest(False, 1)).as_dict() if request.final else None
        evaluation = super().evaluate(actors, request)
        period: Period = "test" if request.final else "validation"
        env = self.group(period, 1).copies[0].env
        history = env.last_history
        self._holdings = env.last_holdings
        days = self.periods[period][: len(history)]
        dates = self.market.prices.dates
        self._histories = {
            "policy": history,
            "equal_weight": equal_weights(self.market, days, self.settings.cost),
        }
        per_year = report.periods_per_year(dates)
        self._result = {
            **report.summarise(history, per_year),
            "equal_weight": report.summarise(self._histories["equal_weight"], per_year),
            "period": {"name": period, "start": str(dates[days.start + 1]), "end": str(dates[days.stop])},
        }
        notes = report.too_short(len(history), per_year)
        if stopped := report.stopped_prices(self.market, days, self._holdings):
            self._result["stopped_prices"] = stopped
            notes.append(report.stopped_note(stopped))
        if notes:
            self._result["notes"] = notes
        if validation:
            self._result["validation_return"] = validation["mean_return"]
            self._result["validation"] = {k: v for k, v in validation.items() if k not in _OF_THE_PERIOD}
        return Evaluation(evaluation.returns, evaluation.figures | self._result, [day.log_return for day in history])

    def yardsticks(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Equal weights over the validation period."""
        return {"equal weights": float(np.log1p(result["validation"]["equal_weight"]["total_return"]))}

    def headline(self, result: Mapping[str, Any]) -> str:
        """The period's return, and its logarithm, which is the episode's."""
        return f"return {result['total_return']:+.1%}, a log return of {result['mean_return']:.4g}"

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """The table of the policy and equal weights, with its notes."""
        table = report.table(_title(result), {"policy": dict(result), "equal_weight": result["equal_weight"]})
        return [*table, *result.get("notes", []), *agent_lines(result, self.specs)]

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        """Write the equity curves, the holdings and the summary of the final evaluation, which has just run."""
        prices = self.market.prices
        start = self.periods["test"].start
        dates = prices.dates[start : start + len(self._histories["policy"]) + 1]
        plot = folder / "equity.png"
        values = folder / "equity.csv"
        text = folder / "report.txt"
        source = printable(Path(self.settings.prices).name) if self.settings.prices else "generated prices"
        report.plot_equity(plot, f"{_title(self._result)} ({source})", dates, self._histories)
        curves = {name: report.equity(history) for name, history in self._histories.items()}
        pd.DataFrame({"date": dates.astype(str), **curves}).to_csv(values, index=False)
        lines = [*self.summary(self._result), "", f"Assets: {', '.join(prices.tickers)}."]
        for name, days in self.periods.items():
            lines.append(f"{name.capitalize()}: {prices.dates[days.start + 1]} to {prices.dates[days.stop]}.")
        lines += [f"Cost: {self.settings.cost:.3%} of each trade.", *prices.notes]
        text.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return [plot, values, *report.write_holdings(folder, dates, prices.tickers, self._holdings), text]


def _describe(prices: Prices) -> str:
    count = len(prices.tickers)
    more = f" and {count - _NAMED_ASSETS:,} more" if count > _NAMED_ASSETS else ""
    assets = "1 asset" if count == 1 else f"{count:,} assets"
    return f"Read {assets}, {prices.dates[0]} to {prices.dates[-1]}: {', '.join(prices.tickers[:_NAMED_ASSETS])}{more}."


def _title(result: Mapping[str, Any]) -> str:
    return "{name} period, {start} to {end}".format(**result["period"]).capitalize()
