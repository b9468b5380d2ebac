"""A comparison on the terminal, as JSON, in files and in wandb."""

import csv
import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from rlrun.analysis import latex, wording
from rlrun.analysis.aggregate import Aggregate, Interval, aggregate
from rlrun.analysis.comparison import compare_study
from rlrun.analysis.curves import Band
from rlrun.analysis.figures import OVERVIEW, figures
from rlrun.analysis.groups import Comparison, Group, Pair, Ranking, StudyCell
from rlrun.analysis.stats import ENOUGH_SEEDS
from rlrun.errors import UsageError
from rlrun.runs.loggers.wandb_client import WandbClient
from rlrun.tables import inert, printable

PAGE = "report.html"
PLOT = f"{OVERVIEW}.png"
MAX_REASONS = 10
# Beyond this many pairs, the JSON has only those that were tested or that include the leader.
MAX_LISTED_PAIRS = 1000
_NESTED = ("scores", "profile", "efficiency")  # in the JSON of a method, and unfit for a table
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~$&\#^@]
    | (?<![^\W_])_ | _(?![^\W_])   # emphasis; within a word an underscore is text
    | :(?=//|[\w+-]+:) | (?<=www)\.  # bare links and emoji
    | ^[-+] | (?<=\d)[.)](?=\ )      # lists
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Report:
    """A comparison, its figures over envs if it has any, and the command that repeats both."""

    comparison: Comparison
    aggregate: Aggregate | None
    command: str

    def sections(self) -> list[wording.ReportSection]:
        """The table of each env, and then that over envs."""
        found = [wording.of_env(self.comparison, ranking) for ranking in self.comparison.rankings]
        return [*found, wording.of_aggregate(self.aggregate)] if self.aggregate else found

    def notes(self) -> list[str]:
        """How the verdicts were reached, and what to bear in mind."""
        over_envs = wording.of_aggregate(self.aggregate).notes if self.aggregate else []
        return [*wording.method(self.comparison), *over_envs, *self.comparison.notes]


def report_study(cells: Sequence[StudyCell], command: str, out: Path, wandb_group: str | None = None) -> Report:
    """Write a study's report to `out`, and log it to `wandb_group`, if there is one."""
    comparison = compare_study(cells)
    if not comparison.rankings:
        raise nothing_to_compare(comparison)
    report = Report(comparison, aggregate(comparison), command)
    if not report.aggregate:
        comparison.notes.append("There are no figures over envs, since no env has a result of every method.")
    images = write_files(report, out)
    if wandb_group and (note := log_to_wandb(report, images, wandb_group)):
        comparison.notes.append(note)
    return report


def nothing_to_compare(comparison: Comparison) -> UsageError:
    """The error for a comparison in which every run is excluded."""
    lines = [f"  {printable(str(item))}" for item in comparison.excluded]
    if len(lines) > MAX_REASONS:
        lines[MAX_REASONS:] = [f"  and {len(lines) - MAX_REASONS} more, which `rlrun compare --json` lists"]
    return UsageError("\n".join(["There are no finished runs to compare.", *lines]))


