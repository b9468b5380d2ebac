"""Tiny pretrained models that the tests build themselves, and judges of their texts."""

import functools
import tempfile
from pathlib import Path

import torch

WORDS = ["<end>", "rock", "paper", "scissors", "ask", "tell", "say", "<user>", "<bot>", "<unk>"]
TEMPLATE = (
    "{% for m in messages %}{{ '<bot>' if m.role == 'assistant' else '<user>' }} {{ m.content }} {% endfor %}"
    "{% if add_generation_prompt %}<bot>{% endif %}"
)
PROMPTS = ["ask", "tell", "say", "ask tell", "say say ask", "tell ask say rock"]
# P(row is preferred to column). The margins are unequal, so the equilibrium is far from uniform.
BEATS = {("paper", "rock"): 0.65, ("scissors", "paper"): 0.95, ("rock", "scissors"): 0.7}
THROWS = ("rock", "paper", "scissors")
_HOME = tempfile.TemporaryDirectory(prefix="rlrun-tiny-")


def tokenizer(chat=False):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = TEMPLATE if chat else None
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", chat_template=template)


def place(kind="gpt2", seed=0):
    return Path(_HOME.name) / f"{kind}{seed}"


@functools.cache
def folder(kind="gpt2", seed=0):
    """A saved model: `gpt2`, `llama` (which chats), or another of the `builders`."""
    import transformers as t

    small = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 1, "initializer_range": 0.2}
    attending = small | {"num_attention_heads": 2, "max_position_embeddings": 24}
    ends = {"bos_token_id": None, "eos_token_id": 0}
    bert = functools.partial(t.BertConfig, **attending, intermediate_size=16)
    experts = (
        attending
        | ends
        | {"intermediate_size": 8, "num_key_value_heads": 2, "num_experts": 4, "num_experts_per_tok": 2}
    )
    bart = {
        "vocab_size": len(WORDS),
        "d_model": 16,
        "decoder_layers": 1,
        "decoder_attention_heads": 2,
        "decoder_ffn_dim": 16,
    }
    bart |= {"encoder_layers": 1, "init_std": 0.2, "forced_eos_token_id": None}
    builders = {
        "gpt2": lambda: t.GPT2LMHeadModel(t.GPT2Config(**attending, **ends)),
        "llama": lambda: t.LlamaForCausalLM(t.LlamaConfig(**attending, **ends, intermediate_size=16)),
        "mamba": lambda: t.MambaForCausalLM(t.MambaConfig(**small, **ends)),
        "rwkv": lambda: t.RwkvForCausalLM(t.RwkvConfig(**small | {"num_hidden_layers": 2}, **ends)),
        "bart": lambda: t.BartForCausalLM(t.BartConfig(**ends, **bart)),
        "opt": lambda: t.OPTForCausalLM(t.OPTConfig(**attending, **ends, ffn_dim=16, init_std=0.2)),
        "olmoe": lambda: t.OlmoeForCausalLM(t.OlmoeConfig(**experts)),
        "qwen3_moe": lambda: t.Qwen3MoeForCausalLM(t.Qwen3MoeConfig(**experts, moe_intermediate_size=8)),
        "bert": lambda: t.BertModel(bert()),
        "masked": lambda: t.BertForMaskedLM(bert()),
        "classifier": lambda: t.BertForSequenceClassification(bert(id2label={0: "POSITIVE", 1: "NEGATIVE"})),
    }
    path = place(kind, seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        builders[kind]().save_pretrained(path)
    tokenizer(chat=kind == "llama").save_pretrained(path)
    return path


@functools.cache
def prompts_file():
    path = Path(_HOME.name) / "prompts.txt"
    path.write_text("\n".join(PROMPTS))
    return path


@functools.cache
def answers_file():
    path = Path(_HOME.name) / "answers.csv"
    path.write_text("\n".join(["prompt,completion", *(f"{prompt},rock" for prompt in PROMPTS)]))
    return path


def settings(kind="gpt2", judge="more_rock", build=True):
    """The overrides of a run of a few tiny iterations. Without `build`, they import no transformers."""
    sizes = ["env.max_new_tokens=3", "env.num_envs=2", "env.samples=2", "total_steps=8"]
    judging = [f"env.judge={__name__}:{judge}"] if judge else []
    return [
        "env=text",
        f"model.id={folder(kind) if build else place(kind)}",
        f"env.data={prompts_file()}",
        *judging,
        *sizes,
    ]


def more_rock(prompts, firsts, seconds):
    gaps = [first.count("rock") - second.count("rock") for first, second in zip(firsts, seconds, strict=True)]
    return torch.sigmoid(2.0 * torch.tensor(gaps))


def cyclic_preference(first, second):
    """Between the last words. A throw beats anything else."""
    first, second = (["", *text.split()][-1] for text in (first, second))
    if first in THROWS and second in THROWS:
        return BEATS.get((first, second), 1 - BEATS.get((second, first), 0.5))
    return 0.5 + 0.4 * ((first in THROWS) - (second in THROWS))


def cyclic(prompts, firsts, seconds):
    return list(map(cyclic_preference, firsts, seconds))


def longer(prompts, firsts, seconds):
    return [0.5 + 0.4 * ((len(a) > len(b)) - (len(a) < len(b))) for a, b in zip(firsts, seconds, strict=True)]
