"""A critic that sees the whole state while its policy sees one agent's observation (MAPPO: Yu et al., 2022)."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.algorithm import Setup
from rlrun.algos.estimators import Estimator, EstimatorWrapper
from rlrun.collect.rollout import Rollout, Targets
from rlrun.envs.spaces.observations import Arrays
from rlrun.models.mlp import VALUE_GAIN, features, hidden_layers, initialized
from rlrun.models.normalizer import Normalizer


class CentralCritic(EstimatorWrapper):
    """Gives `inner` its values, and learns from its targets. The policy has no critic, so it deploys as any other.

    Its input is the state, the agent's own observation but for images, and which of the policy's agents it is.
    """

    def __init__(
        self,
        inner: Estimator,
        setup: Setup,
        state_size: int,
        hidden_sizes: Sequence[int],
        activation: str,
        minibatches: Callable[[int], Iterator[np.ndarray]],
    ) -> None:
        self.inner = inner
        self.setup = setup
        self.minibatches = minibatches
        self._leaves = [name for name, leaf in setup.spec.observations.leaves.items() if not leaf.is_bytes]
        own_size = sum(setup.spec.observations.leaves[name].width for name in self._leaves)
        sizes = [state_size + own_size + setup.spec.slots, *hidden_sizes]
        self.normalizer = Normalizer((sizes[0],))
        output = initialized(nn.Linear(sizes[-1], 1), VALUE_GAIN)
        self.network = nn.Sequential(self.normalizer, *hidden_layers(sizes, activation), output)
        self.updater = setup.optimizer(self.network, "critic")

    def estimate(self, rollout: Rollout) -> Targets:
        """The inner estimator's advantages on this critic's values. The critic then trains on its targets."""
        valid = rollout.valid
        continuing = valid & ~rollout.terminated()
        inputs = self._inputs(rollout.obs, rollout.states, valid)
        self.normalizer.update(inputs.cpu().numpy(), self.setup.ranks.all_reduce_sum)
        values = self._values(inputs, valid)
        next_values = self._values(self._inputs(rollout.next_obs(), rollout.next_states(), continuing), continuing)
        targets = self.inner.estimate(dataclasses.replace(rollout, values=values, next_values=next_values))
        assert targets.values is not None
        wanted = torch.as_tensor(targets.values[valid], device=self.setup.device)
        for index in self.minibatches(len(inputs)):
            loss = (self.network(inputs[index]).squeeze(-1) - wanted[index]).square().mean()
            self.updater.minimize(loss, {"value": loss})
        return dataclasses.replace(targets, values=None)

    def _inputs(self, obs: Arrays, states: np.ndarray | None, chosen: np.ndarray) -> Tensor:
        """[n, features] for the `chosen` entries of [time, instances, slots]."""
        assert states is not None
        spec = self.setup.spec
        leaves = [spec.observations.leaves[name] for name in self._leaves]
        own = {
            leaf.name: torch.as_tensor(obs[leaf.name][chosen] - (leaf.start if leaf.kind == "index" else 0))
            for leaf in leaves
        }
        slots = torch.eye(spec.slots)[chosen.nonzero()[2]]
        return torch.cat([torch.as_tensor(states[chosen]), *features(leaves, own), slots], -1).to(self.setup.device)

    @torch.no_grad()
    def _values(self, inputs: Tensor, chosen: np.ndarray) -> np.ndarray:
        values = np.zeros(chosen.shape, np.float32)
        values[chosen] = self.network(inputs).squeeze(-1).cpu().numpy()
        return values
