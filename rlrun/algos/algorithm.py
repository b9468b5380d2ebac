"""What an algorithm is, and what the loop gives it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from rlrun.algos.estimators import Gae
from rlrun.algos.ranks import Ranks
from rlrun.algos.storage import Files, Reservations
from rlrun.algos.updater import Updater
from rlrun.collect.actor import Acted, Actor, TorchActor
from rlrun.collect.rollout import Rollout, Targets
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Warn
from rlrun.models.policy import Policy

RESCORED_ROWS = 1_024  # at once


@dataclass
class Progress:
    """How far the run is. Both counts stand still while an iteration lasts."""

    total_steps: int
    steps: int = 0  # env steps over all copies and ranks
    iterations: int = 0


class Models(Protocol):
    """Builds networks as the `model` keys describe them."""

    def policy(self, spec: PolicySpec, critic: bool | None = None) -> Policy:
        """Unless `critic` says otherwise, it has one where the algorithm's keys call for one."""

    def squashed_policy(self, spec: PolicySpec) -> Policy:
        """For bounded Box actions: the tanh of a Gaussian whose deviation depends on the state. It has no critic."""

    def q_network(self, policy: Policy) -> nn.Module:
        """A new network that maps observations and Box actions [B, width] to values [B]."""


@dataclass(frozen=True)
class Setup:
    """What the algorithm of one policy is built from."""

    policy: Policy  # what evaluation, load_policy and export use
    models: Models
    device: torch.device
    rng: np.random.Generator  # this rank's own, and checkpointed
    gamma: float
    progress: Progress
    ranks: Ranks
    warn: Warn
    guarded: bool  # guards.enabled
    reserve: Reservations  # reserve(what, bytes) states a need for memory, or refuses the run
    files: Files
    make_updater: Callable[[nn.Module, str, float | None], Updater] = field(repr=False)
    updaters: list[Updater] = field(default_factory=list)
    warm_start: bool = False  # the policy starts from `pretrain` or `init_from`, so it should explore little

    @property
    def spec(self) -> PolicySpec:
        """The env's observation and action spaces, as this policy sees them."""
        return self.policy.spec

    def optimizer(self, trained: nn.Module | nn.Parameter, name: str = "policy", lr: float | None = None) -> Updater:
        """The optimizer of the `optim` keys for `trained`, guarded, scheduled and checkpointed.

        `lr` replaces optim.lr. Call it in `__init__`, once for each set of parameters.
        """
        module = trained if isinstance(trained, nn.Module) else nn.ParameterDict({name: trained})
        for other in self.updaters:
            if other.name == name or not set(other.parameters).isdisjoint(module.parameters()):
                raise UsageError(
                    f"The algorithm's optimizers {other.name} and {name} share their name or some parameters. "
                    "Give each its own, and add up the losses of shared layers."
                )
        self.updaters.append(self.make_updater(module.to(self.device), name, lr))
        return self.updaters[-1]


class Algorithm(ABC):
    """How one policy acts in training and learns. `algo=custom` builds it as `Name(setup, **algo.kwargs)`.

    Its attributes are checkpointed as `PartState` describes, unless it defines `state_dict` and `load_state_dict`.
    A class attribute `search_space`, as in `{"algo.kwargs.tau": [0.001, 0.01]}`, tells `rlrun tune` what to try.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.policy = setup.policy
        self.actor: Actor = TorchActor(setup.policy)  # plays the evaluations

    @classmethod
    def build_policy(cls, models: Models, spec: PolicySpec) -> Policy:
        """The policy that it trains. It is a class method, since a stored run is used without an instance."""
        return models.policy(spec)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """An array as a tensor on the policy's device."""
        return torch.as_tensor(array, device=self.setup.device)

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
        """Each array on the policy's device."""
        return {name: self.tensor(array) for name, array in arrays.items()}

    def refresh(self) -> None:
        """Called before each rollout."""
        self.actor.refresh()

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """Actions [rows, width] for training, with their log-probabilities and values [rows].

        `noise` turns the policy's distribution into a sample. It is None where only the values are wanted.
        """
        return self.actor.act(obs, mask, noise)

    @abstractmethod
    def learn(self, rollout: Rollout) -> Mapping[str, float] | None:
        """Learn from one iteration's experience. May return metrics, beyond the terms that its updaters log."""

    def value_targets(self, rollout: Rollout) -> np.ndarray | None:
        """What the values of the rollout just learnt from should have been, for train/explained_variance.

        None without a critic. Replace it if your critic's targets are not discounted sums of the env's rewards.
        """
        return Gae(self.setup.gamma, 0.95).estimate(rollout).values if rollout.values.any() else None

    def evidence(self) -> dict[str, Any]:
        """What `rlrun explain` needs to replay the latest `learn`."""
        return {}


@torch.no_grad()
def rescored(algorithm: Algorithm, rollout: Rollout) -> np.ndarray:
    """The present policy's log-probabilities of a rollout's actions. An algorithm with its own `act` keeps its own."""
    log_probs = rollout.log_probs.copy()
    if type(algorithm).act is not Algorithm.act or not rollout.valid.any():
        return log_probs
    actor = TorchActor(algorithm.policy)
    batch = rollout.batch(Targets(rollout.rewards))
    places = rollout.as_samples(np.arange(rollout.valid.size).reshape(rollout.valid.shape))
    parts = 1 if algorithm.policy.memory_size else min(len(batch), -(-places.size // RESCORED_ROWS))
    for index in np.array_split(np.arange(len(batch)), parts):
        part = batch.take(index)
        actions = algorithm.tensor(part.actions)
        log_probs.flat[places[index]] = actor.decide(part).distribution.log_prob(actions).cpu().numpy()
    return log_probs
