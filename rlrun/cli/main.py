"""The entry point: choosing a command, and turning errors into exit codes."""

import errno
import importlib
import os
import signal
import sys
import textwrap
from collections.abc import Sequence

from rlrun.cli.common import SWEEP_FLAGS
from rlrun.config.groups import GROUPS, options
from rlrun.config.pinned import job_files
from rlrun.config.registry import Command, domains
from rlrun.config.secrets import find_secrets, keeping_secret
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import Fault
from rlrun.processes import limit_thread_spinning
from rlrun.runs.files import FolderLost
from rlrun.streams import survive_closed_output

COMMANDS = {
    "check": Command("rlrun.cli.check", "[OVERRIDES]", "try config, env, model and optimizer, without training"),
    "tune": Command("rlrun.cli.tune", "[OVERRIDES]", "search for better settings, and confirm them on new seeds"),
    "study": Command("rlrun.cli.study", "FILE", "tune and run methods on envs, and write one report"),
    "explain": Command("rlrun.cli.explain", "RUN", "show why a run stopped, and replay its fault"),
    "resume": Command("rlrun.cli.resume", "RUN_OR_SWEEP", "continue a run, or a sweep's unfinished jobs"),
    "eval": Command("rlrun.cli.eval", "RUN", "evaluate a trained policy, or film it"),
    "ls": Command("rlrun.cli.ls", "[DIR...] [KEY=VALUE...]", "list runs, with their progress and what differs"),
    "compare": Command("rlrun.cli.compare", "DIR...", "compare runs, with honest intervals"),
    "export": Command("rlrun.cli.export", "RUN --out FILE.onnx", "write the policy as ONNX"),
    "trust": Command("rlrun.cli.trust", "RUN...", "allow someone else's runs to run the code that they name"),
    **{name: command for domain in domains() for name, command in domain.commands.items()},
}
SHOW_FLAGS = ("--cfg", "-c", "--info", "-i", "--package", "-p", "--resolve")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run() -> None:
    """The console script."""
    survive_closed_output()
    sys.exit(main(sys.argv[1:]))


def main(argv: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    with keeping_secret(find_secrets({}, {}, argv)):
        return _exit_code(argv)


def _exit_code(argv: Sequence[str]) -> int:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    limit_thread_spinning()
    try:
        with job_files():
            return _dispatch(list(argv))
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except Fault as fault:
        print(fault, file=sys.stderr)
        return 3
    except FolderLost as error:
        print(f"Stopped: {error}", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        print(
            f"Error: cannot write {error.filename or 'to the disk'}: {error.strerror}. Checkpoints saved so far "
            "are whole; free some space, then continue with `rlrun resume`.",
            file=sys.stderr,
        )
        return 1


def _dispatch(argv: list[str]) -> int:
    first = argv[0] if argv else ""
    if first in COMMANDS:
        return _call(COMMANDS[first].module, argv[1:])
    if first == "train":
        argv = argv[1:]
    elif first.isalpha() and first != "help":
        raise UsageError(
            f"There is no command {first}.{did_you_mean(first, COMMANDS)} Overrides look like key=value; see --help."
        )
    if first == "help" or {"-h", "--help"} & set(argv):
        print(_help())
        return 0
    from rlrun.cli.config_arguments import asks_for_sweep  # Hydra is slow to import, and --help needs none

    arguments = [argument for argument in argv if argument not in SWEEP_FLAGS]
    if any(argument.partition("=")[0] in SHOW_FLAGS for argument in argv):
        return _call("rlrun.cli.show_config", arguments)
    return _call("rlrun.cli.sweep" if arguments != argv or asks_for_sweep(argv) else "rlrun.cli.train", arguments)


def _call(module: str, argv: list[str]) -> int:
    code: int = importlib.import_module(module).main(argv)
    return code


def _help() -> str:
    usages = {
        "[OVERRIDES]": "train one run; by default PPO on CartPole-v1",
        "-m [OVERRIDES]": "sweep, as in -m seed=0,1,2",
    }
    usages |= {f"{name} {command.arguments}": command.summary for name, command in COMMANDS.items()}
    groups = [
        textwrap.fill(", ".join(options(group)), 100, initial_indent=f"  {group:<11}", subsequent_indent=" " * 13)
        for group in GROUPS
    ]
    return "\n".join(
        [
            "rlrun: reinforcement-learning experiments from one config.\n\nCommands (each has --help):",
            *(f"  rlrun {usage:<28}{text}" for usage, text in usages.items()),
            "\nConfig groups, chosen as in algo=a2c:",
            *filter(None, groups),
            "\nAny key can be set, as in optim.lr=1e-3 or env.id=./file.py:Name.",
            "  --cfg job          print the config with every key, and stop; --package KEY prints a part",
            "  --info             print which files the config comes from, and stop",
            "  --config-dir DIR   also look for configs in DIR",
            "  --config FILE      take settings from FILE: your own YAML, or a run's config.yaml",
            "  --code run         with a run's config.yaml, use the code that the run kept",
            "  --json             print the run's record as JSON, and nothing else",
        ]
    )
