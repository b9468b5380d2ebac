"""Preference games, generated or read from comparisons."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.algos.estimators import Estimator
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collector
from rlrun.collect.rollout import Rollout
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.domains.preference.files import read_game, reference_policy, write_probabilities
from rlrun.domains.preference.game import cyclic_game
from rlrun.domains.preference.keys import NashAlgo, PreferenceEnv
from rlrun.domains.preference.nash import FIRST_ITERATION_STEPS, NashMd, PreferenceCollector, policy_outputs
from rlrun.domains.preference.policy import PromptPolicy
from rlrun.envs.spaces.spec import SOLE_POLICY, PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.models.policy import Policy
from rlrun.seeding import generator
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

MAX_CELLS = 25_000_000  # of the table of logits, or of one-hot prompts
FEW_ITERATIONS = 100
SETTLED_RESIDUAL = 0.05


class PreferenceTask(Task):
    """The task of `env=preference`."""

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        env = config.env
        assert isinstance(env, PreferenceEnv)
        if env.data is None:
            self._check_size(env.num_prompts, env.num_responses)
            self.game = cyclic_game(env.num_prompts, env.num_responses, env.game_seed)
        else:
            self.game = read_game(Path(env.data), env.smoothing, env.count)
            self._check_size(len(self.game.prompts), int(self.game.sizes.max()))
        self.nash = config.algo if isinstance(config.algo, NashAlgo) else None
        self.log_reference = reference_policy(self.game, self.nash.reference if self.nash else "uniform")

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        """One policy, from a prompt's number to a response's."""
        sizes = self.game.sizes
        return {SOLE_POLICY: PolicySpec(spaces.Discrete(len(sizes)), spaces.Discrete(int(sizes.max())))}

    def collector(self, actors: Actors) -> Collector:
        """Bind the policy to the game, warn of what looks unintended, and draw from it."""
        config = self.config
        policy = _policy(actors)
        policy.bind(self.game.sizes.tolist(), self.game.fingerprint)
        for record in self.game.warnings:
            self.warn(record)
        steps = config.env.num_envs * config.algo.rollout_length
        prompts = len(self.game.prompts)
        if prompts > min(steps, FIRST_ITERATION_STEPS) and config.total_steps < FEW_ITERATIONS * prompts:
            message = f"{prompts:,} prompts take a step each an iteration, which leaves too few iterations."
            hint = f"Raise total_steps to at least {FEW_ITERATIONS * prompts:,}."
            self.warn(Diagnostic("few_iterations", message, hint, "env", "total_steps"))
        rng = generator(config.seed, "actions", self.ranks.rank)
        exploration = self.nash.exploration if self.nash else 0.0
        return PreferenceCollector(self.game, policy, self.log_reference, steps, exploration, rng)

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        """One rollout without exploration, from a generator of its own."""
        rng = generator(self.config.seed, "check")
        collector = PreferenceCollector(self.game, _policy(actors), self.log_reference, steps, 0.0, rng)
        return collector.collect().rollouts

    def estimator(self, algo: PolicyGradientAlgo, policy: Policy) -> Estimator:
        """Nash-MD's advantages, or those of the chosen algorithm."""
        return self._nash_md(policy) or super().estimator(algo, policy)

    def _nash_md(self, policy: Policy) -> NashMd | None:
        if self.nash is None:
            return None
        assert isinstance(policy, PromptPolicy)
        nash = self.nash
        return NashMd(self.game, policy, self.log_reference, nash.mixture, nash.kl_coef, nash.exploration)

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """Exact, from the whole distribution. A prompt's return is its win rate against the best response."""
        game = self.game
        policy = _policy(actors)
        log_policy = policy_outputs(policy, game)[0]
        probabilities = np.exp(log_policy)
        estimator = self._nash_md(policy)
        figures = {
            "exploitability": game.exploitability(probabilities),
            "win_rate": game.win_rate(probabilities, np.exp(self.log_reference)),
            "kl": game.kl(log_policy, self.log_reference),
        }
        if estimator and estimator.kl_coef:
            figures["residual"] = estimator.residual(log_policy)
        means = {name: float(values.mean()) for name, values in figures.items()}
        return Evaluation(game.worst_win_rate(probabilities).tolist(), means)

    def yardsticks(self, result: Mapping[str, Any]) -> dict[str, float]:
        """No policy wins more than half against its best response."""
        return {"the equilibrium": 0.5}

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """The exploitability, the win rate, and whether the policy has settled."""
        prompts = f"{result['episodes']:,} prompt{'s' * (result['episodes'] > 1)}"
        lines = [
            f"exploitability {result['exploitability']:.4f} over {prompts}",
            f"against the reference: win rate {result['win_rate']:.4f}, KL {result['kl']:.4f}",
        ]
        if result.get("residual", 0) > SETTLED_RESIDUAL:
            lines.append(
                f"not yet at the equilibrium (residual {result['residual']:.2f}): raise total_steps or algo.kl_coef"
            )
        return lines

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        """Write probabilities.csv and probabilities.jsonl."""
        return [write_probabilities(self.game, np.exp(policy_outputs(_policy(actors), self.game)[0]), folder)]

    def _check_size(self, prompts: int, responses: int) -> None:
        if prompts * responses > MAX_CELLS:
            raise UsageError(
                f"{prompts:,} prompts with up to {responses:,} responses need more than {MAX_CELLS:,} logits. "
                "Prompts do not affect each other, so train those with the most responses in a run of their own."
            )
        if getattr(self.config.model, "hidden_sizes", None) and prompts**2 > MAX_CELLS:
            raise UsageError(f"{prompts:,} prompts are too many for hidden layers. Set 'model.hidden_sizes=[]'.")


def _policy(actors: Actors) -> PromptPolicy:
    policy = actors[SOLE_POLICY].policy
    assert isinstance(policy, PromptPolicy)
    return policy
