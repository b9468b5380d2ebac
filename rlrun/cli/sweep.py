"""`python -m rlrun -m OVERRIDES`, and `rlrun resume SWEEP`."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from rlrun.cli.common import print_json, stdout_to_stderr
from rlrun.cli.config_arguments import config_parser, primary_config
from rlrun.config.pinned import PinnedFiles
from rlrun.config.resources import require_posix
from rlrun.runs.code import CodeSource
from rlrun.sweep.record import Sources, Sweep
from rlrun.sweep.resume import amend, reopen
from rlrun.sweep.resume import resume as resume_sweep
from rlrun.sweep.runner import Ending, start


def main(argv: list[str]) -> int:
    """Start a sweep, and return its exit code."""
    parser = config_parser("", "Run every combination of the listed values, or search them.")
    args = parser.parse_intermixed_args(argv)
    primary = primary_config(args)
    sources = Sources([folder.absolute() for folder in args.config_dir], primary and primary.absolute())
    with PinnedFiles().in_use() as configs:
        return conclude(lambda: start(args.overrides, sources, args.code, configs), args.json)


def resume(folder: Path, overrides: list[str], as_json: bool, code: str | None = None) -> int:
    """Continue a sweep's unfinished jobs. `code` is the value of `--code`."""
    if Sweep.load(folder).command:
        return conclude(lambda: _repeat(folder.absolute(), overrides, code), as_json)
    return conclude(lambda: resume_sweep(folder, overrides, code), as_json)


def conclude(run: Callable[[], Ending], as_json: bool) -> int:
    """Call `run`, which gives what `--json` prints and the exit code."""
    require_posix("A sweep", "start the runs one by one")
    with stdout_to_stderr(as_json):
        result, exit_code = run()
    if as_json:
        print_json(result)
    return exit_code


def _repeat(folder: Path, overrides: list[str], code: str | None) -> Ending:
    """Give a tuning's or a study's command again, with the config files that it kept."""
    from rlrun.sweep.study import run_study  # SciPy is slow to import
    from rlrun.sweep.tuning import tune

    sweep = reopen(folder)
    amend(sweep, overrides)
    source = CodeSource.of_folder(folder, code, {})
    with sweep.configs.in_use(), contextlib.chdir(sweep.working_dir):
        return tune(sweep, source, folder) if sweep.command["name"] == "tune" else run_study(sweep, source)
