"""Keys of the hierarchical portfolio."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Need, Sections, key
from rlrun.config.sections.env import WORKERS_DOC, EnvConfig
from rlrun.config.sections.pettingzoo import POLICIES_DOC, check_policies


@dataclass(frozen=True)
class PortfolioEnv(EnvConfig):
    """`env=portfolio`: the market, its periods and its costs."""

    task = "rlrun.domains.portfolio.task:PortfolioTask"
    may_give = ()

    prices: str | None = key(
        None, "A price file or a folder of them; null is a generated market.", path=True, folder=True
    )
    date_order: str = key("auto", "Settles dates like 01/02/2024 in `prices`.", choices=("auto", "dmy", "mdy", "ymd"))
    decimal: str = key("auto", "Settles numbers like 1,234 in `prices`.", choices=("auto", "point", "comma"))
    num_assets: int = key(14, "Assets of the generated market.", low=1, high=10_000)
    days: int = key(10_000, "Trading days of the generated market.", low=7, high=1_000_000)
    signal: float = key(
        0.25, "The generated market's hidden drift, relative to its daily noise; 0 is none.", low=0, high=1
    )
    market_seed: int = key(0, "Draws the generated market, so that all of `seed` trade the same one.", low=0)
    cost: float = key(0.001, "The cost of a trade, as a fraction of the amount traded.", low=0, high=0.25)
    validation_start: str | None = key(None, "The validation period's first date; null is after 70% of the days.")
    test_start: str | None = key(
        None, "The test period's first date; null is after 85% of the days, or halfway from a `validation_start`."
    )
    episode_days: int = key(
        64, "Days of a training episode, a random window of the training period.", low=1, high=1_000_000
    )
    sequential: bool = key(False, "The controller acts first, so that the assets' agents see today's shares.")
    policies: Any = key("separate", POLICIES_DOC)
    vectorization: str = key(
        "sync", "`async` steps the training copies in worker processes.", choices=("sync", "async")
    )
    workers: int | None = key(None, WORKERS_DOC, low=1)
    timeout: float = key(30.0, "Seconds an async copy may take to answer before it counts as hung.", above=0)

    def check(self) -> None:
        """Refuse a malformed `policies`."""
        check_policies(self.policies)

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """The keys of generated prices have no effect on a price file, nor the reverse."""
        yield from super().unused(config)
        if self.prices is None:
            yield "env.date_order env.decimal", "without env.prices"
        else:
            yield "env.num_assets env.days env.signal env.market_seed", "with env.prices, which is the market"

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        """A generated market is held whole."""
        yield from super().memory_needs(config)
        if self.prices is None:
            sizes = f"env.num_assets={self.num_assets:,} × env.days={self.days:,}"
            yield Need(f"A market of {sizes}", self.num_assets * self.days * 64)  # prices, returns and features
