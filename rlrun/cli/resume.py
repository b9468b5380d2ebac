"""`rlrun resume RUN_OR_SWEEP`."""

from pathlib import Path

from rlrun.cli.common import Parser, add_code_flag, stdout_to_stderr


def main(argv: list[str]) -> int:
    """Resume a run or a sweep, and return its exit code."""
    parser = Parser("resume", "Continue a run exactly where it stopped, or a sweep's unfinished jobs.")
    parser.add_argument("folder", type=Path, metavar="RUN_OR_SWEEP")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings to change, such as total_steps=N")
    add_code_flag(parser)
    args = parser.parse_intermixed_args(argv)
    if (args.folder / "sweep.json").is_file():
        from rlrun.cli import sweep

        return sweep.resume(args.folder, args.overrides, args.json, args.code)
    from rlrun.cli.train import report
    from rlrun.training.launch import resume

    with stdout_to_stderr(args.json):
        run = resume(args.folder, args.overrides, own_process=True, code=args.code)
    return report(run, args.json)
