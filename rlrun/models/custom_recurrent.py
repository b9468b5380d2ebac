"""A user's own module with a `memory_size`. It takes one step at a time, and rlrun runs it over sequences."""

from typing import Any

import torch
from torch import Tensor, nn

from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.custom import CustomNetwork, described
from rlrun.models.policy import Outputs, Tensors
from rlrun.models.sequences import MEMORY, Sequences


class CustomRecurrentNetwork(CustomNetwork):
    def __init__(self, spec: PolicySpec, model: nn.Module, critic: bool) -> None:
        super().__init__(spec, model, critic)
        size: Any = model.memory_size
        if not (hasattr(size, "__index__") and size >= 1):
            raise UsageError(f"The model's memory_size must be the number of floats in its state, not {size!r}.")
        self.memory_size = int(size)

    def forward(self, obs: Tensors, state: Tensor, sequences: Sequences | None) -> Outputs:  # type: ignore[override]
        if sequences is None:
            return self._step(obs, state)
        packed = torch.as_tensor(sequences.packed, device=state.device)
        steps: list[Outputs] = []
        for rows in packed.split(sequences.counts.tolist()):
            before = steps[-1].extras[MEMORY][: len(rows)] if steps else state[rows]
            steps.append(self._step({name: value[rows] for name, value in obs.items()}, before))
        order = packed.argsort()

        def joined(parts: list[Any]) -> Tensor:
            return torch.cat(parts)[order] if parts[0].ndim else torch.stack(parts).mean()

        return Outputs(
            joined([step.outputs for step in steps]),
            None if steps[0].value is None else joined([step.value for step in steps]),
            {name: joined([step.extras[name] for step in steps]) for name in steps[0].extras},
        )

    def _step(self, obs: Tensors, state: Tensor) -> Outputs:
        result = self.called(obs, state.clone())  # a copy, since the model may change it in place
        if not isinstance(result, tuple | list) or len(result) not in (3, 4):
            given = f"{len(result)} values" if isinstance(result, tuple | list) else described(result)
            message = f"the model has a memory_size, but its forward() returned {given}."
            raise self._fault("output_shape", message, "Return (outputs, value, memory), the last as the next state.")
        following = result[2]
        if not (isinstance(following, Tensor) and following.shape == state.shape):
            message = f"the model's next memory has {described(following)}, but {list(state.shape)} is expected."
            hint = "Return one tensor [B, memory_size]; join an LSTM's two with torch.cat([h, c], 1)."
            raise self._fault("output_shape", message, hint, field=MEMORY)
        rows = state.shape[0]  # len() would fix an export's batch size
        outputs, value, extras = self.checked([*result[:2], *result[3:]], rows)
        return Outputs(outputs, value, {**extras, MEMORY: following.float()})
