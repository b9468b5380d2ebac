"""What every policy offers, and the policies that see an observation as a whole."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.compat.cudnn import allow_recurrent_training
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic
from rlrun.models.distributions import ActionHead, Distribution
from rlrun.models.normalizer import Normalizer, Total
from rlrun.models.sequences import MEMORY

Tensors = dict[str, Tensor]
NO_EXTRAS: Mapping[str, Tensor] = MappingProxyType({})
# Decisions × choices scored at once. It bounds the memory of an update on a batched problem.
CHUNK_ELEMENTS = 4_000_000


class Outputs(NamedTuple):
    """What a network computes for B observations."""

    outputs: Tensor  # logits or action means, [B, n]
    value: Tensor | None = None  # [B], if there is a critic
    extras: Mapping[str, Tensor] = NO_EXTRAS  # a custom model's further outputs, each [B, ...]


class Decision(NamedTuple):
    """What a policy makes of its observations."""

    distribution: Distribution
    value: Tensor | None
    extras: Mapping[str, Tensor] = NO_EXTRAS


class Policy(nn.Module, ABC):
    """Observations come in as the env gave them, by leaf name, so a checkpoint or export holds all scaling."""

    # The leaves on which `encode` depends. While they do not change, its result can be reused.
    static_leaves: tuple[str, ...] = ()
    scale_free_leaves: tuple[str, ...] = ()  # those that it scales itself, whatever their unit
    # Whether its weights fit any number of choices. Then `node_axes` says how many first axes of each leaf grow.
    any_size = False
    node_axes: Mapping[str, int] = MappingProxyType({})
    memory_size = 0  # the floats of state that it carries from one step of an episode to the next
    sequence_length = 1  # the most steps through which a gradient flows back
    mixed_strategy = False  # its distribution is the result, so a loaded or exported one draws its actions

    def __init__(
        self,
        spec: PolicySpec,
        network: nn.Module,
        init_log_std: float,
        normalized: Mapping[str, tuple[int, ...]],
    ) -> None:
        """`normalized` gives, for each leaf to standardise, the trailing shape that has its own statistics."""
        super().__init__()
        self.spec = spec
        self.network = network
        self.head = ActionHead(spec.actions, init_log_std)
        self.normalizers = {name: Normalizer(shape) for name, shape in normalized.items()}
        self.normalizer_list = nn.ModuleList(self.normalizers.values())  # leaf names are no valid module names
        self.mixed_precision = False
        self.eval()

    @abstractmethod
    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        """One decision for each of B observations."""

    @abstractmethod
    def encode(self, static: Tensors) -> Tensors:
        """The work that B instances need only once: [B, ...] in and out."""

    @abstractmethod
    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """Q decisions for each encoded instance; `obs` holds the other leaves, as [B, Q, ...]."""

    def decide_once(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """One decision for each encoded instance, from whole observations [B, ...]."""
        queries = {name: value.unsqueeze(1) for name, value in obs.items() if name not in self.static_leaves}
        distribution, value, _ = self.decide(memory, queries, None if mask is None else mask.unsqueeze(1))
        return Decision(distribution.squeezed(), None if value is None else value.squeeze(1))

    def backward_passes(self, instances: int, decisions: int, static: Mapping[str, np.ndarray]) -> int:
        """Into how many parts to cut an update on `instances` of a batched problem, each with so many `decisions`."""
        return -(-instances * decisions * self.spec.actions.num_choices // CHUNK_ELEMENTS)

    @property
    def is_blind(self) -> bool:
        """Whether a normaliser gives only zeros, as it does before the first `observe`."""
        return any(normalizer.is_blind for normalizer in self.normalizers.values())

    def observe(self, obs: Mapping[str, np.ndarray], total: Total) -> None:
        """Update the normalisers from a batch."""
        for name, normalizer in self.normalizers.items():
            normalizer.update(obs[name], total)

    def blank(self, rows: int) -> dict[str, np.ndarray]:
        """Inputs of the right shapes, all zero."""
        state = {MEMORY: np.zeros((rows, self.memory_size), np.float32)} if self.memory_size else {}
        return self.spec.observations.zeros(rows) | state

    def spec_for(self, obs: Any) -> PolicySpec:
        """The spaces in which to read one raw observation."""
        return self.spec

    def review(self, obs: Mapping[str, np.ndarray]) -> list[Diagnostic]:
        """Warnings on what this model would not see in the first real observations."""
        return []

    def evidence(self, **inputs: Any) -> dict[str, Any]:
        """What replays a fault of this policy: its weights as they are now, and the `inputs` that met them."""
        weights = {name: value.detach().cpu().clone() for name, value in self.state_dict().items()}
        return {**inputs, "weights": weights, "agent": self.spec.who}

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: dropout or batch statistics would change the policy between acting and updating."""
        super().train(False)
        allow_recurrent_training(self)
        return self

    def autocast(self, like: Tensor) -> Any:
        """A context that computes in bfloat16 on that tensor's device, with mixed precision."""
        return torch.autocast(like.device.type, torch.bfloat16) if self.mixed_precision else contextlib.nullcontext()


