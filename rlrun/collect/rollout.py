"""The data that flows through one iteration: Rollout, then Targets, then Batch."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlrun.envs.observations import Arrays
from rlrun.envs.step_buffer import Ending


@dataclass(frozen=True)
class Sequel:
    """The states that a rollout's steps reached, where no later step shows them. Rows are instances × slots."""

    obs: Arrays  # [rows, ...], after the last step
    mask: np.ndarray | None
    endings: Sequence[tuple[int, Ending]]  # each with its time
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
    # For batched problems: the leaves [instances, ...] that a whole episode shares, and that `obs` leaves out.
    static: Arrays | None = None
    sequel: Sequel | None = None  # for envs that are stepped one decision at a time
    states: np.ndarray | None = None  # [..., size], what a central critic sees

    def terminated(self) -> np.ndarray:
        """Those of `ends` after which nothing follows, as against a time limit."""
        terminated = self.ends.copy()
        for time, ending in self.sequel.endings if self.sequel else ():
            terminated.reshape(len(terminated), -1)[time, ending.row] = not ending.truncated
        return terminated

    def next_obs(self) -> Arrays:
        """The observation that each step led to. At an episode's end it is that episode's last."""
        sequel = self._stepwise()
        finals = [(time, ending.row, ending.final[0]) for time, ending in sequel.endings if ending.final]
        return {
            name: _shifted(array, sequel.obs[name], [(time, row, obs[name]) for time, row, obs in finals])
            for name, array in self.obs.items()
        }

    def next_masks(self) -> np.ndarray | None:
        sequel = self._stepwise()
        if self.masks is None or sequel.mask is None:
            return None
        finals = [(time, ending.row, ending.final[1]) for time, ending in sequel.endings if ending.final]
        return _shifted(self.masks, sequel.mask, [(t, row, True if mask is None else mask) for t, row, mask in finals])

    def next_states(self) -> np.ndarray | None:
        """The state that each step led to. After a termination it may be anything."""
        sequel = self._stepwise()
        if self.states is None or sequel.state is None:
            return None
        finals = [(time, ending.row, ending.state) for time, ending in sequel.endings if ending.state is not None]
        return _shifted(self.states, sequel.state, finals)

    def _stepwise(self) -> Sequel:
        if self.sequel is None:
            raise ValueError("A batched problem's rollout has no next observations: use its returns")
        return self.sequel

    def observations(self) -> Arrays:
        """Every valid observation's leaves as [n, ...], with each static one counted once."""
        return (self.static or {}) | {name: self.flattened(array) for name, array in self.obs.items()}

    def flattened(self, array: np.ndarray) -> np.ndarray:
        """The valid entries of a [time, instances, slots, ...] array, as [n, ...]."""
        return array.reshape(-1, *array.shape[3:]) if self.valid.all() else array[self.valid]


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
    """What minibatches are cut from, along the first axis.

    Either valid transitions, as [n, ...], or, with `static` and `valid`, instances, as [n, decisions, ...].
    """

    obs: Arrays
    masks: np.ndarray | None
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    targets: np.ndarray | None
    static: Arrays | None = None
    valid: np.ndarray | None = None
    # Only a batch that is made `complete` has these.
    rewards: np.ndarray | None = None
    terminated: np.ndarray | None = None
    next_obs: Arrays | None = None
    extras: Arrays | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def take(self, index: np.ndarray) -> "Batch":
        def taken(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: array[index] for name, array in value.items()}
            return None if value is None else value[index]

        return Batch(*map(taken, vars(self).values()))

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def make_batch(rollout: Rollout, targets: Targets, complete: bool = False) -> Batch:
    valid = rollout.valid
    everything = bool(valid.all())

    def arranged(array: np.ndarray) -> np.ndarray:
        if rollout.static is not None:
            return array.swapaxes(0, 1).reshape(array.shape[1], -1, *array.shape[3:])
        return array.reshape(-1, *array.shape[3:]) if everything else array[valid]

    batch = Batch(
        {name: arranged(array) for name, array in rollout.obs.items()},
        None if rollout.masks is None else arranged(rollout.masks),
        arranged(rollout.actions),
        arranged(rollout.log_probs),
        arranged(targets.advantages),
        None if targets.values is None else arranged(targets.values),
        rollout.static,
        None if rollout.static is None else arranged(valid),
    )
    if not complete:
        return batch
    return dataclasses.replace(
        batch,
        rewards=arranged(rollout.rewards),
        terminated=arranged(rollout.terminated()),
        next_obs={name: arranged(array) for name, array in rollout.next_obs().items()} if rollout.sequel else None,
        extras={name: arranged(array) for name, array in targets.extras.items()},
    )
