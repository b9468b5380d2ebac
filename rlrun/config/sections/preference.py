"""Keys of preference games and of Nash-MD."""

from dataclasses import dataclass

from rlrun.config.keys import key
from rlrun.config.sections.algo import AlgoConfig
from rlrun.config.sections.env import EnvConfig


@dataclass(frozen=True)
class PreferenceEnv(EnvConfig):
    task = "preference:PreferenceTask"

    data: str | None = key(
        None, "A JSON Lines or CSV file of comparisons; null is a generated game.", path=True
    )


@dataclass(frozen=True)
class NashAlgo(AlgoConfig):
    pass
