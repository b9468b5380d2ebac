"""What each row of metrics takes from the latest rollouts, for a later diagnosis."""

from rlrun.config.per_policy import policy_configs
from rlrun.config.schema import Config
from rlrun.diagnosis.signals import rollout_signals
from rlrun.guards.records import Warn
from rlrun.training.experiments import compare_gradients, comparison_due
from rlrun.training.module import RLModule


class RowSignals:
    """Measured once a row rather than once an iteration, which keeps them out of the training loop."""

    def __init__(self, config: Config, module: RLModule, warn: Warn) -> None:
        self.module, self.warn = module, warn
        agents = {name: learner.policy.spec.agents for name, learner in module.learners.items()}
        self.configs = policy_configs(config, agents)

    def of(self, name: str, last_row: int) -> dict[str, float]:
        module, config = self.module, self.configs[name]
        if module.latest is None:
            return {}
        learner, rollout = module.learners[name], module.latest.rollouts[name]
        signals = rollout_signals(rollout, learner.algorithm.value_targets(rollout), learner.policy.spec.actions)
        if config.guards.enabled and module.ranks.rank == 0 and comparison_due(last_row, module.steps):
            signals |= compare_gradients(config, name, learner, rollout, self.warn)
        return signals
