"""A preference game, held sparsely so that its size follows the number of compared pairs."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlrun.guards.diagnostics import Diagnostic


@dataclass(frozen=True)
class Game:
    """Responses are numbered through all prompts, and a policy is one probability for each: [R].

    P(first[e] is preferred to second[e]) = 1/2 + margin[e]. Pairs that are not listed are even.
    """

    prompts: list[str]
    responses: list[str]  # [R], prompt by prompt
    sizes: np.ndarray  # [P]: responses of each prompt
    first: np.ndarray  # [E]
    second: np.ndarray  # [E]
    margin: np.ndarray  # [E]
    wins: np.ndarray  # [R]: how often each response was chosen
    warnings: tuple[Diagnostic, ...] = ()  # what looked unintended in its file

    @cached_property
    def starts(self) -> np.ndarray:
        """[P]: the number of each prompt's first response."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def owner(self) -> np.ndarray:
        """[R]: the prompt of each response."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def position(self) -> np.ndarray:
        """[R]: each response's number within its prompt, which is the policy's action."""
        return np.arange(len(self.responses)) - self.starts[self.owner]

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes whenever a prompt's or a response's number does."""
        return hashlib.sha256(json.dumps([self.prompts, self.responses, self.sizes.tolist()]).encode()).digest()

    def total(self, values: np.ndarray) -> np.ndarray:
        """[R] to [P]: sums within each prompt."""
        return np.add.reduceat(values, self.starts)

    def log_softmax(self, scores: np.ndarray) -> np.ndarray:
        """[R] to [R], within each prompt."""
        shifted = scores - np.maximum.reduceat(scores, self.starts)[self.owner]
        return shifted - np.log(self.total(np.exp(shifted)))[self.owner]

    def preference(self, opponent: np.ndarray) -> np.ndarray:
        """[R] to [R]: the probability that each response is preferred to one drawn from `opponent`."""
        size = len(self.responses)
        gains = np.bincount(self.first, self.margin * opponent[self.second], size)
        losses = np.bincount(self.second, self.margin * opponent[self.first], size)
        return 0.5 + gains - losses

    def win_rate(self, policy: np.ndarray, opponent: np.ndarray) -> np.ndarray:
        """[P]: the probability that the policy's response is preferred to the opponent's."""
        return self.total(policy * self.preference(opponent))

    def exploitability(self, policy: np.ndarray) -> np.ndarray:
        """[P]: the best response's win rate against the policy, less 1/2. It is 0 at a Nash equilibrium."""
        return np.maximum(np.maximum.reduceat(self.preference(policy), self.starts) - 0.5, 0.0)

    def worst_win_rate(self, policy: np.ndarray) -> np.ndarray:
        """[P]: the policy's win rate against the best response to it."""
        return 0.5 - self.exploitability(policy)

    def kl(self, log_policy: np.ndarray, log_reference: np.ndarray) -> np.ndarray:
        """[P]: KL(policy || reference), in nats."""
        return self.total(np.exp(log_policy) * (log_policy - log_reference))


def cyclic_game(num_prompts: int, num_responses: int, seed: int) -> Game:
    """In each prompt the responses form a ring: each beats the next, by a margin of its own.

    One margin of each ring is wide and the others narrow, which moves the equilibrium far from uniform.
    """
    rng = np.random.default_rng(seed)
    margin = rng.uniform(0.05, 0.2, (num_prompts, num_responses))
    margin[np.arange(num_prompts), rng.integers(num_responses, size=num_prompts)] = 0.45
    first = np.arange(num_prompts * num_responses).reshape(margin.shape)
    second = np.roll(first, -1, axis=1)
    return Game(
        prompts=[f"prompt {index}" for index in range(num_prompts)],
        responses=[f"response {index}" for index in range(num_responses)] * num_prompts,
        sizes=np.full(num_prompts, num_responses),
        first=first.ravel(),
        second=second.ravel(),
        margin=margin.ravel(),
        wins=(1 + margin - np.roll(margin, 1, axis=1)).ravel(),  # expected, with each ring's pairs met once
    )
