"""What an env did in one play, and where two plays part."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlrun.envs.observations import Arrays
from rlrun.guards.values import element_name

# Threads and warm-started solvers round differently from call to call, and that is no fault.
ROUNDING = 1e-3


class Step(NamedTuple):
    """By policy, of its live rows: what it saw, what it did and what that earned."""

    obs: dict[str, Arrays]
    actions: Arrays
    rewards: Arrays
    ended: bool
    returns: np.ndarray  # of the episode that it ended, which hold what agents earn between their turns


Trace = list[Step]


class Difference(NamedTuple):
    step: int  # how many steps had been taken
    field: str
    first: str
    second: str
    size: float = 1.0  # as a share of the largest value beside it; 1 for what is not a real number

    def __str__(self) -> str:
        when = f"after {self.step:,} step{'s' * (self.step > 1)}" if self.step else "straight after reset()"
        return f"{when}, {self.field} was {self.first} and then {self.second}"


def differences(first: Trace, second: Trace) -> Iterator[Difference]:
    for time, (one, other) in enumerate(zip(first, second, strict=False)):
        yield from step_differences(time, one, other)


def step_differences(time: int, one: Step, other: Step) -> Iterator[Difference]:
    for policy, leaves in one.obs.items():
        for name, values in leaves.items():
            yield from _compared(time, name, values, other.obs[policy][name])
    for policy, rewards in one.rewards.items():
        yield from _compared(time + 1, "the reward", rewards, other.rewards[policy])
    if one.ended != other.ended:
        states = ("over", "going on") if one.ended else ("going on", "over")
        yield Difference(time + 1, "the episode", *states)
    elif one.ended:
        yield from _compared(time + 1, "the return", one.returns, other.returns)


def real_difference(first: Trace, second: Trace) -> Difference | None:
    """None also if they part by rounding first, which chaotic dynamics then blow up."""
    found = next(differences(first, second), None)
    return None if found is None or found.size <= ROUNDING else found


def same_observations(first: Trace, second: Trace) -> bool:
    return all(found.field in ("the reward", "the return") for found in differences(first, second))


def rewards_of(trace: Trace, policy: str) -> np.ndarray:
    return np.array([step.rewards[policy].sum() for step in trace])


def stands_still(trace: Trace, policy: str) -> bool:
    """Whether episodes last some steps, in which the policy's observation does not change."""
    pairs = [(one.obs[policy], other.obs[policy]) for one, other in itertools.pairwise(trace) if not one.ended]
    still = all(np.array_equal(one[leaf], other[leaf]) for one, other in pairs for leaf in one)
    return still and len(pairs) > len(trace) / 2


def _compared(time: int, name: str, one: np.ndarray, other: np.ndarray) -> Iterator[Difference]:
    if one.shape != other.shape:
        yield Difference(time, "the number of agents", str(len(one)), str(len(other)))
    elif one.tobytes() != other.tobytes():
        gaps = np.abs(one.astype(np.float64) - other)
        at = np.unravel_index(gaps.argmax(), gaps.shape)
        if gaps[at]:
            size = float(gaps[at] / max(np.abs(one).max(), np.abs(other).max())) if one.dtype.kind == "f" else 1.0
            yield Difference(time, element_name(name, at[1:]), f"{one[at]:.4g}", f"{other[at]:.4g}", size)
