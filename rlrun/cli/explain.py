"""`rlrun explain RUN`."""

from pathlib import Path
from typing import Any

from rlrun.cli.common import Parser, print_json, stdout_to_stderr
from rlrun.config.job_settings import job_settings
from rlrun.errors import UsageError
from rlrun.guards.records import Record
from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import read_metrics

SHOWN_ROWS = 5
SHOWN_KEYS = (
    "step",
    "train/return",
    "loss/policy",
    "loss/value",
    "loss/entropy",
    "loss/kl",
    "guards/gradient_norm",
)


def main(argv: list[str]) -> int:
    parser = Parser("explain", "Show why a run stopped and what led up to it, and replay its fault.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as env.id=PLACE for a file that moved")
    args = parser.parse_intermixed_args(argv)
    folder = RunFolder.open(args.run)
    result = {key: folder.record.get(key) for key in ("status", "steps", "fault", "warnings", "error")}
    result |= {"metrics": read_metrics(folder.metrics_file)[-SHOWN_ROWS:], "reproduced": None}
    if not args.json:
        print("\n\n".join(_story(folder, result)), flush=True)
    if result["fault"]:
        with stdout_to_stderr(args.json):
            result |= _replayed(folder, args.overrides)
    if args.json:
        print_json(result)
    elif result["fault"]:
        if result["recent_values"]:
            values = ", ".join(f"{value:.3g}" for value in result["recent_values"])
            print(f"\nThe last values of {result['fault']['field']}: {values}")
        print(f"\n{'Reproduced' if result['reproduced'] else 'The fault did not reproduce'}. {result['finding']}")
    return 0


def _replayed(folder: RunFolder, overrides: list[str]) -> dict[str, Any]:
    from rlrun.inference.replay import replay
    from rlrun.inference.saved import SavedRun
    from rlrun.runs import checkpoints

    if not folder.bundle_file.exists():
        raise UsageError(f"{folder.bundle_file} is missing, so the fault cannot be replayed.")
    record, bundle = Record.from_dict(folder.record["fault"]), checkpoints.load(folder.bundle_file)
    needs = ("env",) if "episode" in bundle else ("model", "algo", "optim")
    saved = SavedRun(folder.path, overrides=overrides, needs=needs)
    with saved.same_threads(), job_settings(saved.config.trainer):
        found = replay(saved, record, bundle)
    finding = saved.folder.secrets.scrub(found.finding)
    return {
        "reproduced": found.reproduced,
        "finding": finding,
        "recent_values": bundle.get("recent", []),
        **found.location,
    }


def _story(folder: RunFolder, result: dict[str, Any]) -> list[str]:
    if result["fault"]:
        parts = [Record.from_dict(result["fault"]).as_stop()]
    elif result["error"]:
        parts = [f"The run ended in an unexpected error: {result['error']}. The traceback is in {folder.log_file}."]
    elif result["status"] == "running" and not folder.is_busy():
        parts = [f"No fault: the run was killed. `rlrun resume {folder}` continues from step {result['steps']:,}."]
    else:
        parts = [f"No fault: the run is {result['status'].replace('_', ' ')}, at step {result['steps']:,}."]
    parts += [Record.from_dict(warning).as_warning() for warning in result["warnings"]]
    rows, agent = result["metrics"], (result["fault"] or {}).get("agent")
    keys = [next((k for k in (f"{key}/{agent}", key) if any(k in row for row in rows)), None) for key in SHOWN_KEYS]
    columns = [[key, *(_cell(row.get(key)) for row in rows)] for key in keys if key]
    if columns:
        lines = zip(*([cell.rjust(max(map(len, column))) for cell in column] for column in columns), strict=True)
        parts.append("\n".join(["The last metrics:", *("  " + "  ".join(line) for line in lines)]))
    return parts


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
