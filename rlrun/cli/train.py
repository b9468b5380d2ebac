"""`rlrun [OVERRIDES]`: train one run, or hand a sweep on."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf

from rlrun.cli.common import Parser, print_json, stdout_to_stderr
from rlrun.config.compose import Composed, compose
from rlrun.errors import UsageError
from rlrun.runs.run import Run

SWEEP_FLAGS = ("-m", "--multirun")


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


def main(argv: list[str]) -> int:
    if any(flag in argv for flag in SWEEP_FLAGS):
        from rlrun.cli import sweep

        return sweep.main([argument for argument in argv if argument not in SWEEP_FLAGS])
    parser = config_parser("", "Train one run.")
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # Hydra's flag; what is printed is always resolved
    args = parser.parse_intermixed_args(argv)
    composed = compose_arguments(args)
    if args.cfg:
        print(OmegaConf.to_yaml(composed.secrets.hide(dataclasses.asdict(composed.config))), end="")
        return 0
    from rlrun.training.launch import start

    with stdout_to_stderr(args.json):
        run = start(composed, argv, own_process=True)
    return report(run, args.json)


def report(run: Run, as_json: bool) -> int:
    if as_json:
        print_json({"dir": str(run.dir), **run.record})
    return run.exit_code


def train_in_process(argv: Sequence[str]) -> Run:
    from rlrun.training.launch import start

    if any(flag in argv for flag in SWEEP_FLAGS):
        raise UsageError("rlrun.train trains one run. Call it in a loop, or sweep with `python -m rlrun -m`.")
    args = config_parser("", "Train one run.").parse_intermixed_args(argv)
    return start(compose_arguments(args), argv, own_process=False)
