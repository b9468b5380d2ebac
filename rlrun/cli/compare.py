"""`rlrun compare`: group runs by their settings, and say which differences the data supports."""

import hashlib
import os
import shlex
import sys
from pathlib import Path

from rlrun.cli.common import Parser, print_json
from rlrun.errors import UsageError


def main(argv: list[str]) -> int:
    """Compare the runs, and write the report."""
    parser = Parser("compare", "Group runs by the settings that differ, seeds aside, and compare the groups.")
    parser.add_argument("dirs", nargs="+", type=Path, metavar="DIR", help="a run, a sweep, or a folder of them")
    parser.add_argument(
        "--metric",
        metavar="KEY",
        help="a key of metrics.jsonl (last value), a number in run.json, or area "
        "(default: the runs' eval.metric, or else eval.mean_return)",
    )
    parser.add_argument("--by", metavar="KEY", help="compare one key's values, with the other swept keys as blocks")
    parser.add_argument("--aggregate", action="store_true", help="add figures over envs, such as each method's IQM")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the report, its tables and its figures go")
    parser.add_argument("--timed-out", action="store_true", help="show timed-out runs, as groups of their own")
    parser.add_argument("--wandb", action="store_true", help="also log the tables and figures to the runs' project")
    args = parser.parse_intermixed_args(argv)

    from rlrun.analysis.aggregate import aggregate
    from rlrun.analysis.comparison import compare
    from rlrun.analysis.report import PAGE, PLOT, Report, as_json, log_to_wandb, nothing_to_compare, show, write_files
    from rlrun.tables import printable

    folders = [Path(os.path.expanduser(folder)) for folder in args.dirs]
    comparison = compare(folders, args.metric, args.timed_out, args.by)
    overall = aggregate(comparison) if args.aggregate else None
    report = Report(comparison, overall, shlex.join(["rlrun", "compare", *argv]))
    if not comparison.rankings:
        if args.json:
            print_json(as_json(report))
        raise nothing_to_compare(comparison)
    if args.aggregate and not overall:
        found = "; ".join(f"{own.env} has {len(own.groups)}" for own in comparison.rankings)
        raise UsageError(
            f"--aggregate needs an env on which all {len(comparison.methods)} methods have a result, but "
            f"{printable(found)}. Run every method on the same envs, or name fewer folders."
        )

    closing = []
    if args.out or args.wandb or not args.json:
        out = Path(os.path.expanduser(args.out)) if args.out else _default_out(folders)
        try:
            images = write_files(report, out)
        except OSError as error:
            problem = f"Cannot write to {out}: {error.strerror or error}. Choose another folder with --out."
            if args.out or args.wandb:
                raise UsageError(problem) from error
            closing.append(problem)
        else:
            closing.append(f"Plot and tables: {out / PLOT} (and .pdf, .csv, .md, .json)")
            closing.append(f"Report: {out / PAGE} (with table.tex and the figures beside it)")
            if args.wandb:
                closing.append(log_to_wandb(report, images) or "wandb is disabled, and got nothing.")
    if args.json:
        print_json(as_json(report))
    else:
        show(report)
    for line in closing:
        print(printable(line), file=sys.stderr if args.json else sys.stdout)
    return 0


def _default_out(folders: list[Path]) -> Path:
    """The same folders always get the same place, and other folders never do."""
    if len(folders) == 1:
        return folders[0] / "compare"
    names = b"\0".join(sorted({bytes(folder.resolve()) for folder in folders}))
    return Path("outputs", f"compare-{hashlib.sha256(names).hexdigest()[:8]}")
