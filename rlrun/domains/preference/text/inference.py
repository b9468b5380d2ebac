"""Using a trained language model: what `rlrun.load_policy` returns, and `rlrun export`."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.domains.preference.text.policy import LanguagePolicy
from rlrun.domains.preference.text.pretrained import quietly, transformers
from rlrun.domains.preference.text.sampling import sample
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.errors import UsageError, to_stderr
from rlrun.seeding import generator
from rlrun.training.saved import SavedRun

Messages = Sequence[Mapping[str, str]]
MODEL_CARD = "README.md"  # peft writes an empty form


class TrainedLanguageModel:
    """A run's language model. Its samples are fresh at each load, unless the overrides give a `seed`."""

    def __init__(self, saved: SavedRun) -> None:
        policy = saved.policies(device=saved.device)[SOLE_POLICY]
        env = saved.config.env
        assert isinstance(policy, LanguagePolicy) and isinstance(env, TextEnv)
        policy.mixed_precision = saved.config.trainer.precision == "bf16-mixed"
        self.policy = policy
        self._env = env
        is_seeded = "seed" in saved.overridden
        self._rng = generator(saved.config.seed, "generate") if is_seeded else np.random.default_rng()

    def generate(self, prompts: Sequence[str | Messages], samples: int = 1, reference: bool = False) -> list[list[str]]:
        """`samples` completions of each prompt, without the prompt. A prompt is a text or a list of messages."""
        if isinstance(prompts, str) or not prompts or samples < 1:
            raise ValueError("Give a list of one or more prompts, and ask for at least one sample.")
        codec = self.policy.codec
        env = self._env
        room = codec.room(env.max_prompt_tokens, env.max_new_tokens)
        tokens, cut = codec.encode([_as_prompt(prompt) for prompt in prompts], room)
        if cut:
            to_stderr(f"Warning: {cut:,} of {len(prompts):,} prompts keep only their last {room:,} tokens.")
        repeated = [prompt for prompt in tokens for _ in range(samples)]
        with self.policy.without_supervised():
            completions = sample(self.policy, repeated, float(reference), False, env.max_new_tokens, self._rng)
        texts = completions.texts(self.policy, repeated)
        return [texts[start : start + samples] for start in range(0, len(texts), samples)]

    def act(self, obs: str | Messages) -> str:
        """One sampled completion of one prompt."""
        return self.generate([obs])[0][0]


def _as_prompt(prompt: str | Messages) -> Prompt:
    return Prompt(prompt) if isinstance(prompt, str) else Prompt.of([dict(message) for message in prompt])


def export_model(
    saved: SavedRun, out: Path, agent: str | None, probabilities: bool, merge: bool
) -> list[dict[str, Any]]:
    """Write a run's adapter, or its whole model, as a folder that peft or transformers loads without rlrun."""
    if agent or probabilities:
        raise UsageError(f"{'--agent' if agent else '--probabilities'} does not apply to a language model.")
    if out.suffix == ".onnx" or out.is_file():
        raise UsageError(f"A language model is exported to a folder, as in --out adapter, and not to {out}.")
    if (out / "config.json").exists():
        raise UsageError(f"{out} already holds a model, which this would spoil. Choose another folder.")
    policy = saved.policies()[SOLE_POLICY]
    assert isinstance(policy, LanguagePolicy)
    is_adapter = policy.frozen is None and not merge
    if not is_adapter and (out / "adapter_config.json").exists():
        raise UsageError(f"{out} holds an adapter, which transformers would load with this. Choose another folder.")
    codec = policy.codec
    codec.tokenizer.chat_template = codec.chat and codec.chat.standalone()
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as draft, quietly(), warnings.catch_warnings(action="ignore"):
            network: Any = policy.merge() if merge and policy.frozen is None else policy.network
            if is_adapter:
                # The embeddings are never resized, and peft would ask the hub whether they were.
                network.save_pretrained(draft, save_embedding_layers=False)
            else:
                network.generation_config = _generation_config(policy, saved.config.env)
                network.save_pretrained(draft)
            codec.tokenizer.save_pretrained(draft)
            names = sorted(set(os.listdir(draft)) - {MODEL_CARD})
            for name in names:
                Path(draft, name).replace(out / name)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror or error}.") from error
    return [{"file": str(out / name), "agents": [], "inputs": [], "outputs": []} for name in names]


def _generation_config(policy: LanguagePolicy, env: Any) -> Any:
    """With these, `generate` samples as the run did: from the whole vocabulary, and with no penalties."""
    tokenizer = policy.codec.tokenizer
    ends = policy.codec.ends
    return transformers().GenerationConfig(
        do_sample=True,
        temperature=policy.temperature,
        top_k=0,
        max_new_tokens=env.max_new_tokens,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=ends or None,
        pad_token_id=next(iter(ends), None) if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
    )
