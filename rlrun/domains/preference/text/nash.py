"""Nash-MD-PG (Munos et al., 2023) on text: completions are rewarded by preference against a mixture policy's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.algos.estimators import Estimator, discounted_sums
from rlrun.collect.collector import Collected, Collector
from rlrun.collect.rollout import InstanceRollout, Rollout, Targets
from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.judges import Judge
from rlrun.domains.preference.text.keys import TextEnv
from rlrun.domains.preference.text.monitor import RewardHackingMonitor
from rlrun.domains.preference.text.policy import PREVIOUS, PROMPT, LanguagePolicy
from rlrun.domains.preference.text.sampling import Completions, sample
from rlrun.domains.preference.text.tokens import PAD, Tokens, left_padded
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.seeding import generator


@dataclass
class TextCollector(Collector):
    """A step is one completion of the policy. It goes through the prompts in a new order in each epoch."""

    policy: LanguagePolicy
    prompts: Sequence[tuple[Prompt, Tokens]]
    judge: Judge
    monitor: RewardHackingMonitor
    env: TextEnv
    mixture: float  # the reference's weight in the opponent
    kl_coef: float
    seed: int

    def __post_init__(self) -> None:
        self.rng = generator(self.seed, "completions")
        self.position = 0  # prompts taken so far

    def start(self) -> None:
        """Fit the judge, if it needs that."""
        self.judge.prepare()

    def collect(self) -> Collected:
        """Sample from the policy and from the opponent, and have each pair of a prompt's completions judged."""
        env = self.env
        group = env.samples + env.opponents  # rows of one prompt: the policy's, and then the opponent's
        prompts, tokens = zip(*(prompt for prompt in self._next_prompts() for _ in range(group)), strict=True)
        is_own = np.arange(len(tokens)) % group < env.samples
        drawn = sample(self.policy, tokens, np.where(is_own, 0.0, self.mixture), is_own, env.max_new_tokens, self.rng)
        texts = drawn.texts(self.policy, tokens)

        own = np.flatnonzero(is_own)
        pairs = [(row, row - row % group + place) for row in own for place in range(env.samples, group)]
        firsts = [texts[row] for row, _ in pairs]
        seconds = [texts[row] for _, row in pairs]
        preferences = self.judge([prompts[row] for row, _ in pairs], firsts, seconds)
        completions = drawn.take(own)
        self.monitor.see_completions([texts[row] for row in own], completions)
        self.monitor.see_comparisons(firsts, seconds, preferences)

        wins = preferences.reshape(len(own), env.opponents).mean(1)
        rollout = text_rollout(left_padded([tokens[row] for row in own]), completions, wins, self.kl_coef)
        infos = {"kl": completions.kl.sum(1).tolist()}
        return Collected({SOLE_POLICY: rollout}, len(own), wins.tolist(), completions.lengths.tolist(), infos=infos)

    def _next_prompts(self) -> list[tuple[Prompt, Tokens]]:
        size = len(self.prompts)
        places = [divmod(self.position + offset, size) for offset in range(self.env.num_envs)]
        orders = {epoch: generator(self.seed, "prompts", epoch).permutation(size) for epoch in dict(places)}
        self.position += len(places)
        return [self.prompts[orders[epoch][index]] for epoch, index in places]

    def state_dict(self) -> dict[str, Any]:
        """The generator, the place in the prompts, and the monitor's and the judge's state."""
        own = {"rng": self.rng.bit_generator.state, "position": self.position}
        return own | {"watcher": self.monitor.state_dict(), "judge": self.judge.state_dict()}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """No completion is ever in progress, so none is lost."""
        self.rng.bit_generator.state = state["rng"]
        self.position = state["position"]
        self.monitor.load_state_dict(state["watcher"])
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
        """Each token's advantage."""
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
