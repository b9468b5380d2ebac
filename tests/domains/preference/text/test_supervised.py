"""Supervised fine-tuning through `pretrain.data`, against transformers' own loss."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.config.compose import compose
from rlrun.domains.preference.data import Prompt, digest, read_answers
from rlrun.domains.preference.text import supervised
from rlrun.domains.preference.text.sampling import sample
from rlrun.domains.preference.text.splits import split_prompts
from rlrun.errors import UsageError
from tests import toys
from tests.conftest import QUIET
from tests.domains.preference.text import tiny
from tests.domains.preference.text.test_export import TOKENS, loaded
from tests.domains.preference.text.test_sampling import moved_policy, pretrained

PROMPTS = [" ".join(words) for words in itertools.product(["ask", "tell", "say"], repeat=3)]
SPLITS = split_prompts(list(map(Prompt, PROMPTS)), 0.2, 0.1, None)
ASK = {"role": "user", "content": "ask"}
ROCK = {"role": "assistant", "content": "rock"}


def written(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def settings(folder, kind="llama"):
    rows = [{"prompt": prompt, "chosen": "rock rock", "rejected": "paper"} for prompt in PROMPTS]
    data = [f"env.data={written(folder / 'pairs.jsonl', rows)}", "pretrain.data=chosen", "pretrain.lr=0.03"]
    return [*tiny.settings(kind), *data, "optim.schedule=constant"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A run that only fine-tunes, and the prompts that went through the model with and without a gradient."""
    folder = tmp_path_factory.mktemp("supervised")
    prompts = {True: set(), False: set()}
    answer_logits = supervised.answer_logits

    def noting(policy, examples):
        prompts[torch.is_grad_enabled()] |= {example.prompt for example in examples}
        return answer_logits(policy, examples)

    keys = ["total_steps=0", "eval.final_episodes=48", "model.lora_targets=[all-linear]"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(supervised, "answer_logits", noting)
        run = rlrun.train([*QUIET, *settings(folder), *keys, f"hydra.run.dir={folder}/run"])
    return run, prompts[True], prompts[False]


def test_it_learns_the_chosen_answers_stops_and_beats_the_loaded_model(tuned, cli):
    run = tuned[0]
    fit = run.record["pretrain"]["held_out"]
    assert (run.status, run.record["steps"]) == ("finished", 0)
    assert fit["loss"] < fit["initial_loss"] / 2 and fit["accuracy"] == 1
    assert run.record["eval"]["clear_gain"] and run.record["eval"]["kl"] == 0
    assert json.loads(cli("eval", run.dir, "--json").stdout)["win_rate"] == run.record["eval"]["win_rate"]
    assert all("lora_" in name or name.endswith("fingerprint") for name in toys.weights(run))
    model = rlrun.load_policy(run.dir, overrides=["model.temperature=0.01"])
    assert model.generate(["say"]) == [["rock rock"]] != model.generate(["say"], reference=True)


def test_it_sees_no_prompt_of_an_evaluation_and_is_stopped_by_others_than_it_learns(tuned):
    run, fitted, measured = tuned
    assert fitted | measured == set(SPLITS.training) and fitted.isdisjoint(measured)
    assert len(measured) == run.record["pretrain"]["held_out_answers"] == 2


def test_the_merged_model_has_the_reported_fit(tuned, cli, tmp_path):
    run, _, measured = tuned
    assert cli("export", run.dir, "--merge", "--out", tmp_path).returncode == 0
    texts = [f"<user> {prompt} <bot> rock rock <end>".split() for prompt in measured]
    tokens = torch.tensor([list(map(tiny.WORDS.index, text)) for text in texts])
    labels = torch.where(torch.arange(8) < 5, -100, tokens)
    fit = run.record["pretrain"]["held_out"]
    assert loaded(tmp_path)(tokens, labels=labels).loss.item() == pytest.approx(fit["loss"], abs=1e-4)
    assert pretrained("llama")(tokens, labels=labels).loss.item() == pytest.approx(fit["initial_loss"], abs=1e-4)


def test_a_run_from_its_weights_keeps_them_as_the_reference(tuned, train, tmp_path):
    keys = ["pretrain.data=null", "model.lora_targets=[all-linear]", f"init_from={tuned[0].dir}", "optim.lr=0.05"]
    run = train(*settings(tmp_path), *keys)
    start, policy = (rlrun.load_policy(each.dir).policy for each in (tuned[0], run))
    assert run.history[0]["train/info/kl"] == 0 < run.record["eval"]["kl"]
    assert torch.equal(policy.logits(TOKENS, 5, [True])[0], start.logits(TOKENS, 5)[0])


@pytest.mark.parametrize("extra", [["algo=ppo", "model.dtype=bfloat16"], ["algo=reinforce", "model.lora_rank=null"]])
def test_stopped_and_resumed_equals_uninterrupted(train, cli, tmp_path, extra):
    keys = [*settings(tmp_path, "gpt2"), "pretrain.epochs=2", *extra]
    whole, parts = train(*keys), train(*keys, "total_steps=0")
    for steps in (4, 8):
        resumed = json.loads(cli("resume", parts.dir, f"total_steps={steps}", "--json").stdout)
    torch.testing.assert_close(toys.weights(parts), toys.weights(whole), rtol=0, atol=0)
    assert resumed["eval"] == whole.record["eval"] and resumed["eval"]["kl"] > 0
    assert whole.record["pretrain"]["epochs"] == 2 and "state_not_saved" not in str(resumed["warnings"])


def test_a_file_of_answers_loses_the_evaluations_prompts_and_its_own_count_as_seen(train, tmp_path):
    rows = [{"question": f"{prompt} ", "answer": "rock"} for prompt in PROMPTS]
    rows += [{"question": "rock", "answer": "paper " * 40}, {"question": "paper", "answer": ""}]
    keys = [f"pretrain.data={written(tmp_path / 'answers.jsonl', rows)}", "pretrain.held_out=0", "total_steps=0"]
    run = train(*settings(tmp_path, "gpt2"), *keys)
    figures = run.record["pretrain"]
    assert (figures["answers"], figures["epochs"]) == (len(SPLITS.training) + 1, 3) and "training" in figures
    assert digest("rock") in torch.load(run.dir / "checkpoints/last.ckpt", weights_only=True)["seen_data"]
    assert "1 are empty and left out, 1 are cut" in str(run.record["warnings"])


def test_weights_that_only_fit_the_held_out_answers_worse_are_not_kept(train, tmp_path):
    first, *others = sorted(SPLITS.training, key=digest)
    rows = [{"prompt": first, "output": "paper " * 9}, *({"prompt": one, "output": "rock " * 9} for one in others)]
    keys = [f"pretrain.data={written(tmp_path / 'answers.jsonl', rows)}", "pretrain.held_out=0.01", "total_steps=0"]
    run = train(*settings(tmp_path, "gpt2"), *keys, "model.lora_rank=null")
    assert run.record["pretrain"]["updates"] == 0 and "pretrain_no_gain" in str(run.record["warnings"])
    assert torch.equal(rlrun.load_policy(run.dir).policy.logits(TOKENS, 5)[0], pretrained("gpt2")(TOKENS).logits)


def test_a_rate_that_is_far_too_high_is_named(train, tmp_path):
    fault = train(*settings(tmp_path, "gpt2"), "pretrain.lr=1e6").record["fault"]
    assert (fault["code"], fault["field"]) == ("weights_exploded", "pretrain.lr")


@pytest.mark.slow
def test_two_ranks_fit_what_one_does(train, tmp_path):
    keys = [*settings(tmp_path), "pretrain.epochs=3", "pretrain.minibatch_size=15", "trainer.accelerator=cpu"]
    one, two = (train(*keys, f"trainer.devices={ranks}").record["pretrain"]["held_out"] for ranks in (1, 2))
    assert two == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("gpt2", {"temperature": 0.5}), ("llama", {"batch_size": 2}), ("bart", {}), ("olmoe", {"lora_rank": None})],
)
def test_only_the_answers_tokens_count_and_the_reference_stays(kind, keys):
    policy = moved_policy(kind, **keys)
    rows = [([4], [1, 2, 3, 0]), ([5, 6, 4, 1, 1], [0]), ([6, 6], [2, 0])]
    parts = supervised.answer_logits(policy, [supervised.Example(Prompt(), *row) for row in rows])
    found = sum(torch.nn.functional.cross_entropy(*part, reduction="sum") for part in parts)
    plain = [
        policy.network(input_ids=torch.tensor([given + answer])).logits[0].log_softmax(-1) for given, answer in rows
    ]
    expected = sum(
        -logs[len(given) - 1 + place, token]
        for logs, (given, answer) in zip(plain, rows, strict=True)
        for place, token in enumerate(answer)
    )
    torch.testing.assert_close(found, expected)

    def drawn(weight):
        return sample(policy, [[4], [5, 6]] * 8, weight, True, 3, np.random.default_rng(0))

    before = drawn(0.0)
    policy.become_reference()
    for weight in policy.parameters():
        weight.data *= 0.5 if weight.requires_grad else 1
    np.testing.assert_allclose(drawn(1.0).reference_log_probs, before.log_probs, atol=1e-5)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "rock paper <end>"),
        (tiny.TEMPLATE, "rock paper <end>"),
        (tiny.TEMPLATE.replace("}} {% endfor", "}} say <end> tell {% endfor"), "rock paper say <end>"),
        (tiny.TEMPLATE.replace("<bot>{% endif", "<bot> tell{% endif"), "rock paper <end>"),
    ],
)
def test_an_answer_ends_as_the_template_ends_a_turn(template, words, tmp_path):
    folder = Path(shutil.copytree(tiny.folder(), tmp_path / "model"))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    codec = moved_policy(id=str(folder)).codec
    assert codec.encode_answers([(Prompt("ask"), "rock paper")]) == [list(map(tiny.WORDS.index, words.split()))]


