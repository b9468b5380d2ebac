"""A comparison on the terminal, as JSON, CSV and Markdown, and in wandb."""

import csv
import json
import re
import uuid
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from rlrun.analysis import wording
from rlrun.analysis.groups import Comparison, Group, Ranking
from rlrun.analysis.stats import ENOUGH_SEEDS
from rlrun.runs.loggers.wandb_client import WandbClient
from rlrun.tables import inert, printable

PLOT = "compare.png"
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~$&\#^@]
    | (?<![^\W_])_ | _(?![^\W_])   # emphasis; within a word an underscore is text
    | :(?=//|[\w+-]+:) | (?<=www)\.  # bare links and emoji
    | ^[-+] | (?<=\d)[.)](?=\ )      # lists
    """,
    re.VERBOSE,
)


def as_json(comparison: Comparison) -> dict[str, Any]:
    """What `--json` prints and compare.json holds."""
    rankings = comparison.rankings
    findings = [line for ranking in rankings for line in wording.findings(ranking)]
    return {
        "metric": comparison.metric,
        "by": comparison.by,
        "groups": [
            {
                **_row(ranking, group),
                "too_few_seeds": group.value.seeds < ENOUGH_SEEDS,
                "settings": group.settings,
                "runs": [str(run.folder) for run in group.runs],
                "seeds": [run.seed for run in group.runs],
                "values": [run.value for run in group.runs],
            }
            for ranking in rankings
            for group in ranking.groups
        ],
        "comparisons": [
            {
                "env": ranking.env,
                "a": pair.a.label,
                "b": pair.b.label,
                "difference": pair.a.value.mean - pair.b.value.mean,
                "blocks": dict(zip(ranking.blocks, pair.gaps, strict=False)),
                "p": pair.p,
                "verdict": "higher" if pair.differs else "cannot tell",
                "reason": wording.doubt(pair),
                "area_p": pair.area_p,
                "larger_area": pair.higher_area.label if pair.higher_area else None,
            }
            for ranking in rankings
            for pair in ranking.pairs
        ],
        "excluded": [{"run": str(item.run), "reason": item.reason, "job": item.job} for item in comparison.excluded],
        "notes": [*findings, *wording.method(comparison), *comparison.notes],
    }


def show(comparison: Comparison) -> None:
    """Print the tables and verdicts."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # a file or a pipe gets whole lines
    for ranking in comparison.rankings:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.add_column(wording.HEADINGS[0], overflow="fold")
        for heading in wording.HEADINGS[1:]:
            table.add_column(heading, justify="right", no_wrap=True)
        for row in wording.cells(ranking):
            table.add_row(*map(printable, row))
        console.print(printable(wording.title(comparison, ranking)), style="bold", soft_wrap=True)
        console.print(table)
        if findings := wording.findings(ranking):
            console.print("", *map(printable, findings), sep="\n", soft_wrap=True)
        console.print()
    lines = wording.method(comparison) + comparison.notes
    if comparison.excluded:
        lines += [f"Excluded ({len(comparison.excluded)}):"]
        lines += [f"  {item}" for item in comparison.excluded]
    for line in lines:
        console.print(printable(line), soft_wrap=True)


def write_files(comparison: Comparison, out: Path) -> None:
    """Write compare.csv, .md, .json and .png to `out`."""
    from rlrun.analysis.plot import plot_curves  # matplotlib takes longer to import than most runs to read

    out.mkdir(parents=True, exist_ok=True)
    rows = _rows(comparison)
    with (out / "compare.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, fieldnames=list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {key: inert(printable(row[key])) for key in ("label", "env")} for row in rows)
    (out / "compare.md").write_text(_markdown(comparison), encoding="utf-8")
    (out / "compare.json").write_text(json.dumps(as_json(comparison), indent=1) + "\n", encoding="utf-8")
    plot_curves(comparison, out / PLOT)


def log_to_wandb(comparison: Comparison, out: Path) -> str | None:
    """Log what `write_files` wrote to `out` beside the runs, in their project, and say where it went."""
    runs = [run for ranking in comparison.rankings for group in ranking.groups for run in group.runs]

    def shared(key: str) -> Any:
        values = {run.logger.get(key) for run in runs}
        return values.pop() if len(values) == 1 else None

    client = WandbClient(
        mode=shared("mode") or "auto",
        project=shared("project") or "rlrun",
        entity=shared("entity"),
        tags=[],
        group=shared("group"),
        name="comparison",
        directory=out,
        run_id=uuid.uuid4().hex[:12],
        config={"metric": comparison.metric},
        resumed=False,
        job_type="compare",
    )
    result = as_json(comparison)
    for name, rows in (
        ("groups", _rows(comparison)),
        *((key, result[key]) for key in ("comparisons", "excluded")),
    ):
        if rows:
            client.send("table", name=name, rows=rows)
    client.send("image", name="curves", path=(out / PLOT).absolute())
    client.finish({"notes": result["notes"]}, 0, None)
    return client.note()


def _rows(comparison: Comparison) -> list[dict[str, Any]]:
    return [_row(ranking, group) for ranking in comparison.rankings for group in ranking.groups]


def _row(ranking: Ranking, group: Group) -> dict[str, Any]:
    value = group.value
    area = group.area
    return {
        "label": group.label,
        "env": ranking.env,
        "n": value.n,
        "mean": value.mean,
        "iqm": value.iqm,
        "ci_low": value.ci_low,
        "ci_high": value.ci_high,
        "std": value.std,
        "area": area and area.mean,
        "area_ci_low": area and area.ci_low,
        "area_ci_high": area and area.ci_high,
        "steps": group.steps,
        "train_seconds": group.seconds,
        "missing": group.missing,
    }


def _markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))

    def bullets(lines: list[str]) -> str:
        return "\n".join(f"- {escaped(line)}" for line in lines)

    blocks = []
    for ranking in comparison.rankings:
        rule = ["---"] + ["---:"] * (len(wording.HEADINGS) - 1)
        rows = [wording.HEADINGS, rule, *([escaped(name), *numbers] for name, *numbers in wording.cells(ranking))]
        table = "\n".join("| " + " | ".join(row) + " |" for row in rows)
        blocks += [
            f"## {escaped(wording.title(comparison, ranking))}",
            table,
            bullets(wording.findings(ranking)),
        ]
    blocks += [f"![Learning curves]({PLOT})", *map(escaped, wording.method(comparison) + comparison.notes)]
    if comparison.excluded:
        blocks += ["## Excluded", bullets([str(item) for item in comparison.excluded])]
    return "\n\n".join(filter(None, blocks)) + "\n"
