"""Random legal actions and constant ones, as the yardsticks that a policy should beat."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.collect.actor import Acted, Actor
from rlrun.collect.episodes import play
from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.spaces.actions import ActionLayout, NestedLayout
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.envs.step_buffer import StepBuffer
from rlrun.models.distributions import ActionHead, Categorical
from rlrun.models.policy import Decision, Policy, Tensors
from rlrun.models.sequences import MEMORY

_erf = np.frompyfunc(math.erf, 1, 1)


def random_actions(layout: ActionLayout, rng: np.random.Generator, rows: int, mask: np.ndarray | None) -> np.ndarray:
    """[rows, width]: uniform over the legal choices and over the bounds that a policy is scaled to, else normal.

    Each call takes equally much from `rng`, whatever the mask, so that two plays stay in step.
    """
    noise = layout.noise(rng, rows)
    if layout.kind == "gaussian":
        scaled = layout.high / 2 - layout.low / 2 == layout.radius
        return np.where(scaled, _erf(noise / math.sqrt(2)), noise).astype(np.float32)
    if layout.kind in ("categorical", "binary"):
        scores = noise if mask is None else np.where(mask, noise, -np.inf)
        if min(layout.sizes) == max(layout.sizes):
            return scores.reshape(rows, len(layout.sizes), -1).argmax(-1)
        return np.stack([group.argmax(1) for group in np.split(scores, np.cumsum(layout.sizes)[:-1], 1)], 1)
    legal = None if mask is None else torch.as_tensor(mask)
    with torch.no_grad():
        distribution = ActionHead(layout, 0.0)(torch.zeros(rows, layout.num_outputs), legal)
        return distribution.sample(torch.as_tensor(noise)).numpy()


def play_at_random(envs: EnvGroup, steps: int, seed: int = 0) -> Iterator[list[Episode]]:
    """Take so many random steps in every copy, the same for every run, and yield the episodes that each ended."""
    rng = np.random.default_rng(seed)

    def act(_: str, buffer: StepBuffer) -> np.ndarray:
        return random_actions(buffer.spec.actions, rng, buffer.rows, buffer.mask)

    return itertools.islice(play(envs, act, range(envs.num_envs)), steps)


class RandomActor:
    """An actor whose `agents`, or all of whose rows, play at random."""

    draws = True  # from a generator of its own, at each call

    def __init__(self, actor: Actor, rng: np.random.Generator, agents: Collection[str] | None = None) -> None:
        self.actor = actor
        self.policy = actor.policy
        self.rng = rng
        names = actor.policy.spec.agents
        self.replaced = np.array([agents is None or name in agents for name in names] or [True])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.actor, name)

    def refresh(self) -> None:
        """Refresh the actor that plays the other agents."""
        self.actor.refresh()

    def act(self, obs: Arrays, mask: np.ndarray | None, *more: Any, **named: Any) -> Acted:
        """The actor's result, with random actions in the replaced rows."""
        rows = len(next(iter(obs.values())))
        drawn = random_actions(self.policy.spec.actions, self.rng, rows, mask)
        if self.replaced.all():
            states = [obs[MEMORY].copy()] if MEMORY in obs else []
            return drawn, np.zeros(rows, np.float32), np.zeros(rows, np.float32), *states
        actions, *rest = self.actor.act(obs, mask, *more, **named)
        return np.where(np.resize(self.replaced, rows)[:, None], drawn, actions), *rest


class ConstantActor:
    """Each agent takes one action throughout. Where the mask forbids a choice, it takes the first legal one."""

    def __init__(self, spec: PolicySpec, actions: np.ndarray) -> None:
        """`actions` is [agents, width]."""
        self.policy: Policy = UniformPolicy(spec)
        self.actions = actions
        self.was_masked = False
        layout = spec.actions
        parts = (
            [(one.columns.start, one.layout) for one in layout.parts]
            if isinstance(layout, NestedLayout)
            else [(0, layout)]
        )
        self._choices = [choice for start, own in parts for choice in enumerate(own.sizes, start)]  # column and size

    def refresh(self) -> None:
        """It has no weights."""

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """See `Actor`."""
        rows = len(next(iter(obs.values())))
        actions = np.tile(self.actions, (rows // len(self.actions), 1))
        if mask is not None:
            groups = np.split(mask, np.cumsum([size for _, size in self._choices]), 1)
            for (column, _), legal in zip(self._choices, groups, strict=False):
                allowed = legal[np.arange(rows), actions[:, column].astype(int)]
                actions[:, column] = np.where(allowed, actions[:, column], legal.argmax(1))
                self.was_masked |= not allowed.all()
        return actions, np.zeros(rows, np.float32), np.zeros(rows, np.float32)


class UniformPolicy(Policy):
    """Random play for a batched problem, which asks a policy and not an actor."""

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec, nn.Identity(), 0.0, {})
        self.anchor = nn.Parameter(torch.zeros(()))  # a policy's device is that of its parameters

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        """Every legal choice is equally likely."""
        assert mask is not None
        return Decision(Categorical(self.anchor.expand(mask.shape), [mask.shape[-1]], mask), None)

    def encode(self, static: Tensors) -> Tensors:
        """Nothing, since it reads no instance."""
        return {}

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """As `forward`."""
        return self.forward(obs, mask)
