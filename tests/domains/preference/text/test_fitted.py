"""The judges that rlrun builds: a fitted pairwise model, and a classifier."""

import itertools
import json

import numpy as np
import pytest
import torch
from scipy.special import expit

from rlrun.domains.preference.data import Preference, Prompt
from rlrun.domains.preference.text import pairwise
from rlrun.domains.preference.text.fitted import FittedJudge, as_pairs
from rlrun.domains.preference.text.judges import ClassifierJudge
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.domains.preference.text.pairwise import CYCLE, GRID
from rlrun.domains.preference.text.pretrained import ModelSource
from rlrun.runs.migrations import migrate_checkpoint
from tests.domains.preference.text import tiny

CPU = torch.device("cpu")
WINS = [("paper", "rock"), ("scissors", "paper"), ("rock", "scissors")]


def cyclic_comparisons(count):
    """Each answer is a throw among filler words, and nearly each prompt occurs once."""
    rng = np.random.default_rng(0)

    def words(size):
        return list(rng.choice(["ask", "tell", "say"], size))

    def answer(throw):
        return " ".join(rng.permutation([throw, *words(rng.integers(3))]))

    return [Preference(Prompt(" ".join(words(6))), *map(answer, WINS[row % 3])) for row in range(count)]


def fitted(comparisons, warnings, prepared=False):
    encoder = ModelSource(str(tiny.folder("bert")), "env.judge_encoder")
    judge = FittedJudge(comparisons, encoder, 16, CPU, warnings.append)
    if prepared:
        judge.prepare()
    return judge


def test_it_learns_a_cycle_that_a_bradley_terry_fit_cannot_and_is_antisymmetric():
    comparisons = cyclic_comparisons(150)
    judge = fitted(comparisons, [])
    answers, pairs = as_pairs(comparisons)
    features, known = judge.embedder.features(answers)[0], np.arange(150) < 90
    unseen, accuracy = pairs.take(~known), []
    for grid in (GRID | {CYCLE: (0.0,)}, GRID):
        judge.model = pairwise.train(features, pairs.take(known), grid)
        accuracy.append((judge.model.logits(features, unseen.first, unseen.second) > 0).mean())
    assert accuracy[0] <= 0.7 and accuracy[1] > 0.9

    prompts, (winners, losers) = [Prompt("a new prompt")] * 3, zip(*WINS, strict=True)
    forth = judge(prompts, winners, losers)
    assert forth.min() > 0.8
    assert forth + judge(prompts, losers, winners) == pytest.approx(1, abs=1e-12)
    assert judge(prompts[:2], ["", "rock"], ["", "rock"]).tolist() == [0.5, 0.5]


def test_many_votes_show_the_cycle_of_a_single_prompt():
    rows = [Preference(Prompt("ask"), *pair[::way], count) for pair in WINS for way, count in ((1, 800), (-1, 200))]
    warnings = []
    found = fitted(rows, warnings)([Prompt("ask")] * 3, *zip(*WINS, strict=True))
    assert found == pytest.approx(0.8, abs=0.05)
    assert [warning.code for warning in warnings] == ["judge_untested"]


def test_a_run_says_what_its_judge_was_measured_on_and_keeps_it(train, cli, tmp_path, monkeypatch):
    """The longer answer always wins, so no judge can do better than that rule."""
    monkeypatch.setattr(pairwise, "FOLDS", 2)
    rows = [{"prompt": f"ask {n}", "chosen": "say " * (2 + n % 3), "rejected": "rock"} for n in range(20)]
    rows += [row | {"chosen": "say " * 40} for row in rows]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = [f"env.data={tmp_path}/pairs.jsonl", f"env.judge_encoder={tiny.folder('bert')}"]
    run = train(*tiny.settings(judge=None), *data)
    result = run.record["eval"]
    assert [result["data"][f"{job}_prompts"] for job in ("training", "validation", "held_out")] == [14, 2, 4]
    assert result["judge"]["held_out_prompts"] == {"accuracy": 1.0, "length_accuracy": 1.0, "pairs": 28}
    assert (result["judge"]["comparisons"], result["judge"]["long_texts"]) == (28, 1)
    assert {"judge_no_better", "long_answers"} <= {warning["code"] for warning in run.record["warnings"]}

    monkeypatch.setattr("rlrun.domains.preference.text.fitted.train", None)  # it is not fitted again
    assert json.loads(cli("eval", run.dir, "--json").stdout)["win_rate"] == result["win_rate"]
    summary = cli("resume", run.dir, "total_steps=12").stdout
    assert "fitted judge: 100.0% right on held-out prompts" in summary and "no clear gain" in summary
    assert "measured on 28 comparisons of env.data's answers, and not on the model's texts" in summary


def test_a_judge_of_an_earlier_format_keeps_its_scores_and_no_checkpoint_holds_a_prompt():
    answers = ["rock", "paper", "scissors", "say", "tell"]
    rows = [Preference(Prompt("ask tell"), *pair, 50) for pair in itertools.combinations(answers, 2)]
    state = fitted(rows, [], prepared=True).state_dict()
    assert "ask tell" not in str(state)
    anchors = state["model"]["basis"]["anchors"]
    (points,) = anchors.values()
    earlier = {"model": {"basis": {"anchors": {"ask tell": points}}}}
    checkpoint = {"format": 2, "policies": {}, "ranks": [{"collector": {"judge": earlier}}]}
    migrate_checkpoint(checkpoint, {"env": {"kind": "text"}})
    assert earlier["model"]["basis"]["anchors"].keys() == anchors.keys()


@pytest.mark.parametrize(("label", "layout", "sign"), [(None, "auto", 1), ("negative", "completion", -1)])
def test_a_classifier_gives_the_sigmoid_of_the_gap_in_log_odds(label, layout, sign):
    import transformers

    folder = tiny.folder("classifier")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)

    def odds(tokens):
        positive, negative = model(input_ids=torch.tensor([[4] * (layout == "auto") + tokens])).logits[0].tolist()
        return sign * (positive - negative)

    judge = ClassifierJudge(TextEnv(judge=str(folder), judge_label=label, judge_input=layout), None, CPU, print)
    found = judge([Prompt("ask")] * 2, [" rock paper", "say"], [" scissors", "say"])
    assert found == pytest.approx([expit(odds([1, 2]) - odds([3])), 0.5], abs=1e-6)
