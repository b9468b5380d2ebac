"""The arguments that say what config to compose, which train, check and sweep share."""

import argparse
import ast
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlrun.cli.common import Parser, add_code_flag
from rlrun.config.compose import Composed, finish
from rlrun.config.draft import Drafter
from rlrun.config.groups import SUFFIXES
from rlrun.config.hydra_keys import SWEEP_ONLY
from rlrun.config.overrides import key_of, literal, parse_override
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource
from rlrun.runs.migrations import migrate_config_file


class ConfigParser(Parser):
    """Also takes `--algo.gamma=0.9`, as a wandb sweep agent writes an override."""

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse flags and overrides in any order."""
        arguments = [self._as_override(argument) for argument in args]
        parsed = super().parse_intermixed_args(arguments, namespace)
        if parsed.config and (parsed.config_path or parsed.config_name):
            self.error("--config names the whole file, so leave out --config-path and --config-name")
        if parsed.config_path and parsed.config_path.is_dir():
            parsed.config_dir = [*parsed.config_dir, parsed.config_path]  # its groups lie beside the file
        # Before anything reads the file, which may be the config.yaml of a stranger's run.
        parsed.code = CodeSource.of_config_file(primary_config(parsed), parsed.code)
        return parsed

    def _as_override(self, argument: str) -> str:
        match = re.fullmatch(r"--(\w[\w./]*)=(.*)", argument, re.DOTALL)
        if not match or f"--{match[1]}" in self._option_string_actions:
            return argument
        key, text = match.groups()
        if text == "None" or text.startswith(("[", "{")):
            with contextlib.suppress(ValueError, SyntaxError):  # the agent prints values as Python does
                text = literal(ast.literal_eval(text))
        return f"{key}={text}"


def config_parser(command: str, description: str) -> Parser:
    """A parser of overrides and of the flags that say where configs lie. Use `parse_intermixed_args`."""
    parser = ConfigParser(command, description)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config-dir", "-cd", type=Path, action="append", default=[], help="a folder of more configs")
    parser.add_argument("--config", type=Path, help="a YAML file of settings, or a run's config.yaml")
    parser.add_argument("--config-path", "-cp", type=Path, help="Hydra's spelling of --config: its folder")
    parser.add_argument("--config-name", "-cn", help="Hydra's spelling of --config: its name")
    add_code_flag(parser)
    return parser


def primary_config(args: argparse.Namespace) -> Path | None:
    """The file that --config names, or --config-path and --config-name."""
    if args.config or not (args.config_path or args.config_name):
        return args.config
    name = args.config_name or "config"
    names = [name] if name.endswith(SUFFIXES) else [name + suffix for suffix in SUFFIXES]
    folders = [args.config_path] if args.config_path else [*args.config_dir, Path()]
    files = [folder / name for folder in folders for name in names]
    return next((file for file in files if file.is_file()), files[0])


def drafter_for(args: argparse.Namespace, settings: dict[str, Any] | None = None) -> Drafter:
    """The drafter of the config folders and the file that the flags name. `settings` stand in for such a file."""
    return Drafter(args.config_dir, primary_config(args), settings, migrate_config_file)


def compose_arguments(args: argparse.Namespace, settings: dict[str, Any] | None = None) -> Composed:
    """The config of one run."""
    drafter = drafter_for(args, settings)
    for key in map(key_of, args.overrides):
        if key.startswith(SWEEP_ONLY):
            raise UsageError(f"{key} applies to a sweep. Add -m, or leave it out; one run's folder is hydra.run.dir.")
    draft = drafter.draft(args.overrides)
    composed = finish(drafter, draft)
    if draft.hydra["mode"] == "MULTIRUN":
        raise UsageError("hydra.mode=MULTIRUN asks for a sweep, and this takes one run. Add hydra.mode=RUN.")
    choices = draft.hydra["runtime"]["choices"]
    prepared = choices.get("hydra/launcher") != "basic" or draft.hydra["sweeper"].get("params")
    if prepared and draft.hydra["mode"] != "RUN":
        composed.notices.append("The config's hydra.sweeper and hydra.launcher have no effect on one run. Add -m.")
    return composed


def asks_for_sweep(argv: Sequence[str]) -> bool:
    """Whether the command line or one of the user's files says hydra.mode=MULTIRUN."""
    modes = [line.partition("=")[2] for line in argv if line.lstrip("+-").startswith("hydra.mode=")]
    if modes or not any(argument.startswith(("--config", "-c")) or "hydra.searchpath" in argument for argument in argv):
        return modes[-1:] == ["MULTIRUN"]
    try:
        args = config_parser("", "").parse_intermixed_args(argv)
        fixed = [line for line in args.overrides if not parse_override(line).is_sweep_override()]
        fixed = [line for line in fixed if not key_of(line).startswith(SWEEP_ONLY)]
        return bool(drafter_for(args).draft(fixed).hydra["mode"] == "MULTIRUN")
    except UsageError:
        return False  # the command itself reports it
