"""Nash-MD-PG (Munos et al., 2023): responses are rewarded by preference against a mixture policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlrun.algos.estimators import Estimator
from rlrun.collect.collector import Collected, Collector
from rlrun.collect.rollout import InstanceRollout, Rollout, Targets
from rlrun.domains.preference.game import Game
from rlrun.domains.preference.policy import PromptPolicy
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.guards.layers import output_record

# Settling takes hundreds of iterations. They start small and grow with the run, so that a short one has enough.
FIRST_ITERATION_STEPS = 256
ITERATION_SHARE = 0.005  # of the steps taken so far


@torch.no_grad()
def policy_outputs(policy: PromptPolicy, game: Game) -> tuple[np.ndarray, np.ndarray]:
    """The log-probability of every response [R], and the value of every prompt [P], 0 without a critic."""
    if bytes(policy.fingerprint.tolist()) != game.fingerprint:
        raise UsageError(
            "These weights belong to other prompts and responses, or to the same in another order. "
            "Give env.data as it was in training."
        )
    prompts = np.arange(len(game.prompts))
    outputs, value, _ = policy.outputs({"obs": torch.as_tensor(prompts, device=policy.sizes.device)})
    logits = outputs.cpu().numpy()[game.owner, game.position].astype(np.float64)
    values = np.zeros(len(prompts), np.float32) if value is None else value.cpu().numpy()
    for field, numbers in (("action", logits), ("value", values)):
        for number in numbers[~np.isfinite(numbers)][:1]:
            evidence = policy.evidence(obs={"obs": prompts}, mask=None)
            raise Fault(output_record(policy, field, number, None), evidence)
    return game.log_softmax(logits), values


def behaviour_policy(game: Game, probabilities: np.ndarray, exploration: float) -> np.ndarray:
    """[R]: what responses are drawn from, the policy with a share of uniform choice."""
    return (1 - exploration) * probabilities + exploration / game.sizes[game.owner]


class PreferenceCollector(Collector):
    """Draws equally many responses to every prompt, up to `steps` in all.

    Each earns its chance of being preferred to a response of the reference.
    """

    def __init__(
        self,
        game: Game,
        policy: PromptPolicy,
        log_reference: np.ndarray,
        steps: int,
        exploration: float,
        rng: np.random.Generator,
    ) -> None:
        self.game = game
        self.policy = policy
        self.exploration = exploration
        self.rng = rng
        self.steps = steps
        self.taken = 0
        self.rewards = game.preference(np.exp(log_reference)).astype(np.float32)

    def collect(self) -> Collected:
        """One rollout of shape [1, prompts, draws]."""
        game = self.game
        prompts = np.arange(len(game.prompts))
        log_policy, values = policy_outputs(self.policy, game)
        probabilities = np.exp(log_policy)
        steps = min(self.steps, max(FIRST_ITERATION_STEPS, int(ITERATION_SHARE * self.taken)))
        draws = -(-steps // len(prompts))
        self.taken += draws * len(prompts)
        # Systematic sampling: unbiased, and each response is drawn within one of its expected number of times.
        points = prompts[:, None] + (np.arange(draws) + self.rng.random((len(prompts), 1))) / draws
        bounds = behaviour_policy(game, probabilities, self.exploration).cumsum()
        drawn = np.searchsorted(bounds, points[None], side="right")  # [1, P, draws]
        drawn = drawn.clip(game.starts[:, None], (game.starts + game.sizes - 1)[:, None])
        everywhere = np.ones(drawn.shape, bool)
        rollout = InstanceRollout(
            obs={"obs": game.owner[drawn]},
            masks=None,
            actions=game.position[drawn][..., None],
            log_probs=log_policy[drawn].astype(np.float32),
            values=values[game.owner[drawn]],
            next_values=np.zeros(drawn.shape, np.float32),
            rewards=self.rewards[drawn],
            ends=everywhere,
            valid=everywhere,
            static={"obs": prompts},
        )
        returns = game.worst_win_rate(probabilities).tolist()
        return Collected({SOLE_POLICY: rollout}, drawn.size, returns, [1] * len(returns))

    def state_dict(self) -> dict[str, Any]:
        """The generator, and the steps that set the size of an iteration."""
        return {"rng": self.rng.bit_generator.state, "taken": self.taken}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """No episode is ever in progress, so none is lost."""
        self.rng.bit_generator.state = state["rng"]
        self.taken = state["taken"]
        return 0


@dataclass
class NashMd(Estimator):
    """advantage(y) = P(y is preferred to the opponent) - kl_coef × log(policy(y) / reference(y)) - its mean.

    The opponent is proportional to policy^(1 - mixture) × reference^mixture. The paper samples its response;
    with given responses the expectation is at hand, and then every advantage is 0 at the equilibrium.
    """

    transient = ("game", "log_reference")

    game: Game
    policy: PromptPolicy
    log_reference: np.ndarray
    mixture: float
    kl_coef: float
    exploration: float

    def advantages(self, log_policy: np.ndarray) -> np.ndarray:
        """[R] to [R]."""
        game = self.game
        log_opponent = game.log_softmax((1 - self.mixture) * log_policy + self.mixture * self.log_reference)
        rewards = game.preference(np.exp(log_opponent)) - self.kl_coef * (log_policy - self.log_reference)
        return rewards - game.total(np.exp(log_policy) * rewards)[game.owner]

    def estimate(self, rollout: Rollout) -> Targets:
        """The exact advantages of the drawn responses, with their importance weights."""
        game = self.game
        log_policy = policy_outputs(self.policy, self.game)[0]
        probabilities = np.exp(log_policy)
        # Exploration lets a response come back from near 0; these weights take its bias out again.
        weights = probabilities / np.maximum(
            behaviour_policy(game, probabilities, self.exploration), np.finfo(float).tiny
        )
        drawn = game.starts[rollout.obs["obs"]] + rollout.actions[..., 0]
        advantages = self.advantages(log_policy)[drawn]
        weights = weights[drawn]
        # The loss sums over prompts: in a mean over thousands, each gradient would sink under Adam's epsilon.
        return Targets((len(game.prompts) * weights * advantages).astype(np.float32))

    def residual(self, log_policy: np.ndarray) -> np.ndarray:
        """[P]: the total variation from the policy to its penalised best response, 0 only at the equilibrium."""
        reply = self.game.log_softmax(log_policy + self.advantages(log_policy) / self.kl_coef)
        return self.game.total(np.abs(np.exp(reply) - np.exp(log_policy))) / 2
