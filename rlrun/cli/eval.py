"""`rlrun eval RUN`."""

from pathlib import Path

from rlrun.cli.common import Parser, add_checkpoint_flag, positive_int, print_json, stdout_to_stderr
from rlrun.config.job_settings import job_settings
from rlrun.config.sections.problem import DECODE_MODES
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder

CHANGEABLE = ("env.", "eval.", "guards.", "seed=", "model.id=", "model.kwargs", "algo.id=", "trainer.accelerator=")


def main(argv: list[str]) -> int:
    parser = Parser("eval", "Evaluate a trained policy on episodes that training never saw.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("overrides", nargs="*", metavar="env.KEY=V", help="env.*, eval.*, seed or trainer.accelerator")
    parser.add_argument("--episodes", type=positive_int, metavar="N", help="for routing, the first N test instances")
    add_checkpoint_flag(parser)
    parser.add_argument("--decode", choices=DECODE_MODES, help="how a routing run builds solutions")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also film one episode, as .gif or .mp4")
    args = parser.parse_intermixed_args(argv)
    for line in args.overrides:
        if not line.lstrip("+").startswith(CHANGEABLE):
            raise UsageError(
                f"eval cannot apply {line}. "
                "It takes env.KEY=V, eval.KEY=V, seed=N, model.id=PLACE and trainer.accelerator=KIND."
            )
    RunFolder.open(args.run)  # a wrong path need not wait for torch
    with stdout_to_stderr(args.json):
        from rlrun.inference.evaluate import evaluate
        from rlrun.inference.saved import SavedRun

        saved = SavedRun(args.run, args.checkpoint, args.overrides, needs=("env", "eval", "model"))
        with job_settings(saved.config.trainer):
            result, lines = evaluate(saved, args.episodes, args.decode, args.video)
    steps = saved.checkpoint["steps"]
    if args.json:
        print_json(result | {"checkpoint": args.checkpoint, "steps": steps})
    else:
        print(
            "\n".join(
                [
                    f"{args.checkpoint}.ckpt, from step {steps:,}:",
                    *lines,
                    *([f"Wrote {args.video}"] if args.video else []),
                ]
            )
        )
    return 0
