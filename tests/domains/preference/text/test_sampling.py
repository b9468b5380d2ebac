"""Sampling, the mixture and the loss, against hand-worked values and transformers' plain forward pass."""

import itertools
import math

import numpy as np
import pytest
import torch

from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.collect.rollout import make_batch
from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.keys import LanguageModel
from rlrun.domains.preference.text.nash import LeaveOneOut, text_rollout
from rlrun.domains.preference.text.policy import PREVIOUS, PROMPT, LanguagePolicy, language_policy, text_spec
from rlrun.domains.preference.text.pretrained import ModelSource
from rlrun.domains.preference.text.sampling import Completions, geometric_mixture, sample
from rlrun.domains.preference.text.tokens import PAD, ChatTemplate, left_padded
from rlrun.errors import UsageError
from rlrun.optim.parameters import FlatParameters
from tests.domains.preference.text import tiny

PROMPTS = [[4], [5, 6, 4, 1], [4], [6, 6], [5, 6, 4, 1], [0, 4]]


def moved_policy(kind="gpt2", **keys):
    """A policy that is far from its reference."""
    policy = language_policy(LanguageModel(**{"id": str(tiny.folder(kind))} | keys), text_spec(len(tiny.WORDS)), False)
    noise = torch.Generator().manual_seed(0)
    for weight in policy.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn(weight.shape, generator=noise)
    return policy


@torch.no_grad()
def plain(network, tokens):
    """[L, V], from one unpadded text and without a cache."""
    return network(input_ids=torch.tensor([tokens])).logits[0].log_softmax(-1).double().numpy()


def pretrained(kind):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(tiny.folder(kind))


def by_row(array):
    """A rollout's [T, N, 1, ...] as [N, T, ...]."""
    return torch.tensor(array[:, :, 0]).transpose(0, 1)


def test_the_mixture_by_hand():
    policy, reference = torch.tensor([[0.8, 0.2]] * 3).log(), torch.tensor([[0.1, 0.9]] * 3).log()
    mixed = geometric_mixture(policy, reference, torch.tensor([0.0, 0.5, 1.0])).exp()
    # The odds are the root of 4 × 1/9, which is 2/3.
    assert mixed[:, 0].tolist() == pytest.approx([0.8, 0.4, 0.1])


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("gpt2", {}),
        ("llama", {"batch_size": 5}),
        ("llama", {"lora_rank": None}),
        ("mamba", {"lora_targets": ["x_proj"]}),
        ("rwkv", {}),
        ("bart", {}),
        ("opt", {"lora_targets": ["all-linear"]}),
        ("olmoe", {"lora_targets": ["all-linear"]}),
        ("qwen3_moe", {"lora_targets": ["all-linear"]}),
        ("qwen3_moe", {}),
    ],
)
def test_padding_the_cache_and_ended_rows_change_no_probability(kind, keys):
    policy, reference = moved_policy(kind, **keys), pretrained(kind)
    prompts = PROMPTS * 2
    weights, measured = np.repeat([0.0, 0.3, 1.0], 4), np.arange(12) % 4 != 3
    drawn = sample(policy, prompts, weights, measured, 6, np.random.default_rng(1))
    noise = np.random.default_rng(1).random((12, 6))
    assert len(set(drawn.lengths)) > 1
    for row, (prompt, length) in enumerate(zip(prompts, drawn.lengths, strict=True)):
        tokens = drawn.tokens[row, :length].tolist()
        assert 0 not in tokens[:-1] and (tokens[-1] == 0 or length == 6)
        own, theirs = (plain(model, prompt + tokens)[len(prompt) - 1 : -1] for model in (policy.network, reference))
        mixed = np.exp((1 - weights[row]) * own + weights[row] * theirs).cumsum(1)
        assert tokens == (mixed < noise[row, :length, None] * mixed[:, -1:]).sum(1).tolist()
        expected = [own[range(length), tokens], theirs[range(length), tokens], (np.exp(own) * (own - theirs)).sum(1)]
        for found, values in zip((drawn.log_probs, drawn.reference_log_probs, drawn.kl), expected, strict=True):
            assert found[row, :length] == pytest.approx(values * measured[row], abs=1e-4)

    # An update sees the probabilities that were sampled with, and has a gradient.
    rollout = text_rollout(left_padded(prompts), drawn, np.linspace(0, 1, 12), kl_coef=0.0)
    decision = policy.decide(
        {PROMPT: torch.tensor(rollout.static[PROMPT])}, {PREVIOUS: by_row(rollout.obs[PREVIOUS])}, None
    )
    log_probs = decision.distribution.log_prob(by_row(rollout.actions)) * by_row(rollout.valid)
    torch.testing.assert_close(log_probs[measured], by_row(rollout.log_probs)[measured], atol=1e-4, rtol=0)
    log_probs.sum().backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in policy.parameters())


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_prompt_is_read_once_and_then_one_token_a_pass_for_both_networks(kind):
    policy, shapes = moved_policy(kind), []
    policy.codec.ends = []
    policy.network.get_input_embeddings().register_forward_pre_hook(lambda _, ids: shapes.append(ids[0].shape))
    sample(policy, [[5, 6, 4]] * 4, 0.5, False, 3, np.random.default_rng(0))
    assert shapes == [(2, 3), (8, 1), (8, 1)]


