"""Keys of the algorithms that learn from a replay buffer."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rlrun.config.keys import Need, Sections, key
from rlrun.config.sections.algo import AlgoConfig
from rlrun.config.sections.model import ModelConfig
from rlrun.errors import UsageError

# The least that an entry of the buffer takes, and a transition of a minibatch for each hidden unit.
ENTRY_BYTES = 27
UNIT_BYTES = 8
N_STEPS = "Rewards that a target sums before it bootstraps."


@dataclass(frozen=True)
class OffPolicyAlgo(AlgoConfig):
    """Keys of the replay buffer and of the updates from it."""

    builder = "rlrun.training.assembly.algorithms:off_policy"
    takes_memory = False
    algorithm: ClassVar[str]  # its class, as `module:Name`
    kernels: ClassVar[str]  # likewise, the class of its compiled back end

    buffer_size: int = key(100_000, "Observations that each policy's replay buffer keeps, on each rank.", low=2)
    learning_starts: int = key(1_000, "Env steps of random actions before the first update.", low=0)
    minibatch_size: int = key(256, "Transitions per update, on each rank.", low=1, high=1_000_000)
    updates_per_step: float = key(1.0, "Updates for each env step; 0.25 is one in four.", above=0, high=1_000)
    normalize_returns: bool = key(True, "Learn Q-values in [units](../guide/algorithms.md#units) that fit the rewards.")
    hindsight: bool = key(
        False, "Also learn from the goals that episodes reached. The env needs goals and a `compute_reward`."
    )

    @property
    def part(self) -> tuple[str, dict[str, Any]]:
        shared = {field.name for field in dataclasses.fields(OffPolicyAlgo)}
        return self.algorithm, {name: value for name, value in vars(self).items() if name not in shared}

    def kernel_obstacle(self, model: ModelConfig) -> str | None:
        return None if model.has_q_kernels else f"algo={self.name} with model={model.name}, only with model=mlp"

    @property
    def has_critic(self) -> bool:
        return False

    def for_check(self, total_steps: int) -> "OffPolicyAlgo":
        if (total_steps - self.learning_starts) * self.updates_per_step < 1:
            return self  # so that the check reports it
        return dataclasses.replace(self, learning_starts=0, updates_per_step=0.25 if total_steps >= 4 else 1)

    def search_space(self, config: Sections) -> dict[str, Sequence[Any]]:
        sizes = (max(1, self.minibatch_size // 2), self.minibatch_size * 2)
        return super().search_space(config) | {"algo.minibatch_size": sizes}

    def check_pairing(self, config: Sections) -> None:
        if not config.env.stepwise:
            raise UsageError(
                f"algo={self.name} replays single steps, and env={config.env.name} gives whole solutions at once. "
                f"Use algo={config.env.default_algo or 'ppo, a2c or reinforce'}."
            )
        if config.model.kind not in ("mlp", "cnn", "custom"):
            raise UsageError(
                f"algo={self.name} takes model=mlp, cnn or custom. With model={config.model.name}, "
                "use algo=ppo, a2c or reinforce."
            )
        if self.buffer_size < 2 * config.env.num_envs:
            raise UsageError(
                f"algo.buffer_size={self.buffer_size:,} cannot hold one step of env.num_envs={config.env.num_envs:,} "
                f"copies. Raise it well above {2 * config.env.num_envs:,}."
            )

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        yield Need(f"A replay buffer of algo.buffer_size={self.buffer_size:,}", self.buffer_size * ENTRY_BYTES)
        units = sum(getattr(config.model, "hidden_sizes", ()))
        yield Need(
            f"An update on algo.minibatch_size={self.minibatch_size:,}", self.minibatch_size * units * UNIT_BYTES
        )


@dataclass(frozen=True)
class SacAlgo(OffPolicyAlgo):
    """Soft actor-critic."""

    algorithm = "rlrun.algos.sac:Sac"
    kernels = "rlrun.kernels.off_policy:SacKernels"

    n_steps: int = key(1, N_STEPS, low=1, high=1_000)
    tau: float = key(0.01, "Share of the way that the target critics move at each update.", above=0, high=1)
    temperature: float = key(
        0.01,
        "Weight of the entropy bonus: at the start, as a share of `train/q_scale`; or if fixed, in the rewards' units.",
        above=0,
        high=1_000_000,
    )
    tune_temperature: bool = key(True, "Adjust the temperature to hold the entropy at its target.")
    target_entropy: float | None = key(
        None, "With the actions' bounds as -1 and 1; null is -1 for each element of the action."
    )

    def search_space(self, config: Sections) -> dict[str, Sequence[Any]]:
        own = {"algo.tau": (0.002, 0.005, 0.01, 0.02, 0.05), "algo.temperature": (0.001, 0.01, 0.1)}
        return {**super().search_space(config), **own}

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield from super().unused(config)
        if not self.tune_temperature:
            yield "algo.target_entropy", "with algo.tune_temperature=false"


@dataclass(frozen=True)
class DqnAlgo(OffPolicyAlgo):
    """Deep Q-learning."""

    algorithm = "rlrun.algos.dqn:Dqn"
    kernels = "rlrun.kernels.off_policy:DqnKernels"

    n_steps: int = key(3, N_STEPS, low=1, high=1_000)
    target_every: int = key(100, "Updates between copies of the network to the target network.", low=1)
    epsilon_start: float = key(1.0, "Chance of a random action at step 0.", low=0, high=1)
    epsilon_end: float = key(0.05, "That chance from `epsilon_steps` on.", low=0, high=1)
    epsilon_steps: int = key(10_000, "Env steps over which it changes linearly.", low=1)

    def search_space(self, config: Sections) -> dict[str, Sequence[Any]]:
        return super().search_space(config) | {
            "algo.n_steps": (1, 3, 5, 10),
            "algo.target_every": (30, 100, 250, 1000),
            "algo.epsilon_end": (0.01, 0.05, 0.1),
            "algo.epsilon_steps": [max(1, int(config.total_steps * share)) for share in (0.05, 0.2, 0.5)],
        }

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield from super().unused(config)
        yield "model.init_log_std model.q_network", "with algo=dqn, whose actions are choices"
        if self.epsilon_start == self.epsilon_end:
            yield "algo.epsilon_steps", "while algo.epsilon_start equals algo.epsilon_end"