@pytest.mark.parametrize(
    "rows",
    [
        [{"prompt": "ask", "completion": "rock"}] * 2,
        [{"instruction": "ask", "input": "", "output": "rock"}],
        [{"messages": [ASK, ROCK]}],
        [{"prompt": "ask", "messages": [ASK, ROCK]}],
        [{"prompt": [ASK], "completion": [ROCK]}],
        [{"conversations": [{"from": "human", "value": "ask"}, {"from": "gpt", "value": "rock"}]}],
        [{"prompt": "ask", "completion": word, "label": word == "rock"} for word in ("rock", "paper")],
        [{"chosen": [ASK, ROCK], "rejected": [ASK, ROCK | {"content": "paper"}]}],
        [{"prompt": "ask", "response_a": "paper", "response_b": "rock", "votes_a": 3, "votes_b": 100}],
        [{"prompt": "ask", "chosen": word, "rejected": "paper", "tie": word != "rock"} for word in ("rock", "say")],
    ],
)
def test_each_layout_gives_the_answer_to_learn(rows, tmp_path):
    assert read_answers(written(tmp_path / "rows.jsonl", rows)) == [("ask", "rock")]


def test_a_table_is_read_and_a_row_without_an_answer_refused(tmp_path):
    (tmp_path / "a.csv").write_text("Our answers\r\n\r\nQuestion;Answer\r\nask;rock, paper\r\n", encoding="utf-8-sig")
    assert read_answers(tmp_path / "a.csv") == [("ask", "rock, paper")]
    with pytest.raises(UsageError, match=r"line 2.*no answer to learn"):
        read_answers(written(tmp_path / "b.jsonl", [{"messages": [ASK, ROCK]}, {"messages": [ASK]}]))
    with pytest.raises(UsageError, match="no answer to learn"):
        read_answers(tiny.prompts_file())


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("pretrain.data=chosen", "chosen answers of env.data"),
        ("pretrain.expert=a:b", "pretrain.expert does not apply"),
        ("pretrain.data=a.csv pretrain.obs_columns=[a]", "pretrain.obs_columns does not apply"),
    ],
)
def test_what_a_language_model_cannot_learn_from_is_refused(overrides, cause):
    with pytest.raises(UsageError, match=cause):
        compose(["env=text", "model.id=a/b", "env.judge=a:b", *overrides.split()])
