"""`python -m rlrun -m OVERRIDES`, and `rlrun resume SWEEP`."""

from collections.abc import Callable
from pathlib import Path

from rlrun.cli.common import print_json, stdout_to_stderr
from rlrun.cli.config_arguments import config_parser, primary_config
from rlrun.config.resources import require_posix
from rlrun.sweep import report, runner
from rlrun.sweep.record import Sources
from rlrun.sweep.resume import resume as resume_sweep


def main(argv: list[str]) -> int:
    """Start a sweep, and return its exit code."""
    parser = config_parser("", "Run every combination of the listed values, or search them.")
    args = parser.parse_intermixed_args(argv)
    primary = primary_config(args)
    sources = Sources([folder.absolute() for folder in args.config_dir], primary and primary.absolute())
    return _conclude(lambda: runner.start(args.overrides, sources, args.code), args.json)


def resume(folder: Path, overrides: list[str], as_json: bool, code: str | None = None) -> int:
    """Continue a sweep's unfinished jobs. `code` is the value of `--code`."""
    return _conclude(lambda: resume_sweep(folder, overrides, code), as_json)


def _conclude(run: Callable[[], runner.Result], as_json: bool) -> int:
    require_posix("A sweep", "start the runs one by one")
    with stdout_to_stderr(as_json):
        result = run()
    if as_json:
        print_json(report.as_json(result.sweep, result.best))
    return result.exit_code
