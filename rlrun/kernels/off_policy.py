"""SAC and DQN on the MLP: kernels run the networks, and the losses' gradients are written out in NumPy."""

import math
from typing import Any

import numpy as np

from rlrun.algos.dqn import Dqn
from rlrun.algos.objectives import Objective
from rlrun.algos.sac import Sac
from rlrun.collect.actor import Acted
from rlrun.envs.observations import Arrays
from rlrun.kernels.mlp_backend import MlpBackend, flattened
from rlrun.kernels.stack import Stack
from rlrun.models.distributions import LOG_STD_MAX, LOG_STD_MIN
from rlrun.models.normalizer import CLIP
from rlrun.models.policy import Policy
from rlrun.models.squashed import HALF_LOG_TAU
from rlrun.optim.parameters import FlatParameters

# A NaN or inf is for the guards to report, with its cause.
_quietly = np.errstate(all="ignore")


def load_inputs(policy: Policy, obs: Arrays, inputs: np.ndarray) -> None:
    """Fill the first columns of `inputs` as `FlatPolicy.prepare` and `features` would."""
    start = 0
    for leaf in policy.spec.observations.leaves.values():
        values = flattened(leaf, obs)
        if normalizer := policy.normalizers.get(leaf.name):
            mean, inverse_std = normalizer.mean.numpy().ravel(), normalizer.inverse_std.numpy().ravel()
            values = ((values - mean) * inverse_std).clip(-CLIP, CLIP)
        elif leaf.is_bytes:
            values = values / 255
        inputs[:, start : start + values.shape[1]] = values
        start += values.shape[1]


