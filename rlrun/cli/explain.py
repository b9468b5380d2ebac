"""`rlrun explain RUN`."""

import dataclasses
import shlex
from pathlib import Path
from typing import Any

from rlrun.cli.common import Parser, add_code_flag, print_json, stdout_to_stderr
from rlrun.diagnosis import report
from rlrun.diagnosis.case import Case, Evidence
from rlrun.diagnosis.evidence import ranked
from rlrun.errors import to_stderr
from rlrun.guards.diagnostics import Diagnostic
from rlrun.runs.files import short_path
from rlrun.runs.folder import RunFolder
from rlrun.tables import printable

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
    """Print what became of a run and why, and replay its fault if it has one."""
    parser = Parser("explain", "Show why a run stopped and replay its fault, or rank why it may not have learnt.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as env.id=PLACE for a file that moved")
    add_code_flag(parser)
    args = parser.parse_intermixed_args(argv)
    folder = RunFolder.open(args.run)
    result = {key: folder.record.get(key) for key in ("status", "steps", "fault", "warnings", "error")}
    case = Case.of(folder)
    found = ranked(case)
    result |= {"metrics": case.rows[-SHOWN_ROWS:], "reproduced": None, "diagnosis": case.diagnosis}
    result |= {"evidence": [dataclasses.asdict(item) for item in found], "picture": _draw(folder, case, found)}
    if not args.json:
        text = "\n\n".join([*_story(folder, result), *_findings(case, found, result)])
        print("\n".join(map(printable, text.split("\n"))), flush=True)
    if result["fault"]:
        with stdout_to_stderr(args.json):
            from rlrun.inference.replay import replay_fault

            result |= replay_fault(folder, args.overrides, args.code)
    if args.json:
        print_json(result)
    elif result["fault"]:
        if result["recent_values"]:
            values = ", ".join(f"{value:.3g}" for value in result["recent_values"])
            print(f"\nThe last values of {result['fault']['field']}: {values}")
        print(f"\n{'Reproduced' if result['reproduced'] else 'The fault did not reproduce'}. {result['finding']}")
    return 0


def _draw(folder: RunFolder, case: Case, found: list[Evidence]) -> str | None:
    if not case.rows:
        return None
    path = folder.path / "explain.png"
    heading = [report.title(case), *report.result_lines(case), *([] if found else [report.nothing_found(case)])]
    try:
        report.draw_page(case, found, heading, path)
    except OSError as error:  # such as a colleague's folder
        to_stderr(f"Cannot write {path}: {error.strerror or error}.")
        return None
    return short_path(path)


def _findings(case: Case, found: list[Evidence], result: dict[str, Any]) -> list[str]:
    """A fault is its own explanation, so beside one only real findings are told."""
    nothing = [] if result["fault"] or result["error"] else [report.nothing_found(case)]
    picture = [f"The picture: {result['picture']}"] if result["picture"] else []
    parts = [report.result_lines(case), report.evidence_lines(found) if found else nothing, picture]
    return ["\n".join(lines) for lines in parts if lines]


def _story(folder: RunFolder, result: dict[str, Any]) -> list[str]:
    if result["fault"]:
        parts = [Diagnostic.from_dict(result["fault"]).as_stop()]
    elif result["error"]:
        parts = [f"The run ended in an unexpected error: {result['error']}. The traceback is in {folder.log_file}."]
    elif result["status"] == "running" and not folder.is_busy():
        resume = f"rlrun resume {shlex.quote(str(folder))}"
        parts = [f"No fault: the run was killed. `{resume}` continues from step {result['steps']:,}."]
    else:
        parts = [f"No fault: the run is {result['status'].replace('_', ' ')}, at step {result['steps']:,}."]
    told = {(item["code"], item["message"]) for item in result["evidence"]}
    others = [warning for warning in result["warnings"] if (warning["code"], warning["message"]) not in told]
    parts += [Diagnostic.from_dict(warning).as_warning() for warning in others]
    rows = result["metrics"]
    agent = (result["fault"] or {}).get("agent")
    keys = [next((k for k in (f"{key}/{agent}", key) if any(k in row for row in rows)), None) for key in SHOWN_KEYS]
    columns = [[key, *(_cell(row.get(key)) for row in rows)] for key in keys if key]
    if columns:
        lines = zip(*([cell.rjust(max(map(len, column))) for cell in column] for column in columns), strict=True)
        parts.append("\n".join(["The last metrics:", *("  " + "  ".join(line) for line in lines)]))
    return parts


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
