"""Whole runs of a tiny language model, and the commands on them."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.config.compose import compose
from rlrun.diagnosis.case import Case
from rlrun.domains.preference.text.command import _legible
from rlrun.domains.preference.text.keys import LanguageModel
from rlrun.domains.preference.text.monitor import RewardHackingMonitor
from rlrun.domains.preference.text.policy import language_policy, text_spec
from rlrun.domains.preference.text.sampling import Completions
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder
from tests import toys
from tests.domains.preference.text import tiny


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("rlrun.training.run._draw", lambda *_: None)


def codes(run):
    return {warning["code"] for warning in run.record["warnings"]}


def test_it_learns_and_its_adapter_works_without_rlrun(train, cli, tmp_path):
    import peft

    (tmp_path / "new.txt").write_text("=1+1 ask\ntell tell")
    learning = ["optim=hybrid", "optim.lr=0.02", "env.samples=8", "total_steps=160", "eval.final_episodes=100"]
    run = train(
        *tiny.settings("llama"), *learning, f"env.eval_data={tmp_path}/new.txt", "model.lora_targets=[all-linear]"
    )
    result = run.record["eval"]
    assert result["win_rate"] > 0.65 and result["kl"] > 0.3 and result["prompts"] == 2
    assert result["clear_gain"] and not Case.of(RunFolder.open(run.dir)).struggling
    with (run.dir / "samples.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    exact = json.loads((run.dir / "samples.jsonl").read_text().splitlines()[0])
    assert (rows[0]["prompt"], exact["prompt"]) == ("'=1+1 ask", "=1+1 ask")
    assert np.mean([float(row["preference"]) for row in rows]) == pytest.approx(result["win_rate"])
    assert all("lora_" in name or name.endswith("fingerprint") for name in toys.weights(run))

    def rocks(*flags):
        done = cli("generate", run.dir, "ask", "tell say", "seed=0", "--samples", 50, *flags)
        completions = json.loads(done.stdout)["completions"]
        assert [len(texts) for texts in completions] == [50, 50]
        return str(completions).count("rock")

    assert rocks() > 1.5 * rocks("--reference", "--json")

    assert cli("export", run.dir, "--out", tmp_path / "adapter").returncode == 0
    loaded, own = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"), rlrun.load_policy(run.dir)
    tokens = torch.tensor([[7, 4, 8, 1]])
    torch.testing.assert_close(loaded(input_ids=tokens).logits, own.policy.logits(tokens, 4)[0])
    assert set(own.act([{"role": "user", "content": "ask"}]).split()) <= set(tiny.WORDS)
    for arguments, cause in [
        (["export", run.dir, "--out", tmp_path / "a.onnx"], "to a folder"),
        (["export", run.dir, "--out", tiny.folder("llama")], "already holds a model"),
        (["generate", run.dir, "ask", "optim.lr=1"], "cannot apply"),
        (["generate", run.dir, "ask", f"model.id={tiny.folder('llama', 1)}"], "other weights"),
        (
            [*tiny.settings(), f"model.id={tmp_path}/adapter", f"hydra.run.dir={tmp_path}/x", "logger=none"],
            "an adapter",
        ),
    ]:
        done = cli(*arguments)
        assert done.returncode == 2 and cause in done.stderr


WHOLE_MODEL = pytest.param(["algo=ppo", "model.lora_rank=null"], marks=pytest.mark.slow)


@pytest.mark.parametrize("extra", [["optim=lion", "model.dtype=bfloat16"], WHOLE_MODEL])
def test_stopped_and_resumed_equals_uninterrupted(train, cli, extra):
    settings = [*tiny.settings(), "optim.schedule=constant", "eval.episodes=2", "eval.every=8", *extra]
    whole, halves = train(*settings, "total_steps=16"), train(*settings)
    resumed = json.loads(cli("resume", halves.dir, "total_steps=16", "--json").stdout)
    torch.testing.assert_close(toys.weights(halves), toys.weights(whole), rtol=0, atol=0)
    assert resumed["eval"] == whole.record["eval"] and resumed["eval"]["kl"] > 0


def test_chat_template_settings_are_stored_with_the_run(train, cli, tmp_path):
    chatty = Path(shutil.copytree(tiny.folder("llama"), tmp_path / "model"))
    check = (
        "{% if enable_thinking is not false or strftime_now('%Y') != '2031' %}{{ raise_exception('no') }}{% endif %}"
    )
    (chatty / "chat_template.jinja").write_text(check + tiny.TEMPLATE)
    keys = ["model.chat_template_kwargs.enable_thinking=false", "model.chat_template_date=2031-02-03"]
    run = train(*tiny.settings(), f"model.id={chatty}", *keys)
    assert cli("generate", run.dir, "ask").returncode == 0
    done = cli("generate", run.dir, "ask", "model.chat_template_kwargs.enable_thinking=true")
    assert done.returncode == 2 and "refuses" in done.stderr


def test_commands_on_a_run_name_what_would_mislead(train, cli, tmp_path, monkeypatch):
    run = train(*tiny.settings(), "model.lora_rank=null")
    (tmp_path / "adapter_config.json").write_text("{}")
    done = cli("export", run.dir, "--out", tmp_path)
    assert done.returncode == 2 and "holds an adapter" in done.stderr

    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr("rlrun.domains.preference.text.inference.sample", exhausted)
    done = cli("generate", run.dir, "ask")
    assert done.returncode == 2 and "Lower model.batch_size" in done.stderr


def test_a_folder_has_no_revision():
    (notice,) = compose([*tiny.settings(), "model.revision=abc"]).notices
    assert "model.revision has no effect" in notice


@pytest.mark.slow
def test_two_ranks_write_their_own_completions(train):
    run = train(*tiny.settings(), "trainer.devices=2", "trainer.accelerator=cpu", "total_steps=16")
    ranks = torch.load(run.dir / "checkpoints/last.ckpt", weights_only=True)["ranks"]
    first, second = (rank["collector"]["watcher"]["completions"] for rank in ranks)
    assert len(first) == len(second) == 8 and first != second
    assert run.record["status"] == "finished" and run.record["eval"]["kl"] > 0


def test_reinforce_plays_the_reference_with_the_same_penalty():
    nash, plain = (compose([*tiny.settings(build=False), f"algo={name}"]).config for name in ("nash_md", "reinforce"))
    assert (nash.algo.mixture, plain.algo.mixture, plain.algo.kl_coef) == (0.125, 1.0, nash.algo.kl_coef)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("env=text env.judge=a:b", "needs model.id"),
        ("model=lm model.id=a/b", "needs env.judge"),
        ("env=text model=mlp env.judge=a:b", "needs model=lm"),
        ("env=cartpole model=lm model.id=a/b", "Use model=mlp"),
        ("env=text model.id=a/b env.judge=a:b algo=a2c", "needs a critic"),
        ("env=text model.id=a/b env.judge=a:b algo=reinforce algo.mixture=0.5", "fixed reference"),
    ],
)
def test_what_does_not_go_together_is_refused(overrides, cause):
    with pytest.raises(UsageError, match=cause):
        compose(overrides.split())


def edited(tmp_path, name, **changes):
    folder = Path(shutil.copytree(tiny.folder(), tmp_path / name))
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    return folder


def test_a_model_that_cannot_be_used_is_refused_with_the_reason(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    own_code = edited(tmp_path, "code", model_type="mine", auto_map={"AutoConfig": "mine.Config"})
    (own_code / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    damaged = edited(tmp_path, "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    for keys, cause in [
        ({"id": f"{tmp_path}/missing"}, "no such folder"),
        ({"id": "nobody/nothing"}, "hub did not give it"),
        ({"id": str(tmp_path)}, "no config.json"),
        ({"id": str(damaged)}, "Cannot load"),
        ({"id": str(edited(tmp_path, "huge", n_embd=2**20))}, "TB of memory"),
        ({"id": str(tiny.folder("masked"))}, "not a causal language model"),
        ({"lora_targets": ["c_attn", "q_proj"]}, "names q_proj"),
        ({"chat_template": True}, "no chat template"),
    ]:
        with pytest.raises(UsageError, match=cause):
            language_policy(LanguageModel(**{"id": str(tiny.folder())} | keys), text_spec(len(tiny.WORDS)), False)
    for setting, cause in [
        (f"model.id={own_code}", "model.trust_remote_code=true"),
        (f"env.judge={tiny.folder('bert')}", "not a classifier"),
        ("env.max_new_tokens=24", "no room for a prompt"),
        ("env.judge=null", "no comparisons"),
    ]:
        done = cli("check", *tiny.settings(), setting)
        assert done.returncode == 2 and cause in done.stderr, (setting, done.stderr)
    assert not (tmp_path / "ran").exists()
    assert cli("check", *tiny.settings(), f"env.judge={tiny.folder('classifier')}").returncode == 0


@pytest.mark.slow
def test_a_policy_without_a_penalty_is_warned_of_and_an_exploded_one_explained(train, cli):
    wild = [*tiny.settings(judge="longer"), "env.samples=16", "algo.kl_coef=0", "env.max_new_tokens=4"]
    run = train(*wild, "model.lora_rank=null", "optim.lr=0.05", "optim.schedule=constant", "total_steps=480")
    assert {"reference_kl_runaway", "text_collapsed", "judge_by_length"} <= codes(run)
    run = train(*tiny.settings(), "optim.lr=1e6")
    assert run.record["fault"]["code"] == "weights_exploded"
    assert json.loads(cli("explain", run.dir, "--json").stdout)["reproduced"]


def test_each_way_of_winning_badly_is_warned_of():
    warnings = []
    monitor = RewardHackingMonitor(0.05, warnings.append)
    monitor.see_completions(["great"] * 64, Completions(np.ones((64, 2), int), *np.full((3, 64, 2), 4.0)))
    monitor.see_comparisons(["long", "s"] * 50, ["s", "long"] * 50, np.tile([0.2, 0.8], 50))
    assert [warning.code for warning in warnings] == ["reference_kl_runaway", "text_collapsed", "judge_by_length"]
    assert "8 nats" in warnings[0].message and "the shorter text won 100%" in warnings[2].message


def test_a_reference_that_itself_writes_one_text_is_no_collapse():
    warnings = []
    monitor = RewardHackingMonitor(0.05, warnings.append)
    monitor.see_completions(["Yes."] * 64, Completions(np.ones((64, 2), int), *np.full((3, 64, 2), 0.01)))
    monitor.see_comparisons(["long", "s"] * 50, ["s", "long"] * 50, np.full(100, 0.8))
    assert warnings == []


def test_a_completion_cannot_steer_the_terminal():
    text = "é[bold]\x1b[2J\x9b\u202e😀"
    shown = _legible(json.dumps(text, ensure_ascii=False))
    assert json.loads(shown) == text and shown.isprintable() and "é[bold]" in shown
