"""The commands in the docs' bash blocks run, at a tiny size, their links lead somewhere, and none is stale."""

import re
import runpy
import shutil
import subprocess

import pytest

from rlrun.config.schema import DECLARED
from tests.conftest import ROOT
from tests.doc_commands import blocks, commands, shrunk

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Their commands start many processes or compile much. .ci/plain-install runs the README's in any case.
SLOW = re.compile("README|compare|envs|external|graphs|memory|metrics|models|portfolio|routing|runs|sweeps")


def unlogged(arguments):
    """Starting wandb takes longer than a tiny run, so a run of plain overrides gets it only by naming a logger."""
    is_plain = all("=" in word and not word.startswith(("-", "logger", "experiment")) for word in arguments)
    return [*arguments, "logger=none"] if arguments and is_plain else arguments


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.name, marks=[pytest.mark.slow] * bool(SLOW.fullmatch(p.stem)))
        for p in PAGES
        if blocks(p, "bash") and p.stem != "tutorial"  # test_tutorial.py runs that at full size
    ],
)
@pytest.mark.real_pictures
def test_a_pages_commands_run_in_order(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block)
    for line, words in commands(page):
        if words[0] == "g++" or words[0].startswith("./"):
            subprocess.run(words, check=True)
        elif words[0] == "python" and words[1] != "-m":
            assert (ROOT / words[1]).is_file()
        else:
            arguments = words[words.index("rlrun") + 1 :]
            fails = "# exit code 3" in line  # which takes as many steps as it takes
            result = cli(*unlogged(arguments if fails else shrunk(arguments)))
            assert result.returncode == (3 if fails else 0), f"{line}\n{result.stdout}{result.stderr}"


def test_the_documented_model_trains(train, tmp_path):
    (tmp_path / "net.py").write_text(blocks(ROOT / "docs/guide/models.md", "python")[0])
    run = train("model=custom", f"model.id={tmp_path}/net.py:Net", "model.kwargs.width=16", "total_steps=1")
    assert (run.status, run.record["warnings"]) == ("finished", [])


def prose(page):
    """Without its code blocks, in which a comment looks like a heading and an index like a link."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:n].count(name)}" if name in names[:n] else name for n, name in enumerate(names)}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose(page)):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.relative_to(ROOT)}: {target}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    keys = pages[ROOT / "docs/reference/config.md"]
    assert [key for key in DECLARED if f"| `{key}` |" not in keys and not key.endswith((".name", ".kind"))] == []
    assert [file.name for file, text in pages.items() if file.read_text(encoding="utf-8") != text] == [], "make docs"
