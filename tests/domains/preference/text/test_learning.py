"""What takes minutes or a download: equilibria of a tiny model, and real models. `pytest -s` shows the figures."""

import itertools
import json

import numpy as np
import pytest
import torch
from scipy.special import softmax

import rlrun
from rlrun.config.compose import compose
from tests.domains.preference.text import tiny

pytestmark = pytest.mark.slow
PROMPT = [7, 4, 8]  # "ask", in the chat template
SIZE = len(tiny.WORDS)


def completions(length):
    """Every completion of at most `length` tokens, 1 or 2. Token 0 ends one."""
    pairs = itertools.product(range(1, SIZE), range(SIZE))
    return [(0,), *pairs] if length == 2 else [(token,) for token in range(SIZE)]


@torch.no_grad()
def chances(network, texts):
    def chance(text):
        logits = network(input_ids=torch.tensor([PROMPT + list(text)])).logits[0, len(PROMPT) - 1 : -1]
        return logits.log_softmax(-1)[range(len(text)), text].sum().exp().item()

    return np.array([chance(text) for text in texts])


def equilibrium(texts, reference, mixture, kl_coef):
    """The fixed point of policy ∝ reference × exp(P(y beats the token-level mixture) / kl_coef), in small steps."""
    words = [" ".join(tiny.WORDS[token] for token in text if token) for text in texts]
    beats = np.array([[tiny.cyclic_preference(a, b) for b in words] for a in words])
    first = np.array([text[0] for text in texts])
    log_policy = np.log(reference)
    for _ in range(20_000):
        policy = softmax(log_policy)
        starts = [np.bincount(first, side) for side in (policy, reference)]
        start = starts[0] ** (1 - mixture) * starts[1] ** mixture
        rest = (policy / starts[0][first]) ** (1 - mixture) * (reference / starts[1][first]) ** mixture
        opponent = (start / start.sum())[first] * rest / np.bincount(first, rest)[first]
        target = np.log(reference) + beats @ opponent / kl_coef
        log_policy += 0.005 * (target - log_policy)
    assert np.abs(softmax(target) - policy).sum() < 1e-6
    return policy


@pytest.mark.parametrize(
    ("length", "settings"),
    [
        (1, ["optim=hybrid", "optim.lr=5e-3", "model.lora_targets=[q_proj,v_proj,lm_head]"]),
        (2, ["optim.lr=3e-3", "model.lora_rank=null", "algo.mixture=0.25"]),
    ],
)
def test_a_cyclic_judge_leads_to_the_equilibrium(train, tmp_path, length, settings):
    import transformers

    (tmp_path / "one.txt").write_text("ask")
    sizes = ["env.num_envs=8", "env.samples=16", "env.opponents=16", "model.batch_size=256", "total_steps=38400"]
    game = [f"env.data={tmp_path}/one.txt", f"env.max_new_tokens={length}", "trainer.log_every=12800"]
    run = train(*tiny.settings("llama", "cyclic"), *sizes, *game, *settings, "optim.decay_start=0")
    texts, algo = completions(length), compose([*tiny.settings(), *settings]).config.algo
    reference = chances(transformers.AutoModelForCausalLM.from_pretrained(tiny.folder("llama")), texts)
    truth = equilibrium(texts, reference, algo.mixture, algo.kl_coef)
    best_response = equilibrium(texts, reference, 1.0, algo.kl_coef)
    policy = chances(rlrun.load_policy(run.dir).policy.network, texts)
    before, baseline, after = (np.abs(side - truth).sum() / 2 for side in (reference, best_response, policy))
    print(f"total variation: reference {before:.3f}, best response to the reference {baseline:.3f}, policy {after:.3f}")
    assert after < 0.05 < min(before, baseline)


def test_distilgpt2_wins_on_held_out_prompts_and_stays_varied(tmp_path):
    result = rlrun.train(["experiment=sentiment", "logger=none", f"hydra.run.dir={tmp_path}/run"]).record["eval"]
    assert result["win_rate"] >= 0.8 and result["distinct_texts"] > 0.95 and result["distinct_bigrams"] > 0.5


def test_a_chat_model_answers_and_ends_its_turn(train, cli):
    chat = ["env=text", "model.id=HuggingFaceTB/SmolLM2-135M-Instruct", f"env.judge={tiny.__name__}:longer"]
    run = train(*chat, "env.num_envs=1", "env.max_new_tokens=4", "total_steps=4")
    asked = cli(
        "generate", run.dir, "What is the capital of France?", "model.temperature=0.01", "env.max_new_tokens=20"
    )
    assert json.loads(asked.stdout)["completions"] == [["The capital of France is Paris."]]
