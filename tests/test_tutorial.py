"""The tutorial runs as its page gives it, at full size, and ends as the page says."""

import json
import shutil

import pytest

from tests.conftest import ROOT
from tests.doc_commands import blocks, commands

PAGE = ROOT / "docs/start/tutorial.md"


def test_the_page_shows_the_examples_rule():
    assert blocks(PAGE, "python")[0] in (ROOT / "examples/heater.py").read_text()


@pytest.mark.slow
@pytest.mark.real_pictures
def test_the_tutorial_beats_the_rule_and_exports_the_policy(cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "heater.yaml").write_text(blocks(PAGE, "yaml")[0])
    for line, words in commands(PAGE):
        result = cli(*words[1:])
        assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"

    records = [json.loads(path.read_text()) for path in tmp_path.glob("outputs/final/*/run.json")]
    assert [record["eval"]["baseline"]["verdict"] for record in records] == ["better"] * 3
    for name in ("first/curve.png", "report/report.html", "report/table.tex"):
        assert (tmp_path / "outputs" / name).stat().st_size

    names = {}
    exec(blocks(PAGE, "python")[-1], names)
    dear_and_hot = {"obs": names["np"].array([[335.0, 9e-8, 17.0]], "float32")}
    assert 0 <= names["policy"].run(["action"], dear_and_hot)[0].item() < names["watts"].item() <= 3000