def worked_rollout(prompts=((4,), (4,))):
    """Two samples: one of two tokens that won with 0.9, and one of a single token that won with 0.3."""
    log_probs, reference = np.log([[0.5, 0.4], [0.2, 1]]), np.log([[0.25, 0.8], [0.1, 1]])
    completions = Completions(np.array([[1, 0], [0, PAD]]), log_probs, reference, np.zeros((2, 2)))
    return text_rollout(left_padded(prompts), completions, np.array([0.9, 0.3]), kl_coef=0.1)


def test_the_advantages_and_the_loss_by_hand():
    policy, penalty = moved_policy(), 0.1 * math.log(2)
    # Returns from each token on: 0.4 - penalty + penalty, then 0.4 + penalty; and -0.2 - penalty.
    alone = np.array([0.4, 0.4 + penalty, -0.2 - penalty])
    together = np.array([0.6 + penalty, 0.6 + 2 * penalty, -0.6 - penalty])
    for samples, advantages, prompts in ((1, alone, [[4], [5, 6]]), (2, together, [[4], [4]])):
        rollout = worked_rollout(prompts)
        first, second = plain(policy.network, [*prompts[0], 1]), plain(policy.network, prompts[1])
        log_probs = [first[-2, 1], first[-1, 0], second[-1, 0]]
        batch = make_batch(rollout, LeaveOneOut(samples).estimate(rollout))
        losses = TorchBackend(policy, FlatParameters(policy), Objective()).gradients(batch, np.arange(2))
        assert losses["policy"] == pytest.approx(-(advantages @ log_probs) / 2, abs=1e-5)


@pytest.mark.parametrize("samples", [1, 2])
def test_the_expected_gradient_is_that_of_the_penalised_preference(samples):
    """Over all completions of a table of two tokens, of which 0 ends a text."""
    logits = torch.tensor([[0.3, -0.2], [0.5, 1.0]], dtype=torch.float64, requires_grad=True)
    texts, wins = np.array([[0, PAD], [1, 0], [1, 1]]), np.array([0.2, 0.9, 0.6])
    valid = torch.tensor(texts != PAD)
    own = logits.log_softmax(1)[[0, 1], texts] * valid  # [3, 2]
    reference = torch.tensor([[0.7, 0.3], [0.4, 0.6]]).log()[[0, 1], texts] * valid
    chances = own.sum(1).exp()
    objective = chances @ (torch.tensor(wins) - 0.3 * (own - reference).sum(1))
    estimate = 0
    for rows in map(list, itertools.product(range(3), repeat=samples)):
        drawn = Completions(texts, own.detach().numpy(), reference.numpy(), texts * 0).take(rows)
        rollout = text_rollout(np.zeros((samples, 1)), drawn, wins[rows], 0.3)
        advantages = torch.tensor(LeaveOneOut(samples).estimate(rollout).advantages[..., 0].T)
        total = (advantages * own[rows, : advantages.shape[1]]).sum()
        estimate += chances[rows].prod().detach() * total / valid[rows].sum()
    found, exact = (torch.autograd.grad(value, logits, retain_graph=True)[0] for value in (estimate, objective))
    torch.testing.assert_close(found, exact, atol=1e-6, rtol=0)


