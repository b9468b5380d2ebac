"""The data that flows through one iteration: Rollout, then Targets, then Batch."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.step_buffer import EpisodeEnd
from rlrun.models.policy import Decision, Policy, Tensors


@dataclass(frozen=True)
class FinalObservations:
    """The states that a rollout's steps reached, where no later step shows them. Rows are instances × slots."""

    obs: Arrays  # [rows, ...], after the last step
    mask: np.ndarray | None
    endings: Sequence[tuple[int, EpisodeEnd]]  # each with its time
    state: np.ndarray | None = None


@dataclass(frozen=True)
class Rollout:
    """One policy's experience, as [time, instances, slots, ...] arrays.

    Instances are env copies or problem instances; slots are agents or starts. Entries that are not `valid`
    (padding, departed agents, dropped steps) may hold anything: leave them out by selection.
    Where agents take turns, time counts each agent's own actions, so agents' times need not line up.
    """

    obs: Arrays
    masks: np.ndarray | None
    actions: np.ndarray  # as sampled, before any clipping
    log_probs: np.ndarray
    values: np.ndarray
    next_values: np.ndarray  # of the state reached: 0 after a termination, the critic's after a time limit
    rewards: np.ndarray
    ends: np.ndarray  # the next time step belongs to another episode
    valid: np.ndarray
    # The leaves [instances, ...] that a whole episode shares, and that `obs` leaves out. See InstanceRollout.
    static: Arrays = field(default_factory=dict)
    final: FinalObservations | None = None  # for envs that are stepped one decision at a time
    states: np.ndarray | None = None  # [..., size], what a central critic sees
    infos: np.ndarray | None = None  # each step's dict, only for hindsight relabelling

    def terminated(self) -> np.ndarray:
        """Those of `ends` after which nothing follows, as against a time limit."""
        terminated = self.ends.copy()
        for time, ending in self.final.endings if self.final else ():
            terminated.reshape(len(terminated), -1)[time, ending.row] = not ending.truncated
        return terminated

    def next_obs(self) -> Arrays:
        """The observation that each step led to. At an episode's end it is that episode's last."""
        last = self._stepwise()
        finals = [(time, ending.row, ending.final[0]) for time, ending in last.endings if ending.final]
        return {
            name: _shifted(array, last.obs[name], [(time, row, obs[name]) for time, row, obs in finals])
            for name, array in self.obs.items()
        }

    def next_masks(self) -> np.ndarray | None:
        """The action mask that each step led to, if the env has masks."""
        last = self._stepwise()
        if self.masks is None or last.mask is None:
            return None
        finals = [(time, ending.row, ending.final[1]) for time, ending in last.endings if ending.final]
        return _shifted(self.masks, last.mask, [(t, row, True if mask is None else mask) for t, row, mask in finals])

    def next_states(self) -> np.ndarray | None:
        """The state that each step led to. After a termination it may be anything."""
        last = self._stepwise()
        if self.states is None or last.state is None:
            return None
        finals = [(time, ending.row, ending.state) for time, ending in last.endings if ending.state is not None]
        return _shifted(self.states, last.state, finals)

    def _stepwise(self) -> FinalObservations:
        if self.final is None:
            raise ValueError("A batched problem's rollout has no next observations: use its returns")
        return self.final

    def observations(self) -> Arrays:
        """Every valid observation's leaves as [n, ...], with each static one counted once."""
        return self.static | {name: self.flattened(array) for name, array in self.obs.items()}

    def flattened(self, array: np.ndarray) -> np.ndarray:
        """The valid entries of a [time, instances, slots, ...] array, as [n, ...]."""
        all_valid = np.count_nonzero(self.valid) == self.valid.size  # `all` takes several times as long
        return array.reshape(-1, *array.shape[3:]) if all_valid else array[self.valid]

    def as_samples(self, array: np.ndarray) -> np.ndarray:
        """A [time, instances, slots, ...] array with the axis first along which minibatches are cut."""
        return self.flattened(array)

    def batch(self, targets: "Targets") -> "Batch":
        """What a policy gradient learns from."""
        samples = self.as_samples
        return Batch(
            {name: samples(array) for name, array in self.obs.items()},
            None if self.masks is None else samples(self.masks),
            samples(self.actions),
            samples(self.log_probs),
            samples(targets.advantages),
            None if targets.values is None else samples(targets.values),
        )

    def credited(self, returns: np.ndarray) -> np.ndarray:
        """What each decision is credited with, given the `returns` from it on."""
        return returns

    def credit_positions(self) -> np.ndarray:
        """For each valid entry, the step of its episode at which the `credited` return begins; 0 for the others."""
        taken = self.valid.cumsum(0)
        before_episode = np.maximum.accumulate(np.where(self.ends, taken, 0), 0)
        before_episode = np.concatenate([np.zeros_like(taken[:1]), before_episode[:-1]])
        return np.where(self.valid, taken - before_episode - 1, 0)


