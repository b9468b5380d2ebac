"""Keys of a kind of env that the user writes, as a Task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Sections, key
from rlrun.config.sections.env import EnvConfig
from rlrun.errors import UsageError


@dataclass(frozen=True)
class TaskEnv(EnvConfig):
    """The keys of `env=task`."""

    task = "rlrun.training.tasks.custom:users_task"

    id: str = key("", "Your `rlrun.Task`, as `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Arguments after the config, the ranks and the function that warns.")

    def check(self) -> None:
        """It needs a class."""
        if not self.id:
            raise UsageError("env=task needs env.id, such as env.id=./file.py:Name.")

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """The keys that only rlrun's own env copies obey."""
        yield "guards.on_env_fault guards.max_env_resets", "with env=task, whose collector steps its envs itself"
