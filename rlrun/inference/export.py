"""A policy as ONNX: raw observations in, the env's action out."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.compat.idle_cuda import hiding_cuda
from rlrun.config.user_code import describe
from rlrun.envs.spaces.actions import ActionLayout, ActionPart, NestedLayout
from rlrun.errors import UsageError, require
from rlrun.inference.observed_masks import MASK_LEAF, full_mask, place_of
from rlrun.models.distributions import Categorical, Distribution, Gaussian, Joint
from rlrun.models.policy import Policy
from rlrun.models.sequences import MEMORY
from rlrun.runs.files import write_atomically
from rlrun.training.saved import SavedRun

OUTPUTS = ("action", "probabilities")
NEXT_MEMORY = "next_memory"


class Piece(NamedTuple):
    """One plain part of an action, with its distribution."""

    layout: ActionLayout
    distribution: Categorical | Gaussian


class Exported(nn.Module):
    """The policy as `act` plays it by default, with ActionLayout.for_env done in torch."""

    def __init__(self, policy: Policy, masked: bool, probabilities: bool = False) -> None:
        super().__init__()
        self.probabilities = probabilities
        self.output_names = [
            name + end for name in OUTPUTS[: 1 + probabilities] for end in _suffixes(policy.spec.actions)
        ] + [NEXT_MEMORY] * bool(policy.memory_size)
        self.policy = policy
        self.layout = policy.spec.actions
        self.leaves = list(policy.spec.observations.leaves.values())
        self.mask_place = place_of(policy.spec)
        self.mask_input = masked and not self.mask_place

    def example(self) -> dict[str, Tensor]:
        """Each input by name. A Dict's keys go without the `obs.` before them, unless an output has that name."""
        inputs = {}
        for leaf, zeros in zip(self.leaves, self.policy.spec.observations.zeros(2).values(), strict=True):
            short = leaf.name.removeprefix("obs.")
            taken = self.output_names + ["action_mask"] * self.mask_input + [MEMORY] * bool(self.policy.memory_size)
            name = leaf.name if short in taken else short
            inputs[name] = torch.as_tensor(
                zeros + 1 if self.mask_place and leaf.name == self.mask_place.leaf else zeros
            )
        if self.mask_input:
            inputs["action_mask"] = torch.ones(2, self.layout.num_choices, dtype=torch.bool)
        if self.policy.memory_size:
            inputs[MEMORY] = torch.full((2, self.policy.memory_size), 0.1)
        return inputs

    def node_axes(self) -> list[int]:
        """For each input, how many axes after the batch's have any number of nodes."""
        names = [leaf.name for leaf in self.leaves] + [MASK_LEAF] * self.mask_input
        names += [MEMORY] * bool(self.policy.memory_size)
        return [self.policy.node_axes.get(name, 0) if self.layout.num_choices > 1 else 0 for name in names]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The outputs in `output_names`, from the inputs in the order of `example`."""
        obs = {leaf.name: value for leaf, value in zip(self.leaves, inputs, strict=False)}
        mask = inputs[len(obs)] if self.mask_input else self._mask_in(obs)
        state = {MEMORY: inputs[-1]} if self.policy.memory_size else {}
        distribution, _, extras = self.policy(obs | state, mask)
        parts = _pieces(self.layout, distribution)
        return (
            *map(self._for_env, parts),
            *map(self._probabilities, parts if self.probabilities else ()),
            *(extras[name] for name in state),
        )

    def _probabilities(self, piece: Piece) -> Tensor:
        """Each choice's probability, each bit's of being 1, or for a Box the mean and the deviation before clipping."""
        layout, distribution = piece
        if isinstance(distribution, Gaussian):
            radius = torch.tensor(layout.radius).float()
            center = torch.tensor(layout.center).float()
            mean = distribution.mean * radius + center
            deviation = torch.zeros_like(mean) + distribution.log_std.exp() * radius
            return torch.stack([mean, deviation], 1).reshape(-1, 2, *layout.shape)
        groups = distribution.log_probs.exp()
        if layout.kind == "binary":
            return groups[:, :, 1].reshape(-1, *layout.shape)
        if len(layout.sizes) == 1:  # whatever its size, which a graph may change
            return groups[:, 0]
        return torch.cat([groups[:, group, :size] for group, size in enumerate(layout.sizes)], -1)

    def _for_env(self, piece: Piece) -> Tensor:
        layout = piece.layout
        noise = _gumbel_noise(piece.distribution) if self.policy.mixed_strategy else None
        actions = piece.distribution.sample(noise)
        if layout.kind == "gaussian":
            radius, center, low, high = (
                torch.tensor(a).float() for a in (layout.radius, layout.center, layout.low, layout.high)
            )
            actions = torch.minimum(torch.maximum(actions * radius + center, low), high)
            actions = actions if layout.space.dtype.kind == "f" else actions.round().long()
        else:
            actions = actions + torch.tensor(layout.start)
        return actions.reshape(-1, *layout.shape)

    def _mask_in(self, obs: dict[str, Tensor]) -> Tensor | None:
        if not self.mask_place:
            return None
        # A mask that no wrapper has moved is taken whole, since a graph's has any length.
        given = self.mask_place.of(obs) if self.policy.spec.mask_place else obs[MASK_LEAF].flatten(1)
        return full_mask(self.layout, given != 0)


def _suffixes(layout: ActionLayout) -> list[str]:
    """What follows `action` in each part's name, such as `.move` or `[1]`."""
    return [part.name.removeprefix("action") for part in layout.parts] if isinstance(layout, NestedLayout) else [""]


