"""A user's own module, held to the shapes that rlrun expects of it."""

import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.config.user_code import describe
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.models.policy import NO_EXTRAS, Outputs, Tensors
from rlrun.models.sequences import MEMORY, Sequences


class CustomNetwork(nn.Module):
    """Calls a user's module with observations in the space's structure, and checks what it returns."""

    center: Tensor
    radius: Tensor

    def __init__(self, spec: PolicySpec, model: nn.Module, critic: bool) -> None:
        super().__init__()
        self.spec = spec
        self.model = model.float()
        self.critic = critic
        self.ignores_value = False
        self.scaled = spec.actions.kind in ("gaussian", "mixed")
        if self.scaled:
            self.register_buffer("center", torch.tensor(spec.actions.center, dtype=torch.float32), persistent=False)
            self.register_buffer("radius", torch.tensor(spec.actions.radius, dtype=torch.float32), persistent=False)

    def forward(self, obs: Tensors) -> Outputs:
        """The module's checked outputs for prepared leaves."""
        return self.checked(self.called(obs), next(iter(obs.values())).shape[0])

    def called(self, obs: Tensors, *more: Tensor) -> Any:
        """Whatever the module returns. An exception in it becomes a Fault."""
        try:
            return self.model(self.spec.observations.nest(obs), *more)
        except Exception as error:
            wants_state = not more and "required positional argument" in str(error)
            given = ", ".join(f"{name} {list(value.shape)} {value.dtype}" for name, value in obs.items())
            raise self._fault(
                "model_raised",
                f"the model's forward() raised {describe(error)}.",
                f"forward() gets a batch in the observation space's structure: {given}."
                + " It gets the state as a second argument only if the module has a memory_size." * wants_state,
                details="".join(traceback.format_exception(error)),
            ) from error

    def checked(self, result: Any, rows: int) -> Outputs:
        """`result` as Outputs for so many `rows`. Raises a Fault for a wrong shape."""
        if not isinstance(result, tuple | list) or len(result) not in (2, 3):
            raise self._fault(
                "output_shape",
                f"the model's forward() returned {described(result)}, not a pair.",
                "Return (outputs, value): logits or action means [B, n], and [B], [B, 1] or None.",
            )
        outputs = self._outputs(result[0], rows)
        value = self._value(result[1], rows)
        # The user's means are in the env's units, and the head's in units of half the bounds' range.
        outputs = (outputs - self.center) / self.radius if self.scaled else outputs
        return Outputs(outputs, value, self._extras(result[2]) if len(result) == 3 else NO_EXTRAS)

    def _extras(self, extras: Any) -> Mapping[str, Tensor]:
        if isinstance(extras, Mapping) and all(isinstance(extra, Tensor) for extra in extras.values()):
            return extras
        message = f"the third thing that the model's forward() returned has {described(extras)}."
        raise self._fault("output_shape", message, 'Give further outputs as a dict of tensors: {"name": tensor}.')

    def _outputs(self, outputs: Any, rows: int) -> Tensor:
        width = self.spec.actions.num_outputs
        if isinstance(outputs, Tensor) and outputs.shape == (rows, width):
            return outputs
        name = {"gaussian": "action means", "mixed": "logits and action means"}.get(self.spec.actions.kind, "logits")
        fix = f"Make the last layer {width} wide, to fit {self.spec.action_space}, and keep the batch first."
        if isinstance(outputs, Tensor) and outputs.numel() == rows * width:
            fix = f"Return outputs.reshape(-1, {width}), and never call squeeze() without a dimension."
        message = f"the model's {name} have {described(outputs)}, but [B, {width}] = [{rows}, {width}] is expected."
        raise self._fault("output_shape", message, fix, field=name)

    def _value(self, value: Any, rows: int) -> Tensor | None:
        if value is None and self.critic:
            raise UsageError(
                "algo.baseline=critic needs a value, but the model's forward() returns None for it. "
                "Return one as [B], or use algo=reinforce or algo.baseline=moving_average."
            )
        if value is None:
            return None
        if isinstance(value, Tensor) and (value.shape in ((rows,), (rows, 1)) or (value.ndim == 0 and rows == 1)):
            if self.critic:
                return value.reshape(rows)
            self.ignores_value = True
            return None
        fix = "Give the value head one output for each observation; pool over nodes or pixels before it."
        if isinstance(value, Tensor) and value.numel() == rows:
            fix = "Return value.reshape(-1)."
        message = f"the model's value has {described(value)}, but [B] or [B, 1] = [{rows}] or [{rows}, 1] is expected."
        raise self._fault("output_shape", message, fix, field="value")

    def _fault(self, code: str, message: str, hint: str, field: str | None = None, details: str | None = None) -> Fault:
        return Fault(Diagnostic(code, message, hint, "model", field, self.spec.who, details=details))


def described(value: Any) -> str:
    """A tensor's shape or another value's type, for a message."""
    return f"shape {list(value.shape)}" if isinstance(value, Tensor) else f"type {type(value).__name__}"


class CustomRecurrentNetwork(CustomNetwork):
    """A user's module with a `memory_size`. It takes one step at a time, and this runs it over sequences."""

    def __init__(self, spec: PolicySpec, model: nn.Module, critic: bool) -> None:
        super().__init__(spec, model, critic)
        size: Any = model.memory_size
        if not (hasattr(size, "__index__") and size >= 1):
            raise UsageError(f"The model's memory_size must be the number of floats in its state, not {size!r}.")
        self.memory_size = int(size)

    def forward(self, obs: Tensors, state: Tensor, sequences: Sequences | None) -> Outputs:  # type: ignore[override]
        """Without `sequences`, each row is a single step from its own state."""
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
