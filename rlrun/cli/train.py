"""`rlrun [OVERRIDES]`: train one run."""

from collections.abc import Sequence

from rlrun.cli.common import SWEEP_FLAGS, print_json, stdout_to_stderr
from rlrun.cli.config_arguments import compose_arguments, config_parser
from rlrun.errors import UsageError
from rlrun.runs.run import Run


def main(argv: list[str]) -> int:
    args = config_parser("", "Train one run.").parse_intermixed_args(argv)
    composed = compose_arguments(args)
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
