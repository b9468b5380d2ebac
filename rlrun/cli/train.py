"""`rlrun [OVERRIDES]`: train one run."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.cli.common import SWEEP_FLAGS, print_json, stdout_to_stderr
from rlrun.cli.config_arguments import compose_arguments, config_parser
from rlrun.config.groups import GROUPS
from rlrun.config.overrides import literal
from rlrun.config.python_settings import plain_settings
from rlrun.errors import UsageError
from rlrun.runs.folder import Run


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    args = config_parser("", "Train one run.").parse_intermixed_args(argv)
    composed = compose_arguments(args)
    from rlrun.training.launch import start

    with stdout_to_stderr(args.json):
        run = start(composed, argv, own_process=True, code=args.code)
    return report(run, args.json)


def report(run: Run, as_json: bool) -> int:
    """Print the run's record if `as_json`, and return its exit code."""
    if as_json:
        print_json({"dir": str(run.dir), **run.record})
    return run.exit_code


def train_in_process(given: Sequence[str] | Mapping[str, Any], objects: Mapping[str, Any]) -> Run:
    """`objects` are further settings, by key."""
    from rlrun.training.launch import start

    settings = plain_settings(given) if isinstance(given, Mapping) else {}
    argv = [] if isinstance(given, Mapping) else list(given)
    if any(flag in argv for flag in SWEEP_FLAGS):
        raise UsageError("rlrun.train trains one run. Call it in a loop, or sweep with `python -m rlrun -m`.")
    further = plain_settings(objects)
    for key in sorted(further.keys() & {*settings, *(line.partition("=")[0] for line in argv)}):
        if key not in GROUPS:
            raise UsageError(f"{key} is given twice: among the settings, and as an argument of rlrun.train.")
    argv += _as_overrides(further)
    args = config_parser("", "Train one run.").parse_intermixed_args(argv)
    composed = compose_arguments(args, settings)
    return start(composed, [*_as_overrides(settings), *argv], own_process=False, code=args.code)


def _as_overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={literal(value)}" for key, value in settings.items()]
