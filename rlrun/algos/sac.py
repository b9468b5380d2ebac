"""Soft actor-critic (Haarnoja et al., 2018): twin critics, a squashed Gaussian and a tuned temperature."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.algorithm import Models, Setup
from rlrun.algos.off_policy import OffPolicy, ReplayConfig
from rlrun.algos.replay import Transitions
from rlrun.algos.value_units import ValueUnits
from rlrun.collect.actor import Acted
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.policy import Policy, Tensors


class Twins(nn.ModuleList):
    """Two Q-networks, which give values [2, B]."""

    def forward(self, obs: Tensors, actions: Tensor) -> Tensor:
        """Both networks' values of `actions` in `obs`."""
        return torch.stack([critic(obs, actions) for critic in self])


class Sac(OffPolicy):
    """Soft actor-critic. The arguments are the keys of the same names under `algo`."""

    def __init__(
        self,
        setup: Setup,
        replay: ReplayConfig | None = None,
        tau: float = 0.01,
        temperature: float = 0.01,
        tune_temperature: bool = True,
        target_entropy: float | None = None,
        n_steps: int = 1,
    ) -> None:
        super().__init__(setup, replay or ReplayConfig())
        width = setup.spec.actions.width
        self.n_steps = n_steps
        self.tau = tau
        if not tune_temperature:  # its bonus is then a reward of a known size
            self.units = ValueUnits(least_scale=temperature)
        self.target_entropy = -float(width) if target_entropy is None else target_entropy
        if tune_temperature and self.target_entropy >= width * math.log(2):
            raise UsageError(
                f"algo.target_entropy={target_entropy:g} cannot be reached, so the temperature would rise for ever: "
                f"even uniform actions have only {width * math.log(2):.3g}. The usual target is {-width}."
            )
        self.critics = Twins(setup.models.q_network(self.policy) for _ in range(2))
        self.log_temperature = nn.Parameter(torch.full((1,), math.log(temperature), device=setup.device))
        self.policy_updater = setup.optimizer(self.policy)
        self.critic_updater = setup.optimizer(self.critics, "critic")
        self.temperature_updater = setup.optimizer(self.log_temperature, "temperature") if tune_temperature else None
        self.targets = self.critic_updater.target()

    @classmethod
    def build_policy(cls, models: Models, spec: PolicySpec) -> Policy:
        """A squashed Gaussian over bounded Box actions."""
        return models.squashed_policy(spec)

    def explore(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray) -> Acted:
        """Uniform actions until learning starts, and then the policy's samples."""
        if not self.warming_up:
            return self.actor.act(obs, mask, noise)
        zeros = np.zeros(len(noise), np.float32)
        return self.setup.rng.uniform(-1, 1, noise.shape).astype(np.float32), zeros, zeros

    def noise(self, batch: Transitions) -> Tensor:
        """Standard normal numbers from which to draw an action for each transition."""
        noise = torch.from_numpy(self.setup.rng.standard_normal(tuple(batch.actions.shape), np.float32))
        return noise if batch.actions.is_cpu else noise.to(batch.actions.device)

    def update(self) -> dict[str, float]:
        """One step each for the critics, the policy and the temperature. Then the target critics follow."""
        batch = self.sample(self.n_steps)
        noise = self.noise(batch)
        next_noise = self.noise(batch)
        # A tuned temperature is in the values' units, and a fixed one in the env's.
        temperature = self.backend.temperature() / (1.0 if self.temperature_updater else self.units.scale)
        self.backend.prepare(batch, noise, next_noise)

        loss, q = self.backend.critic_loss(batch, next_noise, temperature)
        self.critic_updater.minimize(loss, {"q": loss})

        loss, entropy = self.backend.policy_loss(batch, noise, temperature)
        self.policy_updater.minimize(loss)

        metrics = {"q": q, "entropy": entropy, "temperature": temperature * self.units.scale}
        if self.temperature_updater:
            self.temperature_updater.minimize(self.backend.temperature_loss(entropy))
            metrics["entropy_gap"] = entropy - self.target_entropy

        self.targets.follow(self.tau)
        return metrics

    def temperature(self) -> float:
        """The weight of the entropy bonus."""
        return self.log_temperature.exp().item()

    def prepare(self, batch: Transitions, noise: Tensor, next_noise: Tensor) -> None:
        """Called before the losses, so that a back end can draw the actions of both in one pass."""

    def critic_loss(self, batch: Transitions, noise: Tensor, temperature: float) -> tuple[Tensor, float]:
        """The critics' mean squared error, and their mean value."""
        with torch.no_grad():
            actions, log_probs = self.policy(batch.next_obs, None).distribution.draw(noise)
            soft_values = self.targets(batch.next_obs, actions).amin(0) - temperature * log_probs
            targets = batch.rewards + batch.discounts * soft_values
        values = self.critics(batch.obs, batch.actions)
        self.fit = values.detach(), targets
        return (values - targets).square().mean(), values.detach().mean().item()

    def policy_loss(self, batch: Transitions, noise: Tensor, temperature: float) -> tuple[Tensor, float]:
        """The negative soft value of the policy's actions, and its entropy."""
        actions, log_probs = self.policy(batch.obs, None).distribution.draw(noise)
        values = self.critics(batch.obs, actions).amin(0)
        return (temperature * log_probs - values).mean(), -log_probs.detach().mean().item()

    def temperature_loss(self, entropy: float) -> Tensor:
        """It lowers the temperature while the entropy is above its target, and raises it while below."""
        return self.log_temperature.sum() * (entropy - self.target_entropy)
