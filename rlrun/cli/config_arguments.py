"""The arguments that say what config to compose, which train, check and sweep share."""

import argparse
from pathlib import Path

from rlrun.cli.common import Parser
from rlrun.config.compose import Composed, compose


def config_parser(command: str, description: str) -> Parser:
    """A parser of overrides and of the flags that say where configs lie. Use `parse_intermixed_args`."""
    parser = Parser(command, description)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config-dir", "-cd", type=Path, action="append", default=[], help="a folder of more configs")
    parser.add_argument("--config", type=Path, help="a YAML file of settings, or a run's config.yaml")
    parser.add_argument("--config-path", "-cp", type=Path, help="Hydra's spelling of --config: its folder")
    parser.add_argument("--config-name", "-cn", help="Hydra's spelling of --config: its name")
    return parser


def primary_config(args: argparse.Namespace) -> Path | None:
    if args.config or not (args.config_path or args.config_name):
        return args.config
    name = f"{(args.config_name or 'config').removesuffix('.yaml')}.yaml"
    folders = [args.config_path] if args.config_path else [*args.config_dir, Path()]
    return next((folder / name for folder in folders if (folder / name).is_file()), folders[0] / name)


def compose_arguments(args: argparse.Namespace) -> Composed:
    return compose(args.overrides, args.config_dir, primary_config(args))
