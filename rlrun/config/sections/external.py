"""Keys of an env that is another program."""

import os
import shlex
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import key
from rlrun.config.sections.env import EnvConfig
from rlrun.errors import UsageError


@dataclass(frozen=True)
class ProgramEnv(EnvConfig):
    """An env that is another program, spoken to through pipes."""

    task = "rlrun.training.tasks.external:ExternalTask"

    command: Any = key("", "The program and its arguments, as a string or a list. No shell reads it.", path=True)
    timeout: float = key(
        30.0, "Seconds the program may take to answer before it counts as hung; at least 10 to start.", above=0
    )
    show_output: bool = key(False, "Pass what the program prints on to the terminal.")

    def __post_init__(self) -> None:
        # One spelling, with absolute paths, so that eval and resume find the same files from any folder.
        words = [_anchored(word) for word in self.words()]
        alone = len(words) == 1 and os.path.isfile(words[0])
        object.__setattr__(self, "command", words[0] if alone else shlex.join(words))

    def check(self) -> None:
        if not self.command:
            raise UsageError("env=external needs a program to run, such as env.command=./my_program.")

    def words(self) -> list[str]:
        """The command as a list of arguments."""
        command = "" if self.command is None else self.command
        if isinstance(command, list) and all(isinstance(word, str | int | float) for word in command):
            return [str(word).lower() if isinstance(word, bool) else str(word) for word in command]
        if not isinstance(command, str):
            raise UsageError(f"env.command must be a string or a list of words, not {command!r}.")
        if os.sep in command and os.path.isfile(command):  # its name may hold spaces or quotes
            return [command]
        try:
            return shlex.split(command)
        except ValueError as error:
            raise UsageError(f"env.command={command!r} cannot be split into words: {error}.") from None


def _anchored(word: str) -> str:
    path = os.path.expanduser(word)
    names_a_file = os.path.exists(path) if os.sep in path else "." in path and os.path.isfile(path)
    # Not abspath, which would take the last slash off a folder.
    return os.path.join(os.getcwd(), path.removeprefix("./")) if names_a_file else word
