"""Keys of the hierarchical portfolio."""

from dataclasses import dataclass

from rlrun.config.keys import key
from rlrun.config.sections.env import EnvConfig


@dataclass(frozen=True)
class PortfolioEnv(EnvConfig):
    task = "portfolio:PortfolioTask"

    prices: str | None = key(None, "A price file or a folder of them; null is a generated market.", path=True)