class FlatPolicy(Policy):
    """Its network maps prepared leaves to the fields of Outputs."""

    def __init__(self, spec: PolicySpec, network: nn.Module, init_log_std: float, normalize: bool) -> None:
        leaves = spec.observations.leaves.values()
        reals = {leaf.name: leaf.shape for leaf in leaves if leaf.kind == "real" and not leaf.is_bytes}
        super().__init__(spec, network, init_log_std, reals if normalize else {})
        self._bytes = {leaf.name for leaf in leaves if leaf.is_bytes}
        self._left_to_network: Collection[str] = vars(network).get("scaled_here", ())
        self._starts = {leaf.name: leaf.start.tolist() for leaf in leaves if leaf.kind == "index" and leaf.start.any()}

    def prepare(self, obs: Tensors, as_bytes: Collection[str] = ()) -> Tensors:
        """Bytes scaled to [0, 1] unless wanted `as_bytes`, indices counted from 0, reals standardised if that is on."""
        obs = {name: value.float() if value.dtype == torch.bool else value for name, value in obs.items()}
        for name in self._bytes:
            if name not in as_bytes or obs[name].dtype != torch.uint8:
                obs[name] = obs[name].float() / 255
        for name, start in self._starts.items():
            obs[name] = obs[name] - obs[name].new_tensor(start)
        for name, normalizer in self.normalizers.items():
            obs[name] = normalizer(obs[name])
        return obs

    def outputs(self, obs: Tensors) -> Outputs:
        """The network's own outputs for raw observations."""
        obs = self.prepare(obs, self._left_to_network)
        with self.autocast(next(iter(obs.values()))):
            outputs, value, extras = Outputs(*self.network(obs))
        return Outputs(outputs, None if value is None else value.float(), extras)

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        """One decision for each of B observations."""
        outputs, value, extras = self.outputs(obs)
        return Decision(self.head(outputs, mask), value, extras)

    def encode(self, static: Tensors) -> Tensors:
        """The leaves as they are: a flat network can do nothing ahead."""
        return static

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """Repeats each instance's static leaves for its Q queries."""
        shape = (mask if mask is not None else next(iter(obs.values()))).shape[:2]
        repeated = {name: value.unsqueeze(1).expand(*shape, *value.shape[1:]) for name, value in memory.items()}
        outputs, value, extras = self.outputs({name: value.flatten(0, 1) for name, value in (repeated | obs).items()})
        return Decision(
            self.head(outputs.unflatten(0, shape), mask),
            None if value is None else value.view(shape),
            {name: extra.unflatten(0, shape) if extra.ndim else extra for name, extra in extras.items()},
        )