class SquashedActor:
    """What `SquashedPolicy` and `SquashedGaussian` compute."""

    def __init__(self, policy: Any, flat: FlatParameters) -> None:
        self.policy, self.flat = policy, flat
        self.width = policy.spec.actions.width
        self.base_log_std = policy.head.base_log_std.detach().numpy()
        self._stack = self.stack(1)

    def stack(self, rows: int) -> Stack:
        return Stack(self.policy.network.actor, self.flat.weights, rows)

    def refresh(self) -> None:
        """Nothing is kept between calls."""

    def draw(self, outputs: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Actions, their log-probabilities, and the log deviations."""
        log_std = np.minimum(np.maximum(outputs[:, self.width :] + self.base_log_std, LOG_STD_MIN), LOG_STD_MAX)
        unsquashed = outputs[:, : self.width] + np.exp(log_std) * noise
        size = np.abs(unsquashed)
        log_slope = 2 * (math.log(2) - size - np.log1p(np.exp(-2 * size)))
        return np.tanh(unsquashed), -(0.5 * noise * noise + log_std + HALF_LOG_TAU + log_slope).sum(1), log_std

    @_quietly
    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        rows = len(next(iter(obs.values())))
        if rows > self._stack.rows:
            self._stack = self.stack(rows)
        load_inputs(self.policy, obs, self._stack.inputs[:rows])
        noise = np.zeros((rows, self.width), np.float32) if noise is None else noise
        actions, log_probs, _ = self.draw(self._stack.forward(rows), noise)
        return actions, log_probs, np.zeros(rows, np.float32)


class CompiledSac(Sac):
    transient = (*Sac.transient, "squashed", "_policy", "_critics", "_targets", "_log_temperature")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rows, weights = self.replaying.minibatch_size, self.critic_updater.stepper.flat.weights
        self.actor = self.squashed = SquashedActor(self.policy, self.policy_updater.stepper.flat)
        self._policy = self.squashed.stack(2 * rows)  # the present observations, then the next
        twins: Any = self.critics
        trailing: Any = self.targets.module
        self._critics = [Stack(critic.network.layers, weights, rows) for critic in twins]
        self._targets = [Stack(critic.network.layers, self.targets.weights, rows) for critic in trailing]
        self._log_temperature = self.log_temperature.detach().numpy()

    @_quietly
    def update(self) -> dict[str, float]:
        rows = self.replaying.minibatch_size
        batch = self.latest = self.buffer.sample_arrays(rows)
        noise = self.noise().reshape(2 * rows, -1)
        log_temperature = float(self._log_temperature[0])
        temperature = float(np.exp(log_temperature))
        inputs = self._policy.inputs
        load_inputs(self.policy, batch.obs, inputs[:rows])
        load_inputs(self.policy, batch.next_obs, inputs[rows:])
        actions, log_probs, log_std = self.squashed.draw(self._policy.forward(), noise)

        next_values = np.minimum(*_values(self._targets, inputs[rows:], actions[rows:]))
        targets = batch.rewards + batch.discounts * (next_values - temperature * log_probs[rows:])
        q = self._step_critics(_values(self._critics, inputs[:rows], batch.actions), targets)

        entropy = -float(log_probs[:rows].sum()) / rows
        self._step_policy(actions[:rows], log_std[:rows], noise[:rows], entropy, temperature)

        if self.temperature_updater:
            gap = entropy - self.target_entropy
            self.temperature_updater.gradients()[0] = gap
            self.temperature_updater.apply("temperature", log_temperature * gap)
        self.targets.follow(self.tau)
        return self.figures(q, entropy, temperature)

    def _step_critics(self, values: list[np.ndarray], targets: np.ndarray) -> float:
        rows, gradients = len(targets), self.critic_updater.gradients()
        self.fit = np.stack(values), targets  # a copy, since the critics are used again
        squares = 0.0
        for critic, own in zip(self._critics, values, strict=True):
            errors = own - targets
            squares += float(errors.dot(errors))
            critic.add_gradients((errors / rows)[:, None], gradients)
        self.critic_updater.apply("q", squares / (2 * rows))
        return float((values[0] + values[1]).sum()) / (2 * rows)

    def _step_policy(
        self, actions: np.ndarray, log_std: np.ndarray, noise: np.ndarray, entropy: float, temperature: float
    ) -> None:
        rows, width = actions.shape
        first, second = _values(self._critics, self._policy.inputs[:rows], actions)
        lower = first <= second
        slope = np.empty_like(actions)
        for critic, (chosen,) in zip(self._critics, (lower.nonzero(), (~lower).nonzero()), strict=True):
            slope[chosen] = critic.input_gradients(chosen)[:, -width:]
        # In the value before tanh, the log-probability has the slope 2 × action, and the action 1 - action².
        by_mean = (2 * temperature * actions - slope * (1 - actions * actions)) / rows
        free = (log_std > LOG_STD_MIN) & (log_std < LOG_STD_MAX)
        by_log_std = (by_mean * np.exp(log_std) * noise - temperature / rows) * free
        self._policy.add_gradients(np.concatenate([by_mean, by_log_std], 1), self.policy_updater.gradients())
        self.policy_updater.apply("policy", -temperature * entropy - float(np.minimum(first, second).sum()) / rows)


def _values(critics: list[Stack], features: np.ndarray, actions: np.ndarray) -> list[np.ndarray]:
    """Each critic's [rows], until it is next used."""
    np.concatenate([features, actions], 1, out=critics[0].inputs)
    critics[1].inputs[:] = critics[0].inputs
    return [critic.forward()[:, 0] for critic in critics]


class CompiledDqn(Dqn):
    transient = (*Dqn.transient, "_online", "_target", "_rows")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rows, flat = self.replaying.minibatch_size, self.updater.stepper.flat
        self.actor = MlpBackend(self.policy, flat, Objective())
        network: Any = self.policy.network
        trailing: Any = self.target.module.network
        self._online = Stack(network.actor, flat.weights, 2 * rows)  # the present observations, then the next
        self._target = Stack(trailing.actor, self.target.weights, rows)
        self._rows = np.arange(rows)

    @_quietly
    def descend(self) -> float:
        rows = len(self._rows)
        batch = self.latest = self.buffer.sample_arrays(rows, self.n_steps)
        load_inputs(self.policy, batch.obs, self._online.inputs[:rows])
        load_inputs(self.policy, batch.next_obs, self._online.inputs[rows:])
        trailing: Any = self.target.module
        load_inputs(trailing, batch.next_obs, self._target.inputs)
        outputs = self._online.forward()

        ranking = outputs[rows:] if batch.next_masks is None else np.where(batch.next_masks, outputs[rows:], -np.inf)
        targets = batch.rewards + batch.discounts * self._target.forward()[self._rows, ranking.argmax(1)]
        taken = self._rows, batch.actions[:, 0]
        values = outputs[taken]
        self.fit = values, targets
        errors = values - targets
        slopes = np.minimum(np.maximum(errors, -1), 1)

        deltas = np.zeros((rows, outputs.shape[1]), np.float32)
        deltas[taken] = slopes / rows
        self._online.add_gradients(deltas, self.updater.gradients())
        self.updater.apply("q", float(slopes.dot(errors - 0.5 * slopes)) / rows)
        return float(values.sum()) / rows
