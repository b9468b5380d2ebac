"""A sequence classifier or reward model as a judge."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from rlrun.domains.preference.rows import Prompt
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.pretrained import Source
from rlrun.domains.preference.text.reader import Reader
from rlrun.domains.preference.text.tokens import ChatTemplate
from rlrun.errors import UsageError
from rlrun.guards.records import Fault, Record, Warn

BETTER_LABELS = ("positive", "pos")


class ClassifierJudge(Judge):
    """P(a, b) is the sigmoid of the difference of their scores: the only output, or one label's log-odds."""

    def __init__(
        self,
        source: Source,
        label: str | None,
        layout: str,
        max_tokens: int,
        device: torch.device,
        warn: Warn,
        today: datetime | None = None,
    ) -> None:
        self.source, self.warn = source, warn
        self.reader = Reader(source, "AutoModelForSequenceClassification", "a classifier", max_tokens, device)
        self.label = _label_index(source, self.reader.model.config.id2label, label)
        tokenizer = self.reader.tokenizer
        self.layout = layout if layout != "auto" else "chat" if tokenizer.chat_template else "joined"
        if self.layout == "chat" and not tokenizer.chat_template:
            raise UsageError(f"{source} has no chat template, so env.judge_input cannot be chat.")
        self.chat = ChatTemplate(source, tokenizer, today, {}) if self.layout == "chat" else None
        tokenizer.truncation_side = "right" if self.layout == "completion" else "left"  # the prompt goes first

    def __call__(self, prompts: Sequence[Prompt], firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        sides = [[self._shown(*pair) for pair in zip(prompts, side, strict=True)] for side in (firsts, seconds)]
        distinct = list(dict.fromkeys(sides[0] + sides[1]))
        scores, cut = self.reader.read(list(zip(*distinct, strict=True)), self._scores, self.layout != "chat")
        if not np.isfinite(scores).all():
            message = f"{self.source} gave a score that is not finite."
            raise Fault(Record("judge_output", message, "Check the classifier's weights.", "judge", "env.judge"))
        if cut:
            message = f"{cut} of {len(distinct)} texts of one batch were cut to {self.reader.max_tokens:,} tokens."
            hint = "Raise env.judge_max_tokens, if the classifier reads more."
            self.warn(Record("long_answers", message, hint, "env", "env.judge_max_tokens"))
        score = dict(zip(distinct, scores.tolist(), strict=True))
        return expit(np.array([score[first] - score[second] for first, second in zip(*sides, strict=True)]))

    def _shown(self, prompt: Prompt, completion: str) -> tuple[str, ...]:
        if self.chat:
            messages = [*prompt.conversation(), {"role": "assistant", "content": completion}]
            return (self.chat.render(messages, add_generation_prompt=False),)
        if self.layout == "joined":
            return (prompt + " " * (prompt[-1:].strip() != "" and completion[:1].isalnum()) + completion,)
        return (str(prompt), completion) if self.layout == "pair" else (completion,)

    def _scores(self, outputs: Any, _: Tensor) -> Tensor:
        logits = outputs.logits
        if logits.shape[1] == 1:
            return logits[:, 0]
        others = torch.cat([logits[:, : self.label], logits[:, self.label + 1 :]], 1)
        return logits[:, self.label] - others.logsumexp(1)


def _label_index(source: Source, labels: dict[int, str], wanted: str | None) -> int:
    if len(labels) == 1 and wanted is None:
        return 0
    for index, name in labels.items():
        if name.lower() in (BETTER_LABELS if wanted is None else [wanted.lower()]):
            return index
    problem = "Say which is better with env.judge_label" if wanted is None else f"env.judge_label={wanted} is none"
    raise UsageError(f"{source} has the labels {', '.join(list(labels.values())[:30])}. {problem}.")
