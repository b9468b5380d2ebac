"""A policy whose Box actions pass through tanh, so that they are bounded and have a gradient everywhere."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.models.distributions import HALF_LOG_TAU, LOG_STD_MAX, LOG_STD_MIN, ActionHead, Gaussian
from rlrun.models.policy import Decision, FlatPolicy, Tensors

_EDGE = 1 - 1e-6  # atanh is infinite at the bounds, which float32 reaches


class SquashedGaussian(Gaussian):
    """The tanh of a Gaussian with `mean` and `log_std`, each [B, width]."""

    def sample(self, noise: Tensor | None) -> Tensor:
        """Actions between -1 and 1; without noise, the tanh of the mean."""
        return super().sample(noise).tanh()

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities [B], both differentiable, and exact even at the bounds."""
        unsquashed = super().sample(noise)
        return unsquashed.tanh(), self._log_density(noise, unsquashed)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Of given actions, which are first pulled just inside the bounds."""
        unsquashed = actions.clamp(-_EDGE, _EDGE).atanh()
        return self._log_density((unsquashed - self.mean) * (-self.log_std).exp(), unsquashed)

    def entropy(self) -> Tensor:
        """That of the Gaussian: an upper bound, since the squashed one has no closed form."""
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum(-1)

    def _log_density(self, noise: Tensor, unsquashed: Tensor) -> Tensor:
        log_slope = 2 * (math.log(2) - unsquashed - F.softplus(-2 * unsquashed))  # log(1 - tanh²)
        return -(0.5 * noise.square() + self.log_std + HALF_LOG_TAU + log_slope).sum(-1)


class SquashedHead(ActionHead):
    """Takes [B, 2 × width]: the means, then what each state adds to `base_log_std`."""

    def __init__(self, layout: ActionLayout, init_log_std: float, learnt: bool) -> None:
        super().__init__(layout, init_log_std)
        self.log_std = None
        self.base_log_std = nn.Parameter(torch.full((layout.width,), init_log_std), requires_grad=learnt)

    def forward(self, outputs: Tensor, mask: Tensor | None) -> SquashedGaussian:
        """The distribution. Box actions have no mask."""
        mean, log_std = outputs.float().chunk(2, -1)
        return SquashedGaussian(mean, log_std + self.base_log_std)

    def bound(self) -> None:
        """Pull a learnt `base_log_std` back inside its bounds."""
        if self.base_log_std.requires_grad:
            self.base_log_std.data.clamp_(LOG_STD_MIN, LOG_STD_MAX)


class SquashedPolicy(FlatPolicy):
    """Its network gives means and log deviations or, if `means_only`, the means and perhaps an extra `log_std`."""

    def __init__(
        self, spec: PolicySpec, network: nn.Module, init_log_std: float, normalize: bool, means_only: bool
    ) -> None:
        super().__init__(spec, network, init_log_std, normalize)
        self.means_only = means_only
        self.head = SquashedHead(spec.actions, init_log_std, learnt=means_only)

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        """One decision for each of B observations, without a value."""
        outputs, _, extras, *_ = self.outputs(obs)
        if self.means_only:
            log_std = extras["log_std"] if "log_std" in extras else torch.zeros_like(outputs)
            if log_std.shape != outputs.shape:
                message = f"the model's log_std has shape {list(log_std.shape)}, and its means {list(outputs.shape)}."
                hint = "Give one log deviation for each mean, or leave log_std out."
                raise Fault(Diagnostic("output_shape", message, hint, "model", "log_std", self.spec.who))
            outputs = torch.cat([outputs, log_std], -1)
        return Decision(self.head(outputs, None), None, extras)
