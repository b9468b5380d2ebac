"""Nash-MD-PG (Munos et al., 2023) on text: completions are rewarded by preference against a mixture policy's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.algos.estimators import Estimator, discounted_sums
from rlrun.collect.collector import Collected, Collector
from rlrun.collect.rollout import InstanceRollout, Rollout, Targets
from rlrun.domains.preference.rows import Prompt
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.policy import PREVIOUS, PROMPT, LanguagePolicy
from rlrun.domains.preference.text.sampling import Completions, sample
from rlrun.domains.preference.text.tokens import PAD, Tokens, left_padded
from rlrun.domains.preference.text.watcher import TextWatcher
from rlrun.envs.spec import SOLE_POLICY
from rlrun.seeding import generator


@dataclass(frozen=True)
class Rules:
    """How an iteration is played. The fields are the keys of the same names under `env` and `algo`."""

    num_envs: int
    samples: int
    opponents: int
    max_new_tokens: int
    mixture: float
    kl_coef: float


class TextCollector(Collector):
    """A step is one completion of the policy. It goes through the prompts in a new order in each epoch."""

    def __init__(
        self,
        policy: LanguagePolicy,
        prompts: Sequence[tuple[Prompt, Tokens]],
        judge: Judge,
        rules: Rules,
        watcher: TextWatcher,
        seed: int,
    ) -> None:
        self.policy, self.prompts, self.judge, self.rules, self.watcher = policy, prompts, judge, rules, watcher
        self.seed = seed
        self.rng = generator(seed, "completions")
        self.position = 0  # prompts taken so far

    def start(self) -> None:
        self.judge.prepare()

    def collect(self) -> Collected:
        rules, chosen = self.rules, self._next_prompts()
        group = rules.samples + rules.opponents
        texts_of, tokens_of = zip(*(prompt for prompt in chosen for _ in range(group)), strict=True)
        is_own = np.arange(len(tokens_of)) % group < rules.samples
        weights = np.where(is_own, 0.0, rules.mixture)
        drawn = sample(self.policy, tokens_of, weights, is_own, rules.max_new_tokens, self.rng)
        texts = drawn.texts(self.policy, tokens_of)

        own = np.flatnonzero(is_own)
        pairs = [(row, row - row % group + rules.samples + rival) for row in own for rival in range(rules.opponents)]
        firsts, seconds = [texts[row] for row, _ in pairs], [texts[row] for _, row in pairs]
        preferences = self.judge([texts_of[row] for row, _ in pairs], firsts, seconds)
        mine = drawn.take(own)
        self.watcher.see_completions([texts[row] for row in own], mine)
        self.watcher.see_comparisons(firsts, seconds, preferences)

        wins = preferences.reshape(len(own), rules.opponents).mean(1)
        rollout = text_rollout(left_padded([tokens_of[row] for row in own]), mine, wins, rules.kl_coef)
        infos = {"kl": mine.kl.sum(1).tolist()}
        return Collected({SOLE_POLICY: rollout}, len(own), wins.tolist(), mine.lengths.tolist(), infos=infos)

    def _next_prompts(self) -> list[tuple[Prompt, Tokens]]:
        size = len(self.prompts)
        places = [divmod(self.position + offset, size) for offset in range(self.rules.num_envs)]
        orders = {epoch: generator(self.seed, "prompts", epoch).permutation(size) for epoch in dict(places)}
        self.position += len(places)
        return [self.prompts[orders[epoch][index]] for epoch, index in places]

    def state_dict(self) -> dict[str, Any]:
        own = {"rng": self.rng.bit_generator.state, "position": self.position}
        return own | {"watcher": self.watcher.state_dict(), "judge": self.judge.state_dict()}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        self.rng.bit_generator.state, self.position = state["rng"], state["position"]
        self.watcher.load_state_dict(state["watcher"])
        self.judge.load_state_dict(state["judge"])
        return 0


def text_rollout(prompts: np.ndarray, completions: Completions, wins: np.ndarray, kl_coef: float) -> Rollout:
    """Each token pays kl_coef × log(policy / reference), and the last earns its completion's preference less 1/2."""
    lengths = completions.lengths
    kept = completions.take(np.s_[:, : lengths.max()])
    valid = kept.tokens != PAD  # [N, T]
    last = np.arange(valid.shape[1]) == lengths[:, None] - 1
    rewards = last * (wins[:, None] - 0.5) - kl_coef * (kept.log_probs - kept.reference_log_probs)
    previous = np.column_stack([np.full(len(valid), PAD), kept.tokens[:, :-1]])

    def by_time(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.T)[..., None]  # [T, N, 1]

    zeros = np.zeros_like(by_time(kept.log_probs))
    return InstanceRollout(
        obs={PREVIOUS: by_time(previous)},
        masks=None,
        actions=by_time(kept.tokens.clip(min=0))[..., None],
        log_probs=by_time(kept.log_probs),
        values=zeros,
        next_values=zeros,
        rewards=by_time(rewards.astype(np.float32)),
        ends=by_time(last),
        valid=by_time(valid),
        static={PROMPT: prompts},
    )


@dataclass
class LeaveOneOut(Estimator):
    """A token's advantage is the rewards from it on, less the mean of those of its prompt's other samples.

    With one sample there is no such baseline, and it is the paper's estimate.
    """

    samples: int

    def estimate(self, rollout: Rollout) -> Targets:
        valid = rollout.valid[..., 0]  # [T, N]
        returns = discounted_sums(rollout.rewards, rollout, 1.0)[..., 0]
        # A completion that has ended stands in with its last reward, which holds its preference.
        held = np.where(valid, returns, returns[valid.sum(0) - 1, np.arange(valid.shape[1])])
        groups = held.reshape(len(held), -1, self.samples)
        baselines = (groups.sum(2, keepdims=True) - groups) / max(self.samples - 1, 1)
        # The objective averages over tokens. This makes it a sum over each completion, averaged over those.
        scale = valid.sum() / valid.shape[1]
        advantages = scale * valid * (groups - baselines).reshape(valid.shape)
        return Targets(advantages[..., None].astype(np.float32))
