"""`rlrun ls`: find runs, and see how far they are."""

import os
from collections.abc import Mapping
from typing import Any

from rlrun.cli.common import Parser, print_json

HEADINGS = ("run", "status", "progress", "score", "age", "differs in")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def main(argv: list[str]) -> int:
    """List the runs that pass the filters, oldest first."""
    parser = Parser("ls", "List runs with their status, progress, score, age, and the keys in which they differ.")
    parser.add_argument(
        "words",
        nargs="*",
        metavar="DIR or KEY=VALUE",
        help="where to look (default: outputs), and filters such as algo=ppo,a2c optim.lr=1e-3 status=running",
    )
    args = parser.parse_intermixed_args(argv)

    from rlrun.analysis import listing
    from rlrun.tables import printable

    filters = [word for word in args.words if "=" in word and not os.path.isdir(word)]
    found = listing.list_runs([word for word in args.words if word not in filters])
    runs = listing.matching(found, filters)
    if args.json:
        keys = listing.differing_keys(runs)
        rows = [run.summary | {"settings": {key: run.config[key] for key in keys if key in run.config}} for run in runs]
        print_json({"runs": rows})
        return 0
    if not runs:
        print(f"None of the {len(found):,} runs matches." if found else "There are no runs.")
        return 0
    # Rich would take seconds to lay out thousands of rows.
    table: list[tuple[str, ...]] = [HEADINGS]
    for run, label in zip(runs, listing.differences(runs), strict=True):
        table.append(tuple(map(printable, (*_cells(run.summary), label))))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>><", widths, strict=True))
    print("\n".join(line.format(*row).rstrip() for row in table))
    return 0


def _cells(run: Mapping[str, Any]) -> tuple[str, ...]:
    score = "-"
    if isinstance(run["score"], int | float):
        score = f"{run['score']:.5g}"
    elif isinstance(run["latest"], int | float):
        score = f"({run['latest']:.5g})"
    progress = "-" if run["progress"] is None else f"{int(100 * run['progress'])}% of {run['total_steps']:,.0f}"
    seconds = run["age_seconds"]
    age = "-"
    if seconds is not None:
        age = next((f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds >= size), "0s")
    return run["dir"], run["status"], progress, score, age
