"""Asking each section whether it works with the others."""

from rlrun.config.keys import Section
from rlrun.config.schema import Config


def check_pairings(config: Config) -> None:
    for section in _sections(config):
        section.check_pairing(config)


def pairing_hints(config: Config) -> list[str]:
    return [hint for section in _sections(config) for hint in section.hints(config)]


def _sections(config: Config) -> list[Section]:
    return [value for value in vars(config).values() if isinstance(value, Section)]
