"""A policy with memory. Its state comes in beside the observation's leaves, and leaves among the decision's extras."""

from torch import nn

from rlrun.envs.spec import PolicySpec
from rlrun.guards.records import Fault, Record
from rlrun.models.policy import FlatPolicy, Outputs, Tensors
from rlrun.models.sequences import MEMORY, PLACE, Sequences


class RecurrentPolicy(FlatPolicy):
    """Its network has a `memory_size`, and maps prepared leaves, states and their Sequences to Outputs.

    Rows that have a PLACE run as sequences. Rows without are single steps, whose next states are `extras[MEMORY]`.
    """

    def __init__(
        self, spec: PolicySpec, network: nn.Module, init_log_std: float, normalize: bool, sequence_length: int
    ) -> None:
        super().__init__(spec, network, init_log_std, normalize)
        self.memory_size = vars(network)["memory_size"]
        self.sequence_length = sequence_length

    def outputs(self, obs: Tensors) -> Outputs:
        if MEMORY not in obs:
            message = "the policy has a memory, and was called without its state."
            hint = "Pass on every entry of rollout.obs, or use a model without memory."
            raise Fault(Record("memory_missing", message, hint, "algorithm", MEMORY, self.spec.who))
        sequences = Sequences(obs[PLACE].cpu().numpy()) if PLACE in obs else None
        leaves = self.prepare({name: value for name, value in obs.items() if name not in (MEMORY, PLACE)})
        with self.autocast(obs[MEMORY]):
            outputs, value, extras = self.network(leaves, obs[MEMORY], sequences)
        return Outputs(outputs, None if value is None else value.float(), extras)
