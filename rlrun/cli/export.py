"""`rlrun export RUN --out FILE.onnx`."""

import pkgutil
from pathlib import Path

from rlrun.cli.common import Parser, add_checkpoint_flag, add_code_flag, print_json, stdout_to_stderr
from rlrun.runs.folder import RunFolder


def main(argv: list[str]) -> int:
    """Export a checkpoint and list the files written."""
    parser = Parser(
        "export",
        "Write a run's policy as ONNX, with normalisation, masks and action scaling inside. "
        "A model with a format of its own, such as a language model's adapter, is written to a folder.",
    )
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("overrides", nargs="*", metavar="model.id=PLACE", help="where your model's file is now")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="or that folder")
    add_checkpoint_flag(parser)
    add_code_flag(parser)
    parser.add_argument("--agent", help="with several agents, export only this one's policy")
    parser.add_argument("--probabilities", action="store_true", help="add the action distribution as a second output")
    parser.add_argument("--merge", action="store_true", help="write a whole language model, which needs no peft")
    args = parser.parse_intermixed_args(argv)
    RunFolder.open(args.run)  # a wrong path need not wait for torch
    with stdout_to_stderr(args.json):
        from rlrun.inference.on_cpu import OnCpu
        from rlrun.training.saved import SavedRun

        saved = SavedRun(args.run, args.checkpoint, args.overrides, code=args.code)
        with OnCpu(), saved.code.in_use():
            export = pkgutil.resolve_name(saved.config.model.exporter)
            files = export(saved, args.out, args.agent, args.probabilities, args.merge)
    if args.json:
        print_json({"files": files})
        return 0
    for file in files:
        print(f"Wrote {file['file']}" + (f", for {', '.join(file['agents'])}" if file["agents"] else ""))
        for side in ("input", "output"):
            for port in file[f"{side}s"]:
                print(f"  {side:<7}{port['name']}: {port['type']} [{', '.join(map(str, port['shape']))}]")
    return 0
