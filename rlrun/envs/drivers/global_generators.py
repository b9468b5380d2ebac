"""Giving each of the copies in a worker its own state of the global generators: `random`, `np.random` and torch's."""

import random
import sys
from typing import Any, ClassVar

import numpy as np


class GlobalGenerators:
    """One copy's states. They are swapped only when another copy's turn comes, so a lone copy pays nothing.

    Reading a Mersenne twister's state takes ten times as long as setting it. So one word is drawn first: if that is the
    word which the saved state gives, the copy has drawn nothing. Otherwise the state is read, and wound back by a word.
    """

    _installed: ClassVar["GlobalGenerators | None"] = None

    def __init__(self) -> None:
        self._python: Any = None
        self._numpy: Any = None
        self._torch: Any = None
        self._next_words: tuple[int, int] | None = None

    def seed(self, seed: int) -> None:
        """Install them, newly seeded."""
        self.install()
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)

    def install(self) -> None:
        """Make the global generators go on from where this copy left them."""
        if GlobalGenerators._installed is self:
            return
        GlobalGenerators.put_aside()
        GlobalGenerators._installed = self
        if self._python:
            random.setstate(self._python)
            np.random.set_state(self._numpy)
        if self._torch is not None:
            import torch

            torch.set_rng_state(self._torch)

    @staticmethod
    def put_aside() -> None:
        """Save the installed copy's states, so that other code may draw."""
        if GlobalGenerators._installed:
            GlobalGenerators._installed._save()
            GlobalGenerators._installed = None

    def _save(self) -> None:
        if torch := sys.modules.get("torch"):
            self._torch = torch.get_rng_state()
        words = random.getrandbits(32), np.random.get_bit_generator().random_raw()  # type: ignore[attr-defined]
        # A normal deviate that a generator has kept from its last pair is used up without a word being drawn.
        if words == self._next_words and self._python[2] is None and not self._numpy[3]:
            return
        self._next_words = words
        version, state, kept = random.getstate()
        self._python = version, (*state[:-1], state[-1] - 1), kept
        kind, keys, position, *normal = np.random.get_state()
        self._numpy = kind, np.asarray(keys).tolist(), int(position) - 1, *normal  # a list is set sooner than an array
