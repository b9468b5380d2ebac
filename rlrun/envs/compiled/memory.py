"""All that one copy of a compiled env knows, as one row of float64, which machine code works on in place."""

from typing import NamedTuple

# The row begins with the latest reward, the episode's steps so far, its time limit or 0, and the generator's bits.
REWARD, LENGTH, LIMIT, GENERATOR = range(4)
GENERATOR_WORDS = 5
# What a step or a reset reports, as bits.
TERMINATED = 1
TRUNCATED = 2
FAILED = 4
STEP = -1  # in the place of a reset's seed


class Places(NamedTuple):
    """Where the rest of the row lies."""

    settings: slice
    action: slice
    obs: slice
    state: slice

    @classmethod
    def of(cls, *sizes: int) -> "Places":
        """From the size of each part, in order."""
        parts = []
        start = GENERATOR + GENERATOR_WORDS
        for size in sizes:
            parts.append(slice(start, start + size))
            start += size
        return cls(*parts)
