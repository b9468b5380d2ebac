"""What all commands share: argument parsing and JSON output."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from rlrun.errors import UsageError
from rlrun.runs.files import strict_json

SWEEP_FLAGS = ("-m", "--multirun")


class Parser(argparse.ArgumentParser):
    """A command's parser, with `--json`, whose errors are UsageErrors."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=f"rlrun {command}".strip(), description=description, allow_abbrev=False)
        self.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    def error(self, message: str) -> NoReturn:
        """Raise a UsageError, where argparse would exit."""
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def add_checkpoint_flag(parser: Parser) -> None:
    """`--checkpoint`, for the commands that load weights."""
    parser.add_argument("--checkpoint", default="last", help="last (the default), best, step_N or a .ckpt file")


def add_code_flag(parser: Parser) -> None:
    """`--code`, for the commands that use a stored run's code."""
    text = "your files as they are now (the default), or the copy that the run kept"
    parser.add_argument("--code", choices=("current", "run"), help=text)


def positive_int(text: str) -> int:
    """An argument type for counts."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def print_json(result: Mapping[str, Any]) -> None:
    """Print the one object that `--json` promises."""
    print(strict_json(result))


@contextlib.contextmanager
def stdout_to_stderr(active: bool = True) -> Iterator[None]:
    """Keep standard output for the JSON object, even from envs that print in C."""
    if not active:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
