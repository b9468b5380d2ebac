"""Keys of an env that is another program."""

from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import key
from rlrun.config.sections.env import EnvConfig


@dataclass(frozen=True)
class ExternalEnv(EnvConfig):
    task = "external:ExternalTask"

    command: Any = key("", "The program and its arguments, as a string or a list.", path=True)
