"""Deriving every random stream of a run from its one seed."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def derive_seed(*parts: int | str) -> int:
    """A seed for the stream named by `parts`. It has 31 bits, so any env or C program can take it."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest(), "big") >> 1


def generator(*parts: int | str) -> np.random.Generator:
    """A generator for the stream named by `parts`."""
    return np.random.default_rng(list(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()))


def seed_globals(seed: int) -> None:
    """Seed the process-wide generators, which users' envs and models may draw from."""
    import torch

    random.seed(seed)
    np.random.seed(seed)
    if torch.accelerator.current_accelerator():
        torch.manual_seed(seed)
    else:  # it would queue a call for each kind of GPU that this build lacks, each with a formatted stack
        torch.default_generator.manual_seed(seed)


def global_state() -> dict[str, Any]:
    """The states of Python's, NumPy's and torch's process-wide generators."""
    import torch

    cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "cuda": cuda,
    }


def set_global_state(state: dict[str, Any]) -> None:
    """Put back what `global_state` returned."""
    import torch

    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def own_globals(seed: int) -> Iterator[None]:
    """Run a block on its own global streams, and leave the caller's untouched."""
    state = global_state()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(state)
