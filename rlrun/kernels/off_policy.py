"""The losses of SAC and DQN on the MLP: kernels run the networks, and the gradients are written out in NumPy.

Each method stands in for the algorithm's own of the same name, and leaves its loss's gradient in the updater's buffer.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rlrun.algos.dqn import Dqn
from rlrun.algos.objectives import Objective
from rlrun.algos.replay import Transitions
from rlrun.algos.sac import Sac
from rlrun.algos.updater import Differentiated
from rlrun.collect.actor import Acted
from rlrun.envs.spaces.observations import Arrays
from rlrun.kernels.mlp import CompiledMlp, MlpInputs, dense_layers
from rlrun.kernels.mlp_backend import MlpBackend
from rlrun.models.distributions import HALF_LOG_TAU, LOG_STD_MAX, LOG_STD_MIN
from rlrun.models.policy import Tensors
from rlrun.optim.parameters import FlatParameters

# A NaN or inf is for the guards to report, with its cause.
_quietly = np.errstate(all="ignore")
_LARGEST_EXPONENT = 700.0  # math.exp raises a little past it


class SquashedActor:
    """What `SquashedPolicy` and `SquashedGaussian` compute."""

    runs_network = True

    def __init__(self, policy: Any, flat: FlatParameters) -> None:
        self.policy = policy
        self.width = policy.spec.actions.width
        self.features = MlpInputs(policy)
        layers = dense_layers(policy.network.actor, 2 * self.width)
        self.mlp = CompiledMlp([layers], flat.weights, self.features.width, rows=1)
        self._base_log_std = policy.head.base_log_std.detach().numpy()

    def refresh(self) -> None:
        """Nothing is kept between calls."""

    @_quietly
    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """See `Actor`. Nothing learns from the log-probabilities, so they are 0, or NaN for the guards to see."""
        features = self.features.scaled(obs)
        actions = np.tanh(self._unsquashed(features, 0 if noise is None else noise)[0])
        return actions, 0 * np.add.reduce(actions, 1), np.zeros(len(actions), np.float32)

    def _unsquashed(self, features: np.ndarray, noise: Any) -> tuple[np.ndarray, np.ndarray]:
        (outputs,) = self.mlp(features)
        log_std = np.minimum(np.maximum(outputs[:, self.width :] + self._base_log_std, LOG_STD_MIN), LOG_STD_MAX)
        return outputs[:, : self.width] + np.exp(log_std) * noise, log_std

    def draw(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Actions, their log-probabilities, and the log deviations."""
        unsquashed, log_std = self._unsquashed(features, noise)
        size = np.abs(unsquashed)
        log_slope = 2 * (math.log(2) - size - np.log1p(np.exp(-2 * size)))
        return np.tanh(unsquashed), -np.add.reduce(0.5 * noise * noise + log_std + HALF_LOG_TAU + log_slope, 1), log_std


class _Draw(NamedTuple):
    """The policy's actions in a minibatch's states."""

    features: np.ndarray
    noise: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    log_std: np.ndarray