@dataclass(frozen=True)
class InstanceRollout(Rollout):
    """One whole episode in each slot, of an instance such as a graph or a prompt, which `static` holds.

    A minibatch takes whole instances, so that the policy encodes each of them once.
    """

    def as_samples(self, array: np.ndarray) -> np.ndarray:
        """As [instances, decisions, ...], with the padding."""
        return array.swapaxes(0, 1).reshape(array.shape[1], -1, *array.shape[3:])

    def batch(self, targets: "Targets") -> "Batch":
        """With the instances, and with which of their decisions are real."""
        fields = super().batch(targets).as_dict()
        fields.update(static=self.static, valid=self.as_samples(self.valid))
        return InstanceBatch(**fields)

    def credited(self, returns: np.ndarray) -> np.ndarray:
        """The whole episode's return, since the baselines are costs of whole solutions."""
        return np.broadcast_to(returns[0], returns.shape)

    def credit_positions(self) -> np.ndarray:
        """All 0, since every decision is credited with the whole return."""
        return np.zeros(self.valid.shape, np.int64)


def _shifted(array: np.ndarray, last: np.ndarray, finals: Sequence[tuple[int, int, Any]]) -> np.ndarray:
    shifted = np.concatenate([array[1:].reshape(-1, *last.shape), last[None]])
    for time, row, final in finals:
        shifted[time, row : row + 1] = final
    return shifted.reshape(array.shape)


@dataclass(frozen=True)
class Targets:
    """What an estimator gives, each shaped like the rollout's rewards."""

    advantages: np.ndarray
    values: np.ndarray | None = None  # what the critic should have said
    extras: Arrays = field(default_factory=dict)  # further columns, for an objective of your own


@dataclass(frozen=True)
class Batch:
    """Valid transitions, as [n, ...]. Minibatches are cut from it along the first axis."""

    obs: Arrays
    masks: np.ndarray | None
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    targets: np.ndarray | None
    # Only an InstanceBatch has these.
    static: Arrays | None = None
    valid: np.ndarray | None = None
    # Only a batch that is made `complete` has these.
    rewards: np.ndarray | None = None
    terminated: np.ndarray | None = None
    next_obs: Arrays | None = None
    extras: Arrays | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def decision(self, policy: Policy, tensors: Callable[[Arrays], Tensors], masks: Tensor | None) -> Decision:
        """The policy on these observations. `tensors` puts arrays on its device."""
        decision: Decision = policy(tensors(self.obs), masks)
        return decision

    def take(self, index: np.ndarray) -> "Batch":
        """The samples at `index`, as copies."""

        def taken(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: array[index] for name, array in value.items()}
            return None if value is None else value[index]

        return type(self)(*map(taken, vars(self).values()))

    def as_dict(self) -> dict[str, Any]:
        """Its fields by name, for a fault's evidence."""
        return dict(vars(self))

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "Batch":
        """The batch that `as_dict` was called on."""
        return Batch(**fields) if fields.get("valid") is None else InstanceBatch(**fields)


@dataclass(frozen=True)
class InstanceBatch(Batch):
    """Whole instances, as [n, decisions, ...], with their `static` leaves. `valid` is false for padding."""

    def decision(self, policy: Policy, tensors: Callable[[Arrays], Tensors], masks: Tensor | None) -> Decision:
        """Each instance is encoded once, for all of its decisions."""
        return policy.decide(policy.encode(tensors(self.static or {})), tensors(self.obs), masks)


def make_batch(rollout: Rollout, targets: Targets, complete: bool = False) -> Batch:
    """The rollout as samples. A `complete` batch also has what a user's objective may read."""
    batch = rollout.batch(targets)
    if not complete:
        return batch
    samples = rollout.as_samples
    return dataclasses.replace(
        batch,
        rewards=samples(rollout.rewards),
        terminated=samples(rollout.terminated()),
        next_obs={name: samples(array) for name, array in rollout.next_obs().items()} if rollout.final else None,
        extras={name: samples(array) for name, array in targets.extras.items()},
    )
