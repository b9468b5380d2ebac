"""Loading from the Hugging Face hub or a folder, with a short reason for whatever cannot be loaded."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.config.keys import Need
from rlrun.config.memory import refuse_beyond_memory
from rlrun.errors import UsageError, require

NO_LIMIT = 1_000_000  # a tokenizer without a limit reports a huge one
POOLER = "pooler."  # an encoder's, which nothing here uses, so that it may be left random
ALIGNMENT = 16  # bytes
FINGERPRINTED = 64  # numbers of each tensor
BATCH_TOKENS = 2_048


def transformers() -> Any:
    """The library, or a UsageError that names the extra."""
    return require("transformers", "text", "A language model")


@dataclass(frozen=True)
class ModelSource:
    """A pretrained model, as the config key `key` names it."""

    name: str
    key: str
    trust_remote_code: bool = False
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.key}={self.name}"

    def config(self) -> Any:
        """The model's configuration, without its weights."""
        with self.loading():
            return transformers().AutoConfig.from_pretrained(self.name, **self._options)

    def tokenizer(self) -> Any:
        """The model's tokenizer."""
        with self.loading():
            tokenizer = transformers().AutoTokenizer.from_pretrained(self.name, **self._options)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # as it comes from a folder without its files
            raise UsageError(f"{self} has no tokenizer. Save one there, with tokenizer.save_pretrained.")
        return tokenizer

    def model(self, auto: str, what: str, dtype: torch.dtype = torch.float32, copies: int = 1) -> Any:
        """`auto` names one of transformers' Auto classes. Training will hold `copies` of the weights."""
        config = self.config()
        kind = getattr(transformers(), auto)
        with self.loading(what):
            with torch.device("meta"):  # sized before anything is downloaded
                empty = kind.from_config(config, trust_remote_code=self.trust_remote_code)
            count = sum(parameter.numel() for parameter in empty.parameters())
            refuse_beyond_memory([Need(f"{self}, with {count:,} weights,", count * dtype.itemsize * copies)])
            model, found = kind.from_pretrained(self.name, dtype=dtype, output_loading_info=True, **self._options)
        if missing := sorted(name for name in found["missing_keys"] if not name.startswith(POOLER)):
            raise UsageError(f"{self} is not {what}: it has no weights for {', '.join(missing[:3])}.")
        for weight in model.parameters():
            if weight.data_ptr() % ALIGNMENT:  # mapped from a file, where the CPU multiplies it more slowly
                weight.data = weight.data.clone()
        return model.eval().requires_grad_(False)

    @property
    def _options(self) -> dict[str, Any]:
        # Stated either way: left out, transformers would ask on the terminal.
        return {"trust_remote_code": self.trust_remote_code, "revision": self.revision or "main"}

    @contextlib.contextmanager
    def loading(self, what: str = "a model that transformers knows") -> Iterator[None]:
        """Turn any failure of the block into a UsageError that names the key and the cause."""
        folder = Path(self.name).expanduser()
        if self.name.startswith(("/", ".", "~")) and not folder.is_dir():
            raise UsageError(f"{self}: there is no such folder.")
        if folder.is_dir() and not (folder / "config.json").is_file():
            if (folder / "adapter_config.json").is_file():
                raise UsageError(f"{self} is an adapter. Name its base model, and go on from a run with init_from=RUN.")
            raise UsageError(f"{self} has no config.json. Write the folder with save_pretrained.")
        try:
            with quietly():
                yield
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            raise UsageError(self._reason(error, what)) from error

    def _reason(self, error: Exception, what: str) -> str:
        text = " ".join(str(error).split())
        if "trust_remote_code" in text:
            permission = f"{self.key.partition('.')[0]}.trust_remote_code=true"
            return f"{self} comes with Python code of its own. If you have read and trust it, set {permission}."
        if "Unrecognized configuration class" in text:
            return f"{self} is not {what}: {text.partition('. ')[0]}."
        if isinstance(error, OSError) and not Path(self.name).is_dir():
            return f"{self} is no folder, and the Hugging Face hub did not give it: {text[:300]}"
        return f"Cannot load {self}: {type(error).__name__}: {text[:300]}"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' reports, which the errors here replace. A download still shows its progress."""
    logging = transformers().logging
    level = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def fingerprint_of(model: Any) -> bytes:
    """From numbers spread over every tensor, as bfloat16 so that it is the same for either model.dtype."""
    digest = hashlib.sha256()
    for _, weight in sorted(item for item in model.named_parameters() if not item[0].startswith(POOLER)):
        spread = weight.detach().reshape(-1)[:: max(weight.numel() // FINGERPRINTED, 1)]
        digest.update(spread.bfloat16().float().contiguous().numpy().tobytes())
    return digest.digest()


def context_length(config: Any) -> int:
    """The most tokens that a model of this configuration reads."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or NO_LIMIT


def encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which tokenizers refuse."""
    return text.encode(errors="replace").decode()


class BatchedEncoder:
    """`auto` names one of transformers' Auto classes, and `what` says what the model must be."""

    def __init__(self, source: ModelSource, auto: str, what: str, max_tokens: int, device: torch.device) -> None:
        self.source = source
        self.device = device
        model = source.model(auto, what)
        self.fingerprint = fingerprint_of(model).hex()
        self.model = model.to(device)
        self.tokenizer = source.tokenizer()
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
        results = []
        start = 0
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