class SacKernels:
    """The compiled back end of `Sac`."""

    def __init__(self, sac: Sac) -> None:
        self.sac = sac
        self.actor = SquashedActor(sac.policy, sac.policy_updater.stepper.flat)
        self._critics = self._twins(sac.critics, sac.critic_updater.stepper.flat.weights)
        self._targets = self._twins(sac.targets.module, sac.targets.weights)
        self._log_temperature = sac.log_temperature.detach().numpy()
        # Each with the observations, the noise and the number of the policy's updates that it holds for.
        self._prepared: list[tuple[Tensors, Tensor, int, _Draw]] = []

    def _twins(self, critics: Any, weights: Tensor) -> CompiledMlp:
        first, second = (dense_layers(critic.network.layers, 1) for critic in critics)
        return CompiledMlp([first, second], weights, self.actor.features.width + self.actor.width, rows=1)

    def temperature(self) -> float:
        """See `Sac`."""
        return math.exp(min(self._log_temperature.item(), _LARGEST_EXPONENT))

    @_quietly
    def prepare(self, batch: Transitions, noise: Tensor, next_noise: Tensor) -> None:
        """See `Sac`. The present states come first, since `add_gradients` takes the first rows."""
        scaled = self.actor.features.scaled
        updates = self.sac.policy_updater.updates
        features = np.concatenate([scaled(_arrays(batch.obs)), scaled(_arrays(batch.next_obs))])
        normal = np.concatenate([_array(noise), _array(next_noise)])
        both = (features, normal, *self.actor.draw(features, normal))
        rows = len(normal) // 2
        self._prepared = [
            (batch.obs, noise, updates, _Draw(*[array[:rows] for array in both])),
            (batch.next_obs, next_noise, updates, _Draw(*[array[rows:] for array in both])),
        ]

    def _draw(self, obs: Tensors, noise: Tensor, position: int) -> _Draw:
        """What `prepare` has drawn at that position, unless an edited `update` asks for something else."""
        if self._prepared:
            known_obs, known_noise, updates, draw = self._prepared[position]
            if obs is known_obs and noise is known_noise and updates == self.sac.policy_updater.updates:
                return draw
        self._prepared = []
        features = self.actor.features.scaled(_arrays(obs))
        normal = _array(noise)
        return _Draw(features, normal, *self.actor.draw(features, normal))

    @_quietly
    def critic_loss(self, batch: Transitions, noise: Tensor, temperature: float) -> tuple[Differentiated, float]:
        """See `Sac`."""
        following, _, actions, log_probs, _ = self._draw(batch.next_obs, noise, 1)
        next_values = np.minimum(*self._targets(following, actions))[:, 0]
        targets = _array(batch.rewards) + _array(batch.discounts) * (next_values - temperature * log_probs)
        features = self.actor.features.scaled(_arrays(batch.obs))
        values = np.concatenate(self._critics(features, _array(batch.actions))).reshape(2, -1)
        self.sac.fit = values, targets
        errors = values - targets
        gradients = self.sac.critic_updater.gradients()
        for twin, deltas in enumerate((errors / len(targets))[:, :, None]):
            self._critics.add_gradients(deltas, gradients, twin)
        return Differentiated(np.vdot(errors, errors) / errors.size), float(values.sum()) / values.size

    @_quietly
    def policy_loss(self, batch: Transitions, noise: Tensor, temperature: float) -> tuple[Differentiated, float]:
        """See `Sac`."""
        features, normal, actions, log_probs, log_std = self._draw(batch.obs, noise, 0)
        rows, width = actions.shape
        first, second = self._critics(features, actions)
        lower = (first <= second)[:, 0]
        slope = np.empty_like(actions)
        ones = np.ones((rows, 1), np.float32)
        for twin, (chosen,) in enumerate((lower.nonzero(), (~lower).nonzero())):
            slope[chosen] = self._critics.input_gradients(ones[: len(chosen)], chosen, twin)[:, -width:]
        # In the value before tanh, the log-probability has the slope 2 × action, and the action 1 - action².
        by_mean = (2 * temperature * actions - slope * (1 - actions * actions)) / rows
        free = (log_std > LOG_STD_MIN) & (log_std < LOG_STD_MAX)
        by_log_std = (by_mean * np.exp(log_std) * normal - temperature / rows) * free
        self.actor.mlp.add_gradients(np.concatenate([by_mean, by_log_std], 1), self.sac.policy_updater.gradients())
        entropy = -float(log_probs.sum()) / rows
        return Differentiated(-temperature * entropy - float(np.minimum(first, second).sum()) / rows), entropy

    def temperature_loss(self, entropy: float) -> Differentiated:
        """See `Sac`."""
        assert self.sac.temperature_updater
        gap = entropy - self.sac.target_entropy
        self.sac.temperature_updater.gradients()[0] = gap
        return Differentiated(self._log_temperature.item() * gap)


class DqnKernels:
    """The compiled back end of `Dqn`."""

    def __init__(self, dqn: Dqn) -> None:
        self.dqn = dqn
        flat = dqn.updater.stepper.flat
        self.actor = MlpBackend(dqn.policy, flat, Objective())
        self._features, self._online = _q_network(dqn.policy, flat.weights)
        self._target_features, self._target = _q_network(dqn.target.module, dqn.target.weights)

    @_quietly
    def loss(self, batch: Transitions) -> tuple[Differentiated, float]:
        """See `Dqn`."""
        next_obs = _arrays(batch.next_obs)
        actions = _array(batch.actions)
        rows = len(actions)
        each = np.arange(rows)
        (outputs,) = self._online(self._features.scaled(_arrays(batch.obs)), self._features.scaled(next_obs), axis=0)
        (next_values,) = self._target(self._target_features.scaled(next_obs))

        ranking = outputs[rows:]
        if batch.next_masks is not None:
            ranking = np.where(_array(batch.next_masks), ranking, -np.inf)
        targets = _array(batch.rewards) + _array(batch.discounts) * next_values[each, ranking.argmax(1)]
        taken = each, actions[:, 0]
        values = outputs[taken]
        self.dqn.fit = values, targets
        errors = values - targets
        slopes = np.minimum(np.maximum(errors, -1), 1)

        deltas = np.zeros((rows, outputs.shape[1]), np.float32)
        deltas[taken] = slopes / rows
        self._online.add_gradients(deltas, self.dqn.updater.gradients())
        return Differentiated(float(slopes.dot(errors - 0.5 * slopes)) / rows), float(values.sum()) / rows


def _q_network(policy: Any, weights: Tensor) -> tuple[MlpInputs, CompiledMlp]:
    features = MlpInputs(policy)
    layers = dense_layers(policy.network.actor, policy.spec.actions.num_outputs)
    return features, CompiledMlp([layers], weights, features.width, rows=1)


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def _arrays(obs: Tensors) -> Arrays:
    return {name: _array(tensor) for name, tensor in obs.items()}