def as_json(report: Report) -> dict[str, Any]:
    """What `--json` prints and compare.json holds."""
    comparison = report.comparison
    rankings = comparison.rankings
    return {
        "metric": comparison.metric,
        "by": comparison.by,
        "groups": [
            {
                **_row(ranking, group),
                "method": group.method,
                "too_few_seeds": group.value.seeds < ENOUGH_SEEDS,
                "settings": group.settings,
                "baselines": group.baselines,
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
            if _is_listed(pair, ranking.pairs[0], len(ranking.pairs))
        ],
        **(_aggregate_json(report.aggregate) if report.aggregate else {}),
        "excluded": [{"run": str(item.run), "reason": item.reason, "job": item.job} for item in comparison.excluded],
        "notes": [*(line for section in report.sections() for line in section.verdicts), *report.notes()],
    }


def show(report: Report) -> None:
    """Print the tables and verdicts."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # a file or a pipe gets whole lines
    for section in report.sections():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.add_column(section.headings[0], overflow="fold")
        for heading in section.headings[1:]:
            table.add_column(heading, justify="right", no_wrap=True)
        for row in section.rows:
            table.add_row(*map(printable, row))
        console.print(printable(section.title), style="bold", soft_wrap=True)
        console.print(table)
        if section.verdicts:
            console.print("", *map(printable, section.verdicts), sep="\n", soft_wrap=True)
        console.print()
    lines = report.notes()
    if excluded := report.comparison.excluded:
        lines += [f"Excluded ({len(excluded)}):", *(f"  {item}" for item in excluded)]
    for line in lines:
        console.print(printable(line), soft_wrap=True)


def write_files(report: Report, out: Path) -> list[Path]:
    """Write the page, the tables and the figures to `out`, and return the PNG files."""
    from rlrun.analysis import page, plot  # their libraries take longer to import than most runs to read

    comparison = report.comparison
    out.mkdir(parents=True, exist_ok=True)
    rows = _rows(comparison)
    with (out / "compare.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, fieldnames=list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {key: inert(printable(row[key])) for key in ("label", "env")} for row in rows)
    drawn = figures(comparison, report.aggregate)
    texts = {
        "compare.md": _markdown(report),
        "compare.json": json.dumps(as_json(report), indent=1) + "\n",
        "table.tex": latex.table(comparison, report.aggregate),
        PAGE: page.render(comparison, report.aggregate, drawn, report.command),
    }
    for name, text in texts.items():
        (out / name).write_text(text, encoding="utf-8")
    return plot.save_figures(drawn, out)


def log_to_wandb(report: Report, images: Sequence[Path], group: str | None = None) -> str | None:
    """Log the tables, and the `images` that `write_files` wrote, in the runs' project. Says where they went."""
    comparison = report.comparison
    runs = [run for ranking in comparison.rankings for own in ranking.groups for run in own.runs]

    def shared(key: str) -> Any:
        values = {run.logger.get(key) for run in runs}
        return values.pop() if len(values) == 1 else None

    client = WandbClient(
        mode=shared("mode") or "auto",
        project=shared("project") or "rlrun",
        entity=shared("entity"),
        tags=[],
        group=group or shared("group"),
        name="report" if comparison.study else "comparison",
        directory=images[0].parent,
        run_id=uuid.uuid4().hex[:12],
        config={"metric": comparison.metric} | ({"phase": "report"} if comparison.study else {}),
        resumed=False,
        job_type="compare",
    )
    result = as_json(report)
    tuning = wording.of_tuning(comparison)
    tables = {
        "groups": _rows(comparison),
        "aggregate": [{key: row[key] for key in row if key not in _NESTED} for row in result.get("aggregate", [])],
        "tuning": [dict(zip(tuning.headings, row, strict=True)) for row in tuning.rows],
        **{key: result.get(key) for key in ("comparisons", "improvements", "normalisation", "excluded")},
    }
    for name, rows in tables.items():
        if rows:
            client.send("table", name=name, rows=rows)
    for path in images:
        client.send("image", name=path.stem, path=path.absolute())
    client.finish({"notes": result["notes"]}, 0, None)
    return client.note()


def _is_listed(pair: Pair, first: Pair, pairs: int) -> bool:
    return pairs <= MAX_LISTED_PAIRS or pair.p is not None or pair.a is first.a


def _aggregate_json(overall: Aggregate) -> dict[str, Any]:
    def figure(name: str, interval: Interval | None, prefix: str = "") -> dict[str, float | None]:
        values = (interval.value, interval.low, interval.high) if interval else (None, None, None)
        return dict(zip((name, f"{prefix}ci_low", f"{prefix}ci_high"), values, strict=True))

    def curve(band: Band | None) -> dict[str, Any] | None:
        arrays = {"x": band.x, "y": band.y, "ci_low": band.low, "ci_high": band.high} if band else {}
        return {name: None if array is None else array.tolist() for name, array in arrays.items()} or None

    items = overall.improvements
    return {
        "aggregate": [
            {
                "label": method.group.name,
                "n": method.group.value.n,
                "missing": method.group.missing,
                **figure("iqm", method.iqm),
                **figure("optimality_gap", method.optimality_gap, "optimality_gap_"),
                "scores": {env: scores.tolist() for env, scores in method.scores.items()},
                "profile": curve(method.profile),
                "efficiency": curve(method.efficiency),
            }
            for method in overall.methods
        ],
        "improvements": [
            {
                "a": item.pair.a.name,
                "b": item.pair.b.name,
                **figure("probability", item.probability),
                "p": item.pair.p,
                "verdict": "higher" if item.differs else "cannot tell",
                "reason": wording.doubt_over_envs(item),
            }
            for item in items
            if item.probability or _is_listed(item.pair, items[0].pair, len(items))
        ],
        "normalisation": [{"env": env, "zero": scale.zero, "one": scale.one} for env, scale in overall.scales.items()],
    }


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


def _markdown(report: Report) -> str:
    def escaped(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))

    def bullets(lines: Sequence[str]) -> str:
        return "\n".join(f"- {escaped(line)}" for line in lines)

    blocks = []
    for section in report.sections():
        rule = ["---"] + ["---:"] * (len(section.headings) - 1)
        rows = [section.headings, rule, *([escaped(name), *numbers] for name, *numbers in section.rows)]
        table = "\n".join("| " + " | ".join(row) + " |" for row in rows)
        blocks += [f"## {escaped(section.title)}", table, bullets(section.verdicts)]
    blocks += [f"![Learning curves]({PLOT})", *map(escaped, report.notes())]
    if excluded := report.comparison.excluded:
        blocks += ["## Excluded", bullets([str(item) for item in excluded])]
    return "\n\n".join(filter(None, blocks)) + "\n"
