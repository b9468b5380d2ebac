"""`rlrun ls`, `load_runs` and `load_metrics`."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import rlrun
from rlrun.analysis.listing import list_runs
from rlrun.config.trees import flatten
from rlrun.runs.folder import RunFolder
from tests.analysis.fake_runs import write_run


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "outputs"
    earlier = (datetime.now(UTC) - timedelta(hours=3, minutes=5)).strftime("%Y-%m-%dT%H:%M:%S%z")
    write_run(out / "a", 10.5, 0, keys={"optim.lr": 1e-3}, started=earlier)
    write_run(out / "lr=1/b", 20, 1, keys={"model.hidden_sizes": [8, 8]})
    write_run(out / "c", 0, 0, "lion", status="failed", steps=500, eval=None, fault={"message": "NaN"}, rows=[])
    rows = [{"step": 250, "train/return": 7}]
    write_run(out / "d", 0, 1, "lion", status="running", steps=0, eval=None, rows=rows)
    (write_run(out / "e", 0) / "run.json").write_text("{")


@pytest.fixture
def ls(cli):
    return lambda *words: {run["dir"][-1]: run for run in json.loads(cli("ls", *words, "--json").stdout)["runs"]}


def test_each_run_has_its_status_progress_score_age_and_differences(cli):
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in cli("ls").stdout.splitlines()}
    assert list(lines)[-1] == "outputs/a"
    assert (
        lines["outputs/a"]
        == "finished 100% of 1,000 10.5 3h optim=adamw model.hidden_sizes=[64,64] optim.lr=0.001 seed=0"
    )
    assert lines["outputs/c"] == "failed 50% of 1,000 - - optim=lion seed=0"
    assert lines["outputs/d"] == "killed 25% of 1,000 (7) - optim=lion seed=1"
    assert lines["outputs/e"].startswith("damaged - - - outputs/e/run.json is damaged")


def test_a_run_in_progress_shows_its_last_whole_row(ls):
    with RunFolder.open("outputs/d").locked(), open("outputs/d/metrics.jsonl", "a") as file:
        print('{"step": 600, "train/return": 9}\n{"step": 70', file=file, end="", flush=True)
        run = ls("status=running")["d"]
    assert (run["steps"], run["progress"], run["latest"], run["score"]) == (600, 0.6, 9, None)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["optim.lr=1e-3"], "a"),
        (["optim=lion", "seed=1"], "d"),
        (["status=failed,damaged"], "ce"),
        (["model.hidden_sizes=[8, 8],[1]"], "b"),
        (["env.id=Cart*", "trainer.threads=null", "optim.eps=0.00001"], "ab"),
        (["eval.mean_return=20"], "b"),
        (["outputs/lr=1", "outputs/c"], "bc"),
        (["seed=9"], ""),
    ],
)
def test_filters(ls, words, expected):
    assert "".join(sorted(ls(*words))) == expected


def test_only_the_listed_runs_decide_what_differs(ls):
    assert [run["settings"] for run in ls("optim=lion").values()] == [{"seed": 0}, {"seed": 1}]


@pytest.mark.parametrize(("word", "words"), [("optim.lrr=1", "Did you mean optim.lr"), ("nowhere", "no folder")])
def test_mistakes_are_refused(cli, word, words):
    done = cli("ls", word)
    assert done.returncode == 2 and words in done.stderr


def test_the_tables_join_on_run():
    table = rlrun.load_runs("outputs").set_index("run")
    assert len(table) == 5
    assert table.loc["outputs/a", ["optim", "optim.lr", "eval.mean_return"]].tolist() == ["adamw", 1e-3, 10.5]
    metrics = rlrun.load_metrics("outputs/a", "outputs/c", "outputs/d")
    assert list(metrics.columns) == ["run", "step", "train/return", "loss/value"]
    assert metrics.join(table, on="run").groupby("optim")["step"].max().to_dict() == {"adamw": 1000, "lion": 250}


def test_a_folder_without_runs_gives_empty_tables(tmp_path, cli):
    (tmp_path / "empty").mkdir()
    assert rlrun.load_runs("empty")["run"].empty and rlrun.load_metrics("empty")["step"].empty
    assert cli("ls", "empty").stdout == "There are no runs.\n"


TEXT = st.text("ab1 :\n-'\"#&*é", max_size=120)
TREES = st.recursive(
    TEXT | st.integers() | st.none(), lambda own: st.lists(own, max_size=3) | st.dictionaries(TEXT, own, max_size=3)
)


def test_any_config_is_read_as_yaml_reads_it(tmp_path):
    folder = write_run(tmp_path / "any", 1, format=3)

    @settings(max_examples=60, derandomize=True, database=None, deadline=None)
    @given(st.dictionaries(st.sampled_from(["algo", "a b", "note"]), TREES, min_size=1), st.booleans())
    def check(config, alias):
        config |= {"again": next(iter(config.values()))} if alias else {}
        (folder / "config.yaml").write_text(yaml.safe_dump(config, allow_unicode=True), encoding="utf-8")
        assert list_runs([folder])[0].config == flatten(config)

    check()


def test_listing_imports_no_heavy_library():
    code = "import sys, rlrun.cli.main as m; m.main(['ls']); print({'torch', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
