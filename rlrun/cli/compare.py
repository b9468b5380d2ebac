"""`rlrun compare`: group runs by their settings, and say which differences the data supports."""

import hashlib
import os
import sys
from pathlib import Path

from rlrun.cli.common import Parser, print_json
from rlrun.errors import UsageError

MAX_REASONS = 10


def main(argv: list[str]) -> int:
    """Compare the runs, and write the plot and the tables."""
    parser = Parser("compare", "Group runs by the settings that differ, seeds aside, and compare the groups.")
    parser.add_argument("dirs", nargs="+", type=Path, metavar="DIR", help="a run, a sweep, or a folder of them")
    parser.add_argument(
        "--metric",
        metavar="KEY",
        help="a key of metrics.jsonl (last value), a number in run.json, or area "
        "(default: the runs' eval.metric, or else eval.mean_return)",
    )
    parser.add_argument("--by", metavar="KEY", help="compare one key's values, with the other swept keys as blocks")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the CSV, Markdown, JSON and PNG go")
    parser.add_argument("--timed-out", action="store_true", help="show timed-out runs, as groups of their own")
    parser.add_argument("--wandb", action="store_true", help="also log the comparison to the runs' project")
    args = parser.parse_intermixed_args(argv)

    from rlrun.analysis import report
    from rlrun.analysis.comparison import compare
    from rlrun.tables import printable

    folders = [Path(os.path.expanduser(folder)) for folder in args.dirs]
    comparison = compare(folders, args.metric, args.timed_out, args.by)
    if not comparison.rankings:
        if args.json:
            print_json(report.as_json(comparison))
        lines = [f"  {printable(str(item))}" for item in comparison.excluded]
        if len(lines) > MAX_REASONS:
            lines[MAX_REASONS:] = [f"  and {len(lines) - MAX_REASONS} more, which --json lists"]
        raise UsageError("\n".join(["There are no finished runs to compare.", *lines]))

    closing = []
    if args.out or args.wandb or not args.json:
        out = Path(os.path.expanduser(args.out)) if args.out else _default_out(folders)
        try:
            report.write_files(comparison, out)
        except OSError as error:
            problem = f"Cannot write to {out}: {error.strerror or error}. Choose another folder with --out."
            if args.out or args.wandb:
                raise UsageError(problem) from error
            closing.append(problem)
        else:
            closing.append(f"Plot and tables: {out / report.PLOT} (and .csv, .md, .json)")
            if args.wandb:
                closing.append(report.log_to_wandb(comparison, out) or "wandb is disabled, and got nothing.")
    if args.json:
        print_json(report.as_json(comparison))
    else:
        report.show(comparison)
    for line in closing:
        print(printable(line), file=sys.stderr if args.json else sys.stdout)
    return 0


def _default_out(folders: list[Path]) -> Path:
    """The same folders always get the same place, and other folders never do."""
    if len(folders) == 1:
        return folders[0] / "compare"
    names = b"\0".join(sorted({bytes(folder.resolve()) for folder in folders}))
    return Path("outputs", f"compare-{hashlib.sha256(names).hexdigest()[:8]}")
