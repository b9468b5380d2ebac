"""A policy over each prompt's responses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlrun.config.sections.model import MlpModel, ModelConfig
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.models.distributions import MASKED, Categorical
from rlrun.models.policy import Decision, FlatPolicy, Outputs, Tensors
from rlrun.training.assembly.policies import flat_network

# A table moves one weight for each logit where a network moves many. This lets both take the same rates.
TABLE_GAIN = 20.0
FINGERPRINT_BYTES = 32


def _filled(rows: int, columns: int, value: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.full((rows, columns), value), freeze=False)


class LogitTable(nn.Module):
    """The MLP without hidden layers, as a look-up: one-hot prompts would cost prompts² to multiply."""

    def __init__(self, spec: PolicySpec, critic: bool) -> None:
        super().__init__()
        prompts = spec.observations.leaves["obs"].width
        # Equal logits, but not 0: the guards measure each step against the size of the weights.
        self.actor = _filled(prompts, spec.actions.num_outputs, 0.1)
        self.critic = _filled(prompts, 1, 0.0) if critic else None

    def forward(self, obs: Tensors) -> tuple[Tensor, Tensor | None]:
        """The logits [B, n] and the value [B] of each prompt."""
        value = None if self.critic is None else self.critic(obs["obs"]).squeeze(-1)
        return TABLE_GAIN * self.actor(obs["obs"]), value


class RepeatedCategorical(Categorical):
    """Q draws from each of B distributions, scored without Q copies of the logits [B, 1, n]."""

    def __init__(self, logits: Tensor, sizes: Sequence[int], draws: int) -> None:
        super().__init__(logits, sizes)
        self.draws = draws

    def log_prob(self, actions: Tensor) -> Tensor:
        """[B, Q, 1] to [B, Q]."""
        return self.log_probs.flatten(1).gather(1, actions.squeeze(-1))

    def entropy(self) -> Tensor:
        """[B, Q], the same for each draw."""
        return super().entropy().expand(-1, self.draws)


class PromptPolicy(FlatPolicy):
    """It sees a prompt's number, and its checkpoint says how many responses each prompt has, and of which game."""

    mixed_strategy = True
    sizes: Tensor  # [prompts]
    fingerprint: Tensor  # all zero until it is bound to a game

    def __init__(self, spec: PolicySpec, network: nn.Module) -> None:
        super().__init__(spec, network, init_log_std=0.0, normalize=False)
        prompts = spec.observations.leaves["obs"].width
        self.register_buffer("sizes", torch.full((prompts,), spec.actions.num_outputs))
        self.register_buffer("fingerprint", torch.zeros(FINGERPRINT_BYTES, dtype=torch.uint8))

    def bind(self, sizes: Sequence[int], fingerprint: bytes) -> None:
        """Record the game that it plays: each prompt's number of responses, and its fingerprint."""
        self.sizes.copy_(torch.tensor(sizes))
        self.fingerprint.copy_(torch.tensor(list(fingerprint)))

    def outputs(self, obs: Tensors) -> Outputs:
        """Logits in which the responses that a prompt lacks are masked."""
        logits, value, extras = super().outputs(obs)
        exists = torch.arange(logits.shape[-1], device=logits.device) < self.sizes[obs["obs"]].unsqueeze(-1)
        return Outputs(torch.where(exists, logits.float(), MASKED), value, extras)

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """`obs` [B, Q] only repeats the prompts [B] in `memory`, so the network runs once for each."""
        logits, value, extras = self.outputs(memory)
        draws = obs["obs"].shape[1]
        distribution = RepeatedCategorical(logits.unsqueeze(1), self.spec.actions.sizes, draws)
        return Decision(distribution, None if value is None else value.unsqueeze(1).expand(-1, draws), extras)


def prompt_policy(model: ModelConfig, spec: PolicySpec, critic: bool) -> PromptPolicy:
    """Build the policy: a table for an MLP without hidden layers, and otherwise the network."""
    table = isinstance(model, MlpModel) and not model.hidden_sizes
    return PromptPolicy(spec, LogitTable(spec, critic) if table else flat_network(model, spec, critic))
