"""`rlrun eval RUN`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlrun.cli.common import Parser, add_checkpoint_flag, add_code_flag, positive_int, print_json, stdout_to_stderr
from rlrun.config.job_settings import job_settings
from rlrun.config.sections.problem import DECODE_MODES
from rlrun.config.trees import flatten
from rlrun.errors import UsageError
from rlrun.runs.chosen import choose

CHANGEABLE = (
    "env.",
    "eval.",
    "guards.",
    "seed=",
    "model.id=",
    "model.kwargs",
    "algo.id=",
    "trainer.accelerator=",
    "model.revision=",
    "model.batch_size=",
)


def main(argv: list[str]) -> int:
    """Evaluate a checkpoint and print the result."""
    parser = Parser("eval", "Evaluate a trained policy on episodes that training never saw.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("overrides", nargs="*", metavar="env.KEY=V", help="env.*, eval.*, seed or trainer.accelerator")
    parser.add_argument("--episodes", type=positive_int, metavar="N", help="for routing, the first N test instances")
    add_checkpoint_flag(parser)
    add_code_flag(parser)
    parser.add_argument("--decode", choices=DECODE_MODES, help="how a routing run builds solutions")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also film one episode, as .gif or .mp4")
    args = parser.parse_intermixed_args(argv)
    for line in args.overrides:
        if not line.lstrip("+").startswith(CHANGEABLE):
            raise UsageError(
                f"eval cannot apply {line}. "
                "It takes env.KEY=V, eval.KEY=V, seed=N, model.id=PLACE and trainer.accelerator=KIND."
            )
    _, file = choose(args.run, args.checkpoint)  # a wrong path need not wait for torch
    with stdout_to_stderr(args.json):
        from rlrun.inference.evaluate import evaluate
        from rlrun.training.saved import SavedRun

        saved = SavedRun(args.run, args.checkpoint, args.overrides, needs=("env", "eval", "model"), code=args.code)
        _refuse_shadowed(args.overrides, saved.config.eval.env)
        with job_settings(saved.config.trainer), saved.code.in_use():
            result, lines = evaluate(saved, args.episodes, args.decode, args.video)
    steps = saved.checkpoint["steps"]
    if args.json:
        print_json(result | {"checkpoint": file.stem if file else "last", "steps": steps})
    else:
        print(f"{file.name if file else 'last.ckpt'}, from step {steps:,}:", *lines, sep="\n")
        if args.video:
            print(f"Wrote {args.video}")
    return 0


def _refuse_shadowed(overrides: list[str], own: Mapping[str, Any]) -> None:
    """A run's eval.env goes over its env, and would undo such a change unnoticed."""
    for line in overrides:
        given = line.lstrip("+").partition("=")[0]
        if any(f"env.{key}.".startswith(f"{given}.") for key, value in flatten(own).items() if value not in (None, {})):
            raise UsageError(f"This run's evaluation env has its own {given}. Write eval.{line.lstrip('+')} instead.")
