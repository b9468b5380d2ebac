"""Between text and tokens: chat templates, over-long prompts, padding and end tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlrun.domains.preference.rows import LAST_TURN, Prompt, transcript
from rlrun.domains.preference.text.pretrained import Source, context_length, encodable
from rlrun.errors import UsageError

PAD = -1  # no token's number, so that a model needs no padding token and may use its end token as one
CONTEXT_TOKENS = 4  # of the prompt, which decide whether a completion begins with a space

Tokens = Sequence[int]


class Codec:
    """A model's tokenizer, with what rlrun must know of the model to use it."""

    def __init__(self, source: Source, model: Any, chat_template: bool | None) -> None:
        self.source, self.tokenizer = source, source.tokenizer()
        self.context = context_length(model.config)
        self.vocabulary = model.get_input_embeddings().weight.shape[0]
        if chat_template and not self.tokenizer.chat_template:
            raise UsageError(f"{source} has no chat template, so model.chat_template cannot be true.")
        self.chat = bool(self.tokenizer.chat_template) and chat_template is not False
        ends = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.ends = sorted(ends - {None})

    def room(self, max_prompt_tokens: int, max_new_tokens: int) -> int:
        """How many tokens a prompt may have."""
        if max_new_tokens >= self.context:
            raise UsageError(
                f"{self.source} reads {self.context:,} tokens in all, which leaves no room for a prompt. "
                f"Lower env.max_new_tokens={max_new_tokens:,}."
            )
        return min(max_prompt_tokens, self.context - max_new_tokens)

    def encode(self, prompts: Sequence[Prompt], room: int) -> tuple[list[list[int]], int]:
        """Each prompt's tokens, and how many prompts were longer than `room`.

        Those keep their end, which the completion follows, and their start token.
        """
        texts = [encodable(self._rendered(prompt)) for prompt in prompts]
        # A chat template writes the special tokens itself.
        whole = self.tokenizer(texts, add_special_tokens=not self.chat, verbose=False)["input_ids"]
        start, encoded = self.tokenizer.bos_token_id, []
        for prompt, tokens in zip(prompts, whole, strict=True):
            if not tokens and start is None:
                raise UsageError(f"{self.source} makes no tokens of the prompt {prompt[:60]!r}.")
            if tokens and max(tokens) >= self.vocabulary:
                raise UsageError(f"The tokenizer of {self.source} gives token {max(tokens):,}, which its model lacks.")
            kept = tokens[-room:] or [start]
            encoded.append([start, *kept[1:]] if tokens[:1] == [start] and room > 1 else kept)
        return encoded, sum(len(tokens) > room for tokens in whole)

    def decode(self, prompt: Tokens, completion: Tokens) -> str:
        """The text that follows the prompt's, without the end token."""
        kept = [token for token in completion if token != PAD and token not in self.ends]
        before = [] if self.chat else list(prompt[-CONTEXT_TOKENS:])
        start, whole = self._text(before), self._text([*before, *kept])
        return whole[len(start) :] if whole.startswith(start) else self._text(kept)

    def _text(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _rendered(self, prompt: Prompt) -> str:
        if not self.chat:
            return transcript(prompt.messages) + LAST_TURN if prompt.messages else str(prompt)
        return in_chat_template(self.source, self.tokenizer, prompt.conversation(), add_generation_prompt=True)


def in_chat_template(source: Source, tokenizer: Any, messages: list[dict[str, str]], **options: bool) -> str:
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))
    except Exception as error:  # a template may raise anything, as over the order of roles
        raise UsageError(f"The chat template of {source} refuses {transcript(messages)[:80]!r}: {error}") from error


def left_padded(prompts: Sequence[Tokens]) -> np.ndarray:
    """[B, longest]: all prompts end in the last column."""
    padded = np.full((len(prompts), max(map(len, prompts))), PAD, np.int64)
    for row, tokens in zip(padded, prompts, strict=True):
        row[len(row) - len(tokens) :] = tokens
    return padded
