"""`rlrun tune`: search for better settings, and confirm them on new seeds."""

from pathlib import Path

from rlrun.cli.common import positive_int
from rlrun.cli.config_arguments import config_parser, primary_config
from rlrun.cli.sweep import conclude
from rlrun.config.pinned import PinnedFiles
from rlrun.sweep.record import Sources, Sweep
from rlrun.sweep.tuner import DEFAULT_RUNS, MAX_RUNS
from rlrun.sweep.tuning import MIN_SEEDS, tune


def main(argv: list[str]) -> int:
    """Tune, and return the exit code."""
    parser = config_parser("tune", "Search the algorithm's space or the ranges given, then confirm on new seeds.")
    parser.add_argument("--runs", type=positive_int, metavar="N", help=f"runs of the search ({DEFAULT_RUNS})")
    text = f"seeds that confirm the winner (a quarter of --runs, from {MIN_SEEDS} to 16)"
    parser.add_argument("--seeds", type=positive_int, metavar="N", help=text)
    parser.add_argument("--out", type=Path, metavar="DIR", help="its folder; a tuning that is there goes on")
    args = parser.parse_intermixed_args(argv)
    if args.seeds and not 3 <= args.seeds <= MAX_RUNS:
        parser.error(f"--seeds must be between 3 and {MAX_RUNS:,}, not {args.seeds:,}")
    primary = primary_config(args)
    sources = Sources([folder.absolute() for folder in args.config_dir], primary and primary.absolute())
    overrides = [*args.overrides, *([f"hydra.sweeper.n_trials={args.runs}"] if args.runs else [])]
    with PinnedFiles().in_use() as configs:
        command = {"name": "tune", "seeds": args.seeds}
        sweep = Sweep(Path(), Path.cwd(), sources, overrides, "", configs=configs, command=command)
        return conclude(lambda: tune(sweep, args.code, args.out), args.json)
