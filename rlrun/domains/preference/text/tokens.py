"""Between text and tokens: chat templates, over-long prompts, padding and end tokens."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from rlrun.domains.preference.data import LAST_TURN, Message, Prompt, transcript
from rlrun.domains.preference.text.keys import LanguageModel
from rlrun.domains.preference.text.pretrained import ModelSource, context_length, encodable
from rlrun.errors import UsageError, did_you_mean
from rlrun.tables import printable

PAD = -1  # no token's number, so that a model needs no padding token and may use its end token as one
CONTEXT_TOKENS = 4  # of the prompt, which decide whether a completion begins with a space
RESERVED = ("messages", "add_generation_prompt")  # the variables of a chat template that rlrun sets
# A macro that hides transformers' function of the same name, since a template can be given no function.
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set text = namespace(value=format) %}"
    "{% for code, field in rlrun_today.items() %}{% set text.value = text.value.replace(code, field) %}{% endfor %}"
    "{{ text.value }}{% endmacro +%}"
)

# Text that follows a prompt without a space.
JOINS_ON = re.compile(r"\s|[.,;:!?)](?!\d)")

Tokens = Sequence[int]


class ChatTemplate:
    """A tokenizer's chat template, with the user's variables, on a day that does not change."""

    def __init__(
        self, source: ModelSource, tokenizer: Any, today: datetime | None, variables: Mapping[str, Any]
    ) -> None:
        self.source = source
        self.tokenizer = tokenizer
        self.variables = dict(variables)
        with source.loading():
            self.template: str = tokenizer.get_chat_template(tools=variables.get("tools"))
        words = set(re.findall(r"\w+", self.template)) - set(RESERVED)
        for name in variables:
            if name not in words:
                raise UsageError(
                    f"model.chat_template_kwargs.{name} is no variable that the chat template of {source} takes."
                    + did_you_mean(str(name), words)
                )
        if today and "strftime_now" in words:
            self.template = FIXED_CLOCK + self.template
            codes = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcdDeFHIjmMpRSTuwxXyYzZ"]
            self.variables["rlrun_today"] = {code: today.strftime(code) for code in codes}

    def standalone(self) -> str:
        """The template with the variables as its defaults, so that it gives the same text without rlrun."""
        unset = "{{% if {0} is not defined or {0} is none %}}{{% set {0} = {1!r} %}}{{% endif +%}}"
        return "".join(unset.format(*variable) for variable in self.variables.items()) + self.template

    def render(self, messages: list[Message], add_generation_prompt: bool) -> str:
        """The conversation as text, with its special tokens."""
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages,
                chat_template=self.template,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **self.variables,
            )
        except Exception as error:  # a template may raise anything, as over the order of roles
            refused = f"{transcript(messages)[:80]!r}: {printable(str(error))}"
            raise UsageError(f"The chat template of {self.source} refuses {refused}") from error
        return text


class TextCodec:
    """A model's tokenizer, with what rlrun must know of the model to use it."""

    def __init__(self, source: ModelSource, model: Any, keys: LanguageModel) -> None:
        self.source = source
        self.tokenizer = source.tokenizer()
        self.context = context_length(model.config)
        self.vocabulary = model.get_input_embeddings().weight.shape[0]
        if keys.chat_template and not self.tokenizer.chat_template:
            raise UsageError(f"{source} has no chat template, so model.chat_template cannot be true.")
        self.chat: ChatTemplate | None = None
        if self.tokenizer.chat_template and keys.chat_template is not False:
            self.chat = ChatTemplate(source, self.tokenizer, keys.today(), keys.chat_template_kwargs)
        elif keys.chat_template_kwargs:
            why = "model.chat_template is false" if self.tokenizer.chat_template else f"{source} has none"
            raise UsageError(f"model.chat_template_kwargs needs a chat template, and {why}.")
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
        start = self.tokenizer.bos_token_id
        encoded = []
        for prompt, tokens in zip(prompts, whole, strict=True):
            if not tokens and start is None:
                raise UsageError(f"{self.source} makes no tokens of the prompt {prompt[:60]!r}.")
            self._check_known(tokens)
            kept = tokens[-room:] or [start]
            encoded.append([start, *kept[1:]] if tokens[:1] == [start] and room > 1 else kept)
        return encoded, sum(len(tokens) > room for tokens in whole)

    def encode_answers(self, examples: Sequence[tuple[Prompt, str]]) -> list[list[int]]:
        """The tokens that the model would have to write after each prompt to give its answer, with the end token."""
        starts = [self._rendered(prompt) for prompt, _ in examples]
        rests = [self._continuation(start, *example) for start, example in zip(starts, examples, strict=True)]
        wholes = [start + rest for start, rest in zip(starts, rests, strict=True)]
        columns = (
            self.tokenizer(list(map(encodable, texts)), add_special_tokens=False, verbose=False)["input_ids"]
            for texts in (starts, rests, wholes)
        )
        end = self.ends[:1] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        encoded = []
        for start, alone, whole in zip(*columns, strict=True):
            # On its own, an answer may get a space before it. After the prompt, it may fuse with the last token.
            tokens = [*(whole[len(start) :] if whole[: len(start)] == start else alone), *end]
            self._check_known(tokens)
            length = next((place for place, token in enumerate(tokens, 1) if token in self.ends), None)
            encoded.append(tokens[:length])
        return encoded

    def _continuation(self, start: str, prompt: Prompt, answer: str) -> str:
        """The text that follows `start`, the rendered prompt. In a chat, it has the template's end of a turn."""
        if not self.chat:
            return answer if start[-1:].isspace() or JOINS_ON.match(answer) else f" {answer}"
        answer = answer.strip()
        messages = [*prompt.conversation(), {"role": "assistant", "content": answer}]
        whole = self.chat.render(messages, add_generation_prompt=False)
        if whole.startswith(start):
            return whole[len(start) :]
        # The template opens a new turn otherwise than a past one, as with <think>.
        return whole[whole.rindex(answer) :] if answer in whole else answer

    def _check_known(self, tokens: Tokens) -> None:
        if tokens and max(tokens) >= self.vocabulary:
            raise UsageError(f"The tokenizer of {self.source} gives token {max(tokens):,}, which its model lacks.")

    def decode(self, prompt: Tokens, completion: Tokens) -> str:
        """The text that follows the prompt's, without the end token."""
        kept = [token for token in completion if token != PAD and token not in self.ends]
        before = [] if self.chat else list(prompt[-CONTEXT_TOKENS:])
        start = self._text(before)
        whole = self._text([*before, *kept])
        return whole[len(start) :] if whole.startswith(start) else self._text(kept)

    def _text(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _rendered(self, prompt: Prompt) -> str:
        if not self.chat:
            return transcript(prompt.messages) + LAST_TURN if prompt.messages else str(prompt)
        return self.chat.render(prompt.conversation(), add_generation_prompt=True)


def left_padded(prompts: Sequence[Tokens]) -> np.ndarray:
    """[B, longest]: all prompts end in the last column."""
    padded = np.full((len(prompts), max(map(len, prompts))), PAD, np.int64)
    for row, tokens in zip(padded, prompts, strict=True):
        row[len(row) - len(tokens) :] = tokens
    return padded