def test_prompts_go_through_the_chat_template_and_long_ones_keep_their_end():
    talk = Prompt.of([{"role": "user", "content": "ask"}, {"role": "assistant", "content": "say"}] * 2)
    chat, bare = moved_policy("llama").codec, moved_policy("llama", chat_template=False).codec
    assert chat.encode([Prompt("ask tell"), talk], room=5) == ([[7, 4, 5, 8], [7, 4, 8, 6, 8]], 1)
    assert bare.encode([Prompt("ask tell \ud83d")], room=5) == ([[4, 5, 9]], 0)
    assert (chat.decode([7, 4, 8], [1, 2, 0, PAD]), bare.decode([4], [1, 2, 0])) == ("rock paper", " rock paper")
    assert chat.room(512, 4) == 20


def test_a_chat_template_gets_its_variables_and_the_stored_date():
    def rendered(**keys):
        tokenizer, model = tiny.tokenizer(), LanguageModel(**keys)
        tokenizer.chat_template = (
            "\n{% set style = '%-d %b %Y' %}{% if strftime_now is defined %}{{ strftime_now(style) + '.' }}{% endif %}"
            "{% if enable_thinking is defined and enable_thinking is false %} No thinking.{% endif %}"
        )
        template = ChatTemplate(ModelSource("a/b", "model.id"), tokenizer, model.today(), model.chat_template_kwargs)
        return template.render(Prompt("ask").conversation(), add_generation_prompt=True)

    assert rendered() == "\n26 Jul 2024."
    keys = {"chat_template_date": "2031-02-03", "chat_template_kwargs": {"enable_thinking": False}}
    assert rendered(**keys) == "\n3 Feb 2031. No thinking."
    with pytest.raises(UsageError, match="Did you mean enable_thinking"):
        rendered(chat_template_kwargs={"enable_thinkng": False})
    with pytest.raises(UsageError, match="needs a chat template"):
        moved_policy(chat_template_kwargs={"enable_thinking": False})


def test_the_batch_size_bounds_an_update_and_leaves_its_gradient():
    rollout, sizes, gradients = worked_rollout(), [], []
    batch = make_batch(rollout, LeaveOneOut(2).estimate(rollout))
    policy = moved_policy()
    policy.network.get_input_embeddings().register_forward_pre_hook(lambda _, ids: sizes.append(len(ids[0])))
    flat = FlatParameters(policy)
    for batch_size in (2, 1):
        policy.batch_size = batch_size
        TorchBackend(policy, flat, Objective()).gradients(batch, np.arange(2))
        gradients.append(flat.gradients.clone())
    assert sizes == [2, 1, 1]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("device", "prompt", "passes"), [("cpu", 20, 15), ("cuda", 20, 1), ("cuda", 488, 4)])
def test_a_gpu_backpropagates_a_large_vocabulary_together_unless_prompts_are_long(monkeypatch, device, prompt, passes):
    policy = moved_policy()
    policy.spec = text_spec(150_000)
    monkeypatch.setattr(LanguagePolicy, "device", torch.device(device))
    assert policy.backward_passes(16, 24, {PROMPT: np.zeros((16, prompt))}) == passes
