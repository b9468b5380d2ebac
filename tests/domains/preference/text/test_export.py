"""What `rlrun export --merge` writes, as plain transformers reads it, and what `load_policy` samples."""

import shutil
from pathlib import Path

import pytest
import torch

import rlrun
from tests.domains.preference.text import tiny
from tests.domains.preference.text.test_sampling import moved_policy, pretrained

TOKENS = torch.tensor([[7, 4, 8, 1, 2]])


def loaded(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.filterwarnings("ignore:Input and output embeddings are no longer tied", "ignore:Model with `tie_word")
@pytest.mark.parametrize(
    ("kind", "targets", "tied"),
    [
        ("gpt2", [], True),
        ("gpt2", ["lm_head"], False),
        ("gpt2", ["wte", "c_attn"], False),
        ("qwen3_moe", ["all-linear"], False),
    ],
)
def test_a_merged_model_predicts_what_the_policy_does(kind, targets, tied, tmp_path):
    before = pretrained(kind)(TOKENS).logits
    policy = moved_policy(kind, lora_targets=targets)
    expected = policy.logits(TOKENS, 5)[0]
    policy.merge().save_pretrained(tmp_path)
    model = loaded(tmp_path)
    torch.testing.assert_close(model(TOKENS).logits, expected, rtol=0, atol=1e-4)
    assert (model.get_input_embeddings().weight is model.get_output_embeddings().weight) == tied
    assert not torch.allclose(before, expected, atol=0.01) and torch.equal(pretrained(kind)(TOKENS).logits, before)


def test_a_small_update_of_bfloat16_weights_survives(tmp_path):
    policy = moved_policy(dtype="bfloat16")
    layer = policy.network.transformer.h[0].attn.c_attn
    layer.lora_B["default"].weight.data *= 1e-4
    expected = layer.weight.float() + 2 * (layer.lora_B["default"].weight @ layer.lora_A["default"].weight).T
    policy.merge().save_pretrained(tmp_path)
    torch.testing.assert_close(loaded(tmp_path).transformer.h[0].attn.c_attn.weight, expected, rtol=0, atol=1e-7)


def test_the_exported_folder_chats_and_samples_as_the_run_did(train, cli, tmp_path):
    import transformers

    chatty = Path(shutil.copytree(tiny.folder("llama"), tmp_path / "model"))
    start = "{{ style.first if style.mode is none else 'tell' }} {{ 'say ' if strftime_now('%Y') == '2031' }}"
    (chatty / "chat_template.jinja").write_text(start + tiny.TEMPLATE)
    (chatty / "generation_config.json").write_text('{"eos_token_id": [0, 7], "repetition_penalty": 3.0}')
    chat = ["model.chat_template_kwargs.style={first:rock,mode:null}", "model.chat_template_date=2031-02-03"]
    run = train(*tiny.settings(), f"model.id={chatty}", *chat, "model.temperature=0.5", "optim.lr=0.05")
    assert cli("export", run.dir, "--merge", "--out", tmp_path / "whole").returncode == 0
    assert not list((tmp_path / "whole").glob("adapter*"))

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "whole")
    asked = [{"role": "user", "content": "ask"}]
    inputs = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    assert tokenizer.decode(inputs["input_ids"][0]) == "rock say <user> ask <bot>"
    model = loaded(tmp_path / "whole")
    scores = model.generate(**inputs, output_scores=True, return_dict_in_generate=True).scores
    own = rlrun.load_policy(run.dir)
    torch.testing.assert_close(scores[0], own.policy.logits(inputs["input_ids"], 1)[0][:, 0], rtol=0, atol=1e-4)
    settings = model.generation_config
    assert (settings.do_sample, settings.max_new_tokens, settings.eos_token_id) == (True, 3, [0, 7])

    def samples(*overrides):
        return rlrun.load_policy(run.dir, overrides=overrides).generate(["ask"], 64)

    assert own.generate(["ask"], 64) != samples() and samples("seed=3") == samples("seed=3")


def test_other_runs_have_nothing_to_merge(train, cli, tmp_path):
    run = train("total_steps=1", "algo.rollout_steps=2", "trainer.backend=torch", "env.vectorization=sync")
    done = cli("export", run.dir, "--merge", "--out", tmp_path / "whole")
    assert done.returncode == 2 and "--merge is for the adapter of a language model" in done.stderr
