"""A pretrained encoder or classifier that reads texts in batches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.domains.preference.text.pretrained import Source, context_length, encodable, fingerprint_of

BATCH_TOKENS = 2_048


class Reader:
    """`auto` names one of transformers' Auto classes, and `what` says what the model must be."""

    def __init__(self, source: Source, auto: str, what: str, max_tokens: int, device: torch.device) -> None:
        self.source, self.device = source, device
        model = source.model(auto, what)
        self.fingerprint = fingerprint_of(model).hex()
        self.model, self.tokenizer = model.to(device), source.tokenizer()
        self.max_tokens = min(max_tokens, self.tokenizer.model_max_length, context_length(self.model.config))
        # Without a padding token that the model knows, it takes one text at a time.
        padding = getattr(self.model.config.get_text_config(), "pad_token_id", None)
        self.pads = padding is not None and padding == self.tokenizer.pad_token_id
        self.tokenizer.padding_side = "right"

    @torch.no_grad()
    def read(
        self, columns: Sequence[Sequence[str]], reduce: Callable[[Any, Tensor], Tensor], special: bool = True
    ) -> tuple[np.ndarray, int]:
        """`reduce(outputs, mask)` for each text, or pair of texts from two `columns`; and how many were cut."""
        columns = [[encodable(text) for text in column] for column in columns]
        whole = self.tokenizer(*columns, add_special_tokens=special, verbose=False)["input_ids"]
        sizes = np.array([len(tokens) for tokens in whole])
        order = np.argsort(-sizes, kind="stable")
        results, start = [], 0
        while start < len(order):
            width = int(np.clip(sizes[order[start]], 1, self.max_tokens))
            rows = order[start : start + (max(BATCH_TOKENS // width, 1) if self.pads else 1)]
            inputs = self._inputs([[column[row] for row in rows] for column in columns], special)
            results.append(reduce(self.model(**inputs), inputs["attention_mask"]).float().cpu().numpy())
            start += len(rows)
        return np.concatenate(results)[np.argsort(order)], int((sizes > self.max_tokens).sum())

    def _inputs(self, columns: list[list[str]], special: bool) -> dict[str, Tensor]:
        encoded = self.tokenizer(
            *columns,
            add_special_tokens=special,
            truncation=True,
            max_length=self.max_tokens,
            padding=self.pads,
            return_attention_mask=True,
            return_tensors="pt",
        )
        inputs = {name: values.long().to(self.device) for name, values in encoded.items()}
        if not inputs["input_ids"].shape[1]:  # empty texts, from a tokenizer that adds no token of its own
            inputs = {name: values.new_zeros(len(values), 1) for name, values in inputs.items()}
        return inputs
