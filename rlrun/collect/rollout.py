"""The data that flows through one iteration: Rollout, then Targets, then Batch."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.envs.observations import Arrays


@dataclass(frozen=True)
class Rollout:
    """One policy's experience, as [time, instances, slots, ...] arrays.

    Instances are env copies or problem instances; slots are agents or starts. Entries that are not `valid`
    (padding, departed agents, dropped steps) may hold anything: leave them out by selection.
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


@dataclass(frozen=True)
class Targets:
    advantages: np.ndarray
    values: np.ndarray | None = None  # what the critic should have said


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

    def __len__(self) -> int:
        return len(self.actions)

    def take(self, index: np.ndarray) -> "Batch":
        def taken(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: array[index] for name, array in value.items()}
            return None if value is None else value[index]

        return Batch(*map(taken, vars(self).values()))

    def observations(self) -> Arrays:
        """Every valid observation's leaves, with each static one counted once."""
        if self.static is None:
            return self.obs
        return self.static | {name: array[self.valid] for name, array in self.obs.items()}

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def make_batch(rollout: Rollout, targets: Targets) -> Batch:
    valid = rollout.valid
    everything = bool(valid.all())

    def arranged(array: np.ndarray) -> np.ndarray:
        if rollout.static is not None:
            return array.swapaxes(0, 1).reshape(array.shape[1], -1, *array.shape[3:])
        return array.reshape(-1, *array.shape[3:]) if everything else array[valid]

    return Batch(
        {name: arranged(array) for name, array in rollout.obs.items()},
        None if rollout.masks is None else arranged(rollout.masks),
        arranged(rollout.actions),
        arranged(rollout.log_probs),
        arranged(targets.advantages),
        None if targets.values is None else arranged(targets.values),
        rollout.static,
        None if rollout.static is None else arranged(valid),
    )
