"""Random play for a batched problem, which asks a policy and not an actor."""

import torch
from torch import Tensor, nn

from rlrun.envs.spec import PolicySpec
from rlrun.models.distributions import Categorical
from rlrun.models.policy import Decision, Policy, Tensors


class UniformPolicy(Policy):
    """Every legal choice is equally likely."""

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec, nn.Identity(), 0.0, {})
        self.anchor = nn.Parameter(torch.zeros(()))  # a policy's device is that of its parameters

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        assert mask is not None
        return Decision(Categorical(self.anchor.expand(mask.shape), [mask.shape[-1]], mask), None)

    def encode(self, static: Tensors) -> Tensors:
        return {}

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        return self.forward(obs, mask)
