"""Telling the user of settings that the rest of the config leaves without effect."""

from collections.abc import Collection

from rlrun.config.keys import Section
from rlrun.config.schema import Config


def unused_settings(config: Config, asked: Collection[str]) -> list[str]:
    """A notice for each of the `asked` keys that a section says this run does not use."""
    sections = [value for value in vars(config).values() if isinstance(value, Section)]
    reasons = {key: why for section in sections for keys, why in section.unused(config) for key in keys.split()}
    return [
        f"{key} has no effect {why}."
        for key, why in reasons.items()
        if any(f"{name}.".startswith(f"{key}.") for name in asked)
    ]
