"""Equal runs share a group, however their configs are written; labels stay text; metrics from `info` compare."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.text import Text

import rlrun
from tests.analysis.fake_runs import write_group, write_run

STORED = Path(__file__).parent.parent / "runs" / "stored" / "format1_project"


@pytest.fixture
def compare(cli, tmp_path):
    return lambda *flags: json.loads(cli("compare", tmp_path, "--json", *flags).stdout)


EARLIER_CRITIC = "model.normalize_obs=false algo.normalize_values=false"
EARLIER_CARTPOLE = (
    f"{EARLIER_CRITIC} env.vectorization=sync model.init_log_std=0 model.max_action_range=1e4 algo.gamma=0.98 "
    "algo.gae_lambda=0.8 algo.entropy_coef=0 algo.noise_beta=0 algo.bootstrap_payoffs=true"
)


@pytest.mark.parametrize(("name", "earlier"), [("discrete", EARLIER_CARTPOLE), ("cvrp", "")], ids=["discrete", "cvrp"])
def test_a_run_of_the_first_release_joins_an_equal_one_of_today(tmp_path, compare, name, earlier):
    old = shutil.copytree(STORED / name, tmp_path / "old")
    words = shlex.split(json.loads((old / "run.json").read_text())["command"])[3:]
    rlrun.train([*words, *earlier.split(), "seed=1", f"hydra.run.dir={tmp_path}/new"])
    assert [sorted(group["seeds"]) for group in compare()["groups"]] == [[0, 1]]


@pytest.mark.parametrize(("name", "seeds"), [("own_problem", [[0, 1]]), ("tsp_subclass", [[0], [1]])])
def test_so_does_one_of_an_own_problem_unless_it_has_gained_coordinates(tmp_path, compare, monkeypatch, name, seeds):
    old = shutil.copytree(STORED / name, tmp_path / "old")
    shutil.copy(STORED / "mine.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    words = shlex.split(json.loads((old / "run.json").read_text())["command"])[3:]
    was = json.loads((old / "run.json").read_text())["files"][0]["path"]
    for file in (old / "run.json", old / "config.yaml"):
        file.write_text(file.read_text().replace(was, str(tmp_path / "mine.py")))
    rlrun.train([*words, *EARLIER_CRITIC.split(), "seed=1", f"hydra.run.dir={tmp_path}/new"])
    assert sorted(sorted(group["seeds"]) for group in compare()["groups"]) == seeds


def test_keys_that_cannot_change_a_result_split_no_group(tmp_path, compare):
    keys = {"trainer.keep_every": 5, "trainer.verbose": ["a"], "eval.every": 7}
    write_run(tmp_path / "a", 1, 0)
    write_run(tmp_path / "b", 2, 1, keys=keys)
    write_run(tmp_path / "c", 3, 2, keys=keys | {"trainer.stop_at": 9})
    assert sorted(group["n"] for group in compare()["groups"]) == [1, 2]


def test_a_missing_key_is_its_default_and_no_other_value(tmp_path, compare):
    write_run(tmp_path / "a", 1, 0)
    write_run(tmp_path / "b", 2, 1, keys={"algo.value_coef": 0.5})
    write_run(tmp_path / "c", 3, 2, keys={"algo.value_coef": 1})
    assert {group["label"]: group["n"] for group in compare()["groups"]} == {
        "algo.value_coef=0.5": 2,
        "algo.value_coef=1": 1,
    }


@pytest.mark.parametrize(
    ("line", "stored"),
    [
        ("env.kwargs={level:${seed}, size:SIZE}", lambda seed, size: {"env.kwargs": {"level": seed, "size": size}}),
        ("+env.kwargs.map='SIZE m ${seed}'", lambda seed, size: {"env.kwargs.map": f"{size} m {seed}"}),
        (
            "env.wrappers=[{id:Noise, kwargs:{seed:${seed}, size:SIZE}}]",
            lambda seed, size: {"env.wrappers": [{"id": "Noise", "kwargs": {"seed": seed, "size": size}}]},
        ),
    ],
)
def test_a_tie_to_the_seed_hides_the_seed_and_nothing_else(tmp_path, compare, line, stored):
    for size in (4, 8):
        command = shlex.join(["rlrun", line.replace("SIZE", str(size))])
        for seed in range(3):
            write_run(tmp_path / f"{size}-{seed}", seed, seed, keys=stored(seed, size), command=command)
    assert [group["n"] for group in compare()["groups"]] == [3, 3]


def test_a_tie_in_a_config_file_and_through_a_variable(tmp_path, compare, train):
    file = tmp_path / "mine.yaml"
    file.write_text("gravity: ${seed}\nenv:\n  id: Pendulum-v1\n  kwargs:\n    g: ${gravity}\n")
    runs = [train(f"--config={file}", f"seed={seed}", "total_steps=8", "algo.rollout_steps=2") for seed in (1, 2)]
    assert runs[1].record["seeded"] == {"env.kwargs.g": "${seed}"}
    assert [group["seeds"] for group in compare()["groups"]] == [[1, 2]]


def test_metrics_from_info(tmp_path, compare):
    def write(name, seed, keys):
        rows = [{"step": step, "train/return": 7, "eval/info/is_success": step / 2000} for step in (0, 1000)]
        final = {"mean_return": 7, "info": {"is_success": 0.25}}
        write_run(tmp_path / name, 7, seed, keys=keys, rows=rows, eval=final)

    def outcome(*flags):
        result = compare(*flags)
        (group,) = result["groups"]
        return result["metric"], group["mean"], group["area"]

    write("a", 0, {"eval.metric": "eval/info/is_success", "eval.mode": "min"})
    assert "lower is better" in compare()["notes"][-1]
    assert outcome() == outcome("--metric", "eval.info.is_success") == ("eval.info.is_success", 0.25, 0.25)
    assert outcome("--metric", "eval/info/is_success") == ("eval/info/is_success", 0.5, 0.25)
    write("b", 1, {})
    assert outcome() == ("eval.mean_return", 7, 7) and "differ in eval.metric" in compare()["notes"][-1]


def test_labels_stay_text(tmp_path, cli, monkeypatch):
    notes = ["[a](b) ![c](d) ~~e~~ $f^2$", r"\$x$ &amp; <b> `g` *h* _i_ | #", "\x1b[2J[red]:smile: http://j.org"]
    for number, note in enumerate(notes):
        write_group(tmp_path / str(number), [number, number + 0.5], keys={"n": note})
    write_run(tmp_path / "1. - [k](l)", 0, status="failed", error="$ ~~m~~")
    shown = [f"n={note}".replace("\x1b", r"\x1b") for note in notes]
    drawn, save = [], Figure.savefig

    def spy(figure, *arguments, **options):
        save(figure, *arguments, **options)
        drawn.extend(text for text in figure.findobj(Text) if text.get_text().startswith("n="))

    monkeypatch.setattr(Figure, "savefig", spy)
    monkeypatch.chdir(tmp_path)
    printed = cli("compare", ".").stdout
    assert all(label in printed for label in shown) and "\x1b" not in printed
    assert set(shown) <= {text.get_text() for text in drawn}
    assert not any(text.get_parse_math() for text in drawn)

    source = (tmp_path / "compare/compare.md").read_text()
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inline = [child for token in tokens for child in token.children or []]
    assert [child.attrs["src"] for child in inline if child.type != "text"] == ["compare.png"]
    texts = [child.content for child in inline]
    assert set(shown) <= set(texts) and "1. - [k](l): failed at step 1,000: $ ~~m~~" in texts
    assert source.count("$") == source.count(r"\$") and "http://" not in source
