"""A controller and one trading agent per asset, on generated or real prices."""

from rlrun.config.registry import Domain
from rlrun.domains.portfolio.keys import PortfolioEnv

DOMAIN = Domain(kinds={"env": {"portfolio": PortfolioEnv}})
