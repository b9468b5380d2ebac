"""Loading from the Hugging Face hub or a folder, with a short reason for whatever cannot be loaded."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rlrun.config.keys import Need
from rlrun.config.memory import refuse_beyond_memory
from rlrun.errors import UsageError, require

NO_LIMIT = 1_000_000  # a tokenizer without a limit reports a huge one
POOLER = "pooler."  # an encoder's, which nothing here uses, so that it may be left random
ALIGNMENT = 16  # bytes
FINGERPRINTED = 64  # numbers of each tensor


def transformers() -> Any:
    return require("transformers", "text", "A language model")


@dataclass(frozen=True)
class Source:
    """A pretrained model, as the config key `key` names it."""

    name: str
    key: str
    trust_remote_code: bool = False
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.key}={self.name}"

    def config(self) -> Any:
        with self.loading():
            return transformers().AutoConfig.from_pretrained(self.name, **self._options)

    def tokenizer(self) -> Any:
        with self.loading():
            tokenizer = transformers().AutoTokenizer.from_pretrained(self.name, **self._options)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # as it comes from a folder without its files
            raise UsageError(f"{self} has no tokenizer. Save one there, with tokenizer.save_pretrained.")
        return tokenizer

    def model(self, auto: str, what: str, dtype: torch.dtype = torch.float32, copies: int = 1) -> Any:
        """`auto` names one of transformers' Auto classes. Training will hold `copies` of the weights."""
        config, kind = self.config(), getattr(transformers(), auto)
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
    return getattr(config.get_text_config(), "max_position_embeddings", None) or NO_LIMIT


def encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which tokenizers refuse."""
    return text.encode(errors="replace").decode()
