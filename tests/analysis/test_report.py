"""The report of a study: its page, table and figures."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from rlrun.analysis import latex
from rlrun.analysis.aggregate import aggregate
from rlrun.analysis.comparison import compare_study
from rlrun.analysis.figures import figures
from rlrun.analysis.report import Report, StudyCell, as_json, report_study
from rlrun.errors import UsageError
from tests.analysis.fake_runs import write_run
from tests.runs.wandb_mock import MockServer

ODD = "_<b>a</b> & $x_1$ </script> 5% λ"
METHODS = ("PPO", ODD)
ENVS = ("[Cart] <i>Pole</i>", "Pendulum")
TUNING = {
    "runs": 16,
    "best": ["algo.gamma=0.999"],
    "importances": {"optim.lr": 0.1, "algo.gamma": 0.9},
}
WARNING = {"code": "entropy_collapse", "message": "It fell <fast>."}


class Page(HTMLParser):
    """The text outside scripts, the tags, and the charts' data."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.charts = "", [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.text += data
        elif self.tags[-1] == ("script", {"type": "application/json"}):
            self.charts.append(json.loads(data))


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """Each method wins on one env. Their settings are the same on the first."""
    root = tmp_path_factory.mktemp("study")
    found = []
    for row, env in enumerate(ENVS):
        for column, method in enumerate(METHODS):
            runs = {seed: root / f"{row}{column}" / str(seed) for seed in range(6)}
            keys = {"env.id": f"Env-v{row}", "algo.gamma": 0.9 if row and column else 0.99}
            for seed in range(5 if (row, column) == (1, 0) else 6):
                value = (100 if row == column else 20) + seed
                write_run(runs[seed], value, seed, keys=keys, warnings=[WARNING] * (seed < 2 and not row + column))
            found.append(StudyCell(method, env, runs, TUNING if column else None))
    return found


@pytest.fixture(scope="module")
def study(cells, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    with MockServer() as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name, value in server.environ.items():
            patch.setenv(name, value)
        report = report_study(cells, "rlrun study 'a&b.yaml'", out, wandb_group="my-study")
    return report, out, server


def test_the_page_has_each_part_in_order_and_names_stay_text(study):
    page = Page(study[1] / "report.html")
    parts = [
        f"PPO is higher than {ODD}, by 80.0",
        f"Unequal tuning on Pendulum: PPO had no search, {ODD} had 16 runs.",
        "Learning curves",
        "0 is the untrained score",
        "5 of 6",
        "algo.gamma=0.999",
        "algo.gamma 90%, optim.lr 10%",
        "What differs between methods",
        "It fell <fast>.",
        "(PPO on Pendulum, seed 5): never started",
        "rlrun study 'a&b.yaml'",
    ]
    places = [page.text.rindex(part) for part in parts]
    assert places == sorted(places)
    assert "b" not in dict(page.tags) and ENVS[0] in page.text
    assert [value for _, own in page.tags for name, value in own.items() if name in ("src", "href")] == ["data:,"]
    assert len(page.charts) == 7 and not any("<b>" in json.dumps(chart) for chart in page.charts)


def test_a_method_keeps_its_colour_whatever_its_rank(study):
    report = study[0]
    assert [ranking.groups[0].name for ranking in report.comparison.rankings] == list(METHODS)
    drawn = figures(report.comparison, report.aggregate)
    panels = [*drawn.curves, *drawn.results, *(panel for own in drawn.over_envs.values() for panel in own)]
    used = {
        (item.name, item.colour) for panel in panels for item in (*panel.lines, *panel.rows) if item.name in METHODS
    }
    assert used == {("PPO", "#0072B2"), (ODD, "#D55E00")}


def test_each_figure_is_a_pdf_and_a_png_and_goes_to_wandb_with_the_tables(study):
    report, out, server = study
    names = {path.stem for path in out.glob("*.png")}
    assert len(names) == 6 and names == {path.stem for path in out.glob("*.pdf")}
    assert not any(b"/Type3" in path.read_bytes() for path in out.glob("*.pdf"))
    (run,) = server.runs.values()
    assert run.info["groupName"] == "my-study"
    assert all(path.read_bytes() in run.files.values() for path in out.glob("*.png"))
    files = {re.sub(r"_\d.*", "", name): body for name, body in run.files.items()}
    assert json.loads(files["media/table/tuning"])["data"][0][:3] == [ENVS[0], ODD, "16"]
    assert [row[0] for row in json.loads(files["media/table/aggregate"])["data"]] == [
        method["label"] for method in as_json(report)["aggregate"]
    ]


def test_the_table_has_bold_for_a_verdict_alone_and_counts_missing_runs(study):
    lines = (study[1] / "table.tex").read_text().splitlines()
    assert r"\_\textless{}b\textgreater{}a\textless{}/b\textgreater{} \& \$x\_1\$" in lines[4]
    assert lines[6].endswith(r" & $\mathbf{102.5} \pm 2.0$ & $22.5 \pm 2.0$ \\")
    assert lines[7].startswith(r"Pendulum & $22.0 \pm 2.0$ (5 of 6 runs) & ")


def test_a_study_without_a_result_says_why(tmp_path):
    with pytest.raises(UsageError, match="never started"):
        report_study([StudyCell("PPO", "CartPole", {0: tmp_path / "0"})], "rlrun study", tmp_path)


def test_a_method_without_a_result_on_an_env_is_named(cells, tmp_path):
    comparison = compare_study([*cells, StudyCell("A2C", "Pendulum", {0: tmp_path / "0"})])
    assert "A2C on Pendulum: no run has a result." in comparison.notes


def test_the_table_says_when_its_figures_over_envs_leave_one_out(cells):
    comparison = compare_study(cells[:3])
    assert "IQM (1 of 2 envs)" in latex.table(comparison, aggregate(comparison))


def test_each_env_of_a_study_is_judged_by_its_own_metric(tmp_path):
    cells = []
    for method, cost in {"thrifty": 1, "greedy": 50}.items():
        for env, keys in {"Plain": {}, "Costly": {"eval.metric": "eval/info/cost", "eval.mode": "min"}}.items():
            runs = {seed: tmp_path / method / env / str(seed) for seed in range(5)}
            for seed, run in runs.items():
                write_run(run, cost, seed, keys=keys, eval={"mean_return": cost + seed, "info": {"cost": cost + seed}})
            cells.append(StudyCell(method, env, runs))
    comparison = compare_study(cells)
    report = Report(comparison, aggregate(comparison), "")
    plain, costly, _ = report.sections()
    assert plain.verdicts[0].startswith("greedy is higher than thrifty")
    assert costly.title == "Costly: eval.info.cost (lower is better)"
    assert costly.verdicts[0].startswith("thrifty is lower than greedy")
    assert report.aggregate.scales["Costly"].one == 1
    assert r"Costly $\downarrow$ & $\mathbf{3.0" in latex.table(comparison, report.aggregate)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs}"])
def test_the_table_compiles(study, tmp_path, preamble):
    shutil.copy(study[1] / "table.tex", tmp_path)
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}\input{{table}}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert ENVS[0] in text and "<b>a</b> & $x" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_charts_with_names_as_text(study, tmp_path):
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = tmp_path / "drawn.html"
    page.write_bytes(subprocess.check_output([*command, "--dump-dom", (study[1] / "report.html").as_uri()]))
    drawn = Page(page)
    assert sum("js-plotly-plot" in (own.get("class") or "") for _, own in drawn.tags) == 7
    assert drawn.text.count(ODD) >= Page(study[1] / "report.html").text.count(ODD) + 6