def _pieces(layout: ActionLayout, distribution: Distribution) -> list[Piece]:
    """A distribution over a Tuple or Dict action, as one for each plain part."""
    if isinstance(distribution, Joint):
        return [Piece(part.layout, own) for part, own in distribution.parts]
    if isinstance(layout, NestedLayout):
        return [Piece(part.layout, _cut(distribution, part)) for part in layout.parts]
    return [Piece(layout, distribution)]


def _cut(whole: Categorical | Gaussian, part: ActionPart) -> Categorical | Gaussian:
    own = copy.copy(whole)
    if isinstance(own, Gaussian):
        own.mean = own.mean[:, part.columns]
        own.log_std = own.log_std[part.columns]
    else:
        own.sizes = part.layout.sizes
        own.log_probs = own.log_probs[:, part.columns, : max(own.sizes)]
    return own


def _gumbel_noise(distribution: Distribution) -> Tensor:
    """Fresh at each call of the graph."""
    assert isinstance(distribution, Categorical)
    uniform = torch.rand_like(distribution.log_probs).flatten(-2).clamp(1e-30, 1 - 1e-7)
    return -(-uniform.log()).log()


def export(saved: SavedRun, out: Path, agent: str | None, probabilities: bool, merge: bool) -> list[dict[str, Any]]:
    """One file for each policy, or just for `agent`'s. Returns each file with its inputs and outputs."""
    if merge:
        raise UsageError(
            f"--merge is for the adapter of a language model, and {saved.folder} has model={saved.config.model.name}. "
            "Leave it out: an ONNX file holds the whole policy."
        )
    if out.suffix != ".onnx":
        raise UsageError(f"--out must end in .onnx, not {out}.")
    require("onnxscript", "onnx", "Export")
    runtime = require("onnxruntime", "onnx", "Export")
    policies = saved.policies(saved.acting_specs())
    policies = {name: p for name, p in policies.items() if agent is None or agent in (name, *p.spec.agents)}
    if not policies:
        agents = [agent for spec in saved.specs.values() for agent in spec.agents]
        raise UsageError(f"This run has no agent {agent}. Its agents: {', '.join(agents) or 'none'}.")
    written = []
    for name, policy in policies.items():
        path = out if len(policies) == 1 else out.with_stem(f"{out.stem}_{name.replace('/', '_')}")
        module = Exported(policy, saved.checkpoint["policies"][name]["masked"], probabilities).eval()
        model = _converted(module)
        session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
        _verify(module, session)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, model)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        ports = {"inputs": _ports(session.get_inputs()), "outputs": _ports(session.get_outputs())}
        written.append({"file": str(path), "agents": list(policy.spec.agents), **ports})
    return written


def _converted(module: Exported) -> bytes:
    example = module.example()
    # As a plain name, since for a Dim torch must prove facts about N × N that it cannot.
    batch = torch.export.Dim("batch")
    nodes = "nodes"
    shapes = tuple({0: batch} | dict.fromkeys(range(1, 1 + axes), nodes) for axes in module.node_axes())
    try:
        with _quiet(), hiding_cuda():
            program = torch.onnx.export(
                module,
                tuple(example.values()),
                input_names=list(example),
                output_names=module.output_names,
                dynamic_shapes=(shapes,),
                verbose=False,
            )
    except Exception as error:
        raise UsageError(f"torch cannot export this model to ONNX: {describe(error.__cause__ or error)}.") from error
    assert program is not None
    model: bytes = program.model_proto.SerializeToString()
    return model


def _verify(module: Exported, session: Any) -> None:
    """Tracing can bake in a size or a branch; better to say so now than to act wrongly later."""
    inputs = {name: value[:1] for name, value in module.example().items()}
    for name, axes in zip(inputs, module.node_axes(), strict=True):
        for axis in range(1, 1 + axes):  # one node more
            inputs[name] = torch.cat([inputs[name], inputs[name].narrow(axis, 0, 1)], axis)
    with torch.no_grad():
        expected = [output.numpy() for output in module(*inputs.values())]
    try:
        found = session.run(None, {port.name: inputs[port.name].numpy() for port in session.get_inputs()})
    except Exception as error:
        raise UsageError(f"The export of this model does not run: {describe(error)}.") from error
    for theirs, ours in zip(found, expected, strict=True):
        if theirs.shape != ours.shape or (theirs.dtype.kind == "f" and not np.allclose(theirs, ours, 1e-3, 1e-4)):
            raise UsageError(
                "The export of this model gives other actions than the model. Avoid branches on data in forward()."
            )


def _ports(ports: Any) -> list[dict[str, Any]]:
    return [
        {
            "name": p.name,
            "type": p.type.removeprefix("tensor(").removesuffix(")"),
            "shape": ["batch", *p.shape[1:]],
        }
        for p in ports
    ]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
