"""Spare copies of the env to experiment on: plays in which one thing at a time is changed, and where two differ."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlrun.collect.episodes import play
from rlrun.collect.random_play import random_actions
from rlrun.diagnosis.attributes import freeze_statistics
from rlrun.diagnosis.deadline import Deadline
from rlrun.envs import access
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.step_buffer import StepBuffer
from rlrun.guards.values import element_name
from rlrun.seeding import derive_seed, generator, seed_globals

# Threads and warm-started solvers round differently from call to call, and that is no fault.
ROUNDING = 1e-3


class TraceStep(NamedTuple):
    """One step of a play: by policy, the observations, actions and rewards of its live rows."""

    obs: dict[str, Arrays]
    actions: Arrays
    rewards: Arrays
    ended: bool
    returns: np.ndarray  # of the episode that it ended, which hold what agents earn between their turns
    live: Arrays  # which of a policy's agents have acted
    masks: dict[str, np.ndarray | None]


Trace = list[TraceStep]


class Difference(NamedTuple):
    """One value in which two plays differ."""

    step: int  # how many steps had been taken
    field: str
    first: str
    second: str
    size: float = 1.0  # as a share of the largest value beside it; 1 for what is not a real number

    def __str__(self) -> str:
        when = f"after {self.step:,} step{'s' * (self.step > 1)}" if self.step else "straight after reset()"
        return f"{when}, {self.field} was {self.first} and then {self.second}"


def differences(first: Trace, second: Trace) -> Iterator[Difference]:
    """Every difference between two plays, the earliest first."""
    for count, (one, other) in enumerate(zip(first, second, strict=False)):
        yield from step_differences(count, one, other)


def step_differences(count: int, one: TraceStep, other: TraceStep) -> Iterator[Difference]:
    """The differences at one step of two plays."""
    for policy, leaves in one.obs.items():
        for name, values in leaves.items():
            yield from _compared(count, name, values, other.obs[policy][name])
    for policy, rewards in one.rewards.items():
        yield from _compared(count + 1, "the reward", rewards, other.rewards[policy])
    if one.ended != other.ended:
        states = ("over", "going on") if one.ended else ("going on", "over")
        yield Difference(count + 1, "the episode", *states)
    elif one.ended:
        yield from _compared(count + 1, "the return", one.returns, other.returns)


def real_difference(first: Trace, second: Trace) -> Difference | None:
    """The first difference between two plays, if any.

    None also if they part by rounding first, which chaotic dynamics then blow up.
    """
    found = next(differences(first, second), None)
    return None if found is None or found.size <= ROUNDING else found


def same_observations(first: Trace, second: Trace) -> bool:
    """Whether two plays differ in their rewards at most."""
    return all(found.field in ("the reward", "the return") for found in differences(first, second))


def rewards_of(trace: Trace, policy: str) -> np.ndarray:
    """A policy's reward at each step, summed over its agents."""
    return np.array([step.rewards[policy].sum() for step in trace])


def stands_still(trace: Trace, policy: str) -> bool:
    """Whether episodes last some steps, in which the policy's observation does not change."""
    pairs = [(one.obs[policy], other.obs[policy]) for one, other in itertools.pairwise(trace) if not one.ended]
    still = all(np.array_equal(one[leaf], other[leaf]) for one, other in pairs for leaf in one)
    return still and len(pairs) > len(trace) / 2


def _compared(count: int, name: str, one: np.ndarray, other: np.ndarray) -> Iterator[Difference]:
    if one.shape != other.shape:
        yield Difference(count, "the number of agents", str(len(one)), str(len(other)))
    elif one.tobytes() != other.tobytes():
        gaps = np.abs(one.astype(np.float64) - other)
        at = np.unravel_index(gaps.argmax(), gaps.shape)
        if gaps[at]:
            size = float(gaps[at] / max(np.abs(one).max(), np.abs(other).max())) if one.dtype.kind == "f" else 1.0
            yield Difference(count, element_name(name, at[1:]), f"{one[at]:.4g}", f"{other[at]:.4g}", size)


LEAST_STEPS = 48
TRACE_BYTES = 8_000_000
# A sound env is played about six times, so the first play gets this share of the time.
FIRST_SHARE = 1 / 6
# The experiments may take this many times their planned seconds, to follow up what they find.
OVERTIME = 4


@dataclass(frozen=True)
class Conditions:
    """The random streams of a play.

    Each number picks a random stream. Plays under equal conditions should give equal traces.
    """

    seeds: int = 0
    actions: int = 0
    globals: int = 0  # of `random`, `np.random` and torch
    # For a policy and a step, whether it takes an action of stream `actions` rather than of stream 0.
    where: Callable[[str, int], bool] = lambda policy, step: True
    # Agents that draw from a stream of their own. Two with one number take the same actions.
    agents: Mapping[str, int] = field(default_factory=dict)


SAME = Conditions()


@dataclass(frozen=True)
class SpareCopies:
    """What a kind of env offers for experiments."""

    build: Callable[[], EnvGroup]  # a group of one new copy
    processes: bool  # each runs in a process of its own
    build_seconds: float


class Lab:
    """Builds copies of an env and plays them at random, within a time limit.

    `base` is the first play of a new copy. `facts` gathers, by policy, what only `rlrun explain` reports.
    """

    def __init__(self, build: Callable[[], EnvGroup], seed: int, most_steps: int, seconds: float) -> None:
        """`build` gives a group of one new copy. No play is longer than `most_steps`."""
        self.build = build
        self.seed = seed
        self.most_steps = most_steps
        self.seconds = seconds
        self.deadline = Deadline(float("inf"))
        self.built: list[EnvGroup] = []
        self.base: Trace = []
        self.seen: list[Trace] = []  # plays under other conditions
        self.repeats = False  # a play of `clean()` repeats `base`
        self.keeps_state = False
        self.unmoved: list[str] = []  # policies whose actions change rewards, but no observation
        self.step_seconds = 0.0
        self.facts: dict[str, dict[str, Any]] = {}

    def begin(self) -> None:
        """Play to a little past the first episode's end, if time and memory allow."""
        self.envs = self.new_copy()
        self.specs = self.envs.specs
        self.facts = {name: {} for name in self.specs}
        self.deadline = Deadline(OVERTIME * self.seconds)
        started = time.monotonic()
        wanted = self.most_steps
        size = sum(array.nbytes for buffer in self.envs.buffers.values() for array in buffer.obs.values())
        self.most_steps = min(self.most_steps, max(TRACE_BYTES // size, 8))
        for step in self.steps(self.envs):
            self.base.append(step)
            spent = time.monotonic() - started
            self.step_seconds = spent / len(self.base)
            if step.ended:
                wanted = min(wanted, max(len(self.base) + 8, LEAST_STEPS))
            # Short plays show little, so they may run over.
            allowed = self.seconds * FIRST_SHARE * (1 if len(self.base) >= LEAST_STEPS else 2)
            if len(self.base) >= min(wanted, self.most_steps) or spent > allowed:
                break

    def new_copy(self) -> EnvGroup:
        """A newly built copy, which the lab closes."""
        self.deadline.check()
        seed_globals(self.seed)  # a constructor may draw from them
        self.built.append(self.build())
        self.apply(self.built[-1], freeze_statistics)
        return self.built[-1]

    def neighbour(self) -> EnvGroup | None:
        """A new copy in the process of the first, unless the run gives each copy its own."""
        if not self.envs.parallel:
            return self.new_copy()
        if not getattr(self.envs.make, "shared", False):
            return None
        self.built.append(self.envs.sibling())
        return self.built[-1]

    def clean(self) -> EnvGroup:
        """A copy on which earlier plays have left no mark."""
        return self.new_copy() if self.keeps_state else self.envs

    def apply(self, envs: EnvGroup, function: Callable[[Any], Any]) -> Any:
        """Call a function on a copy's env, in whichever process that lives."""
        return access.apply(envs.copies[0].env, function)

    def play(self, envs: EnvGroup, conditions: Conditions = SAME, steps: int | None = None) -> Trace:
        """A trace of so many `steps`, by default as long as `base`."""
        return list(itertools.islice(self.steps(envs, conditions), steps or len(self.base)))

    def reset(self, envs: EnvGroup, conditions: Conditions = SAME) -> None:
        """Begin the first episode of a play under these conditions."""
        self._seed(envs, conditions, keep_globals=False)
        for copy in envs.copies:
            copy.episodes = 0
        envs.start()

    def _seed(self, envs: EnvGroup, conditions: Conditions, keep_globals: bool) -> None:
        self.deadline.check()
        if not keep_globals:
            seed_globals(derive_seed(self.seed, "globals", conditions.globals))
        envs.seeds = lambda copy, episode: derive_seed(self.seed, conditions.seeds, copy, episode)

    def steps(self, envs: EnvGroup, conditions: Conditions = SAME, keep_globals: bool = False) -> Iterator[TraceStep]:
        """Random legal actions without end, over as many episodes as it takes."""
        self._seed(envs, conditions, keep_globals)
        streams = [generator(self.seed, "actions", stream) for stream in sorted({0, conditions.actions})]
        earned: dict[str, list[np.ndarray]] = {name: [] for name in envs.buffers}
        live: Arrays = {}
        obs: dict[str, Arrays] = {}
        taken: Arrays = {}
        masks: dict[str, np.ndarray | None] = {}
        own = {agent: generator(self.seed, "agent", stream) for agent, stream in conditions.agents.items()}

        def act(name: str, buffer: StepBuffer) -> np.ndarray:
            drawn = [random_actions(buffer.spec.actions, rng, buffer.rows, buffer.mask) for rng in streams]
            actions = drawn[-1] if conditions.where(name, len(earned[name])) else drawn[0]
            for row, agent in enumerate(buffer.spec.agents if own else ()):
                if agent in own and buffer.live[row]:
                    mask = None if buffer.mask is None else buffer.mask[[row]]
                    actions[row] = random_actions(buffer.spec.actions, own[agent], 1, mask)[0]
            live[name] = buffer.live.copy()
            masks[name] = None if buffer.mask is None else buffer.mask[buffer.live]
            obs[name] = {leaf: array[buffer.live] for leaf, array in buffer.obs.items()}
            taken[name] = actions[buffer.live]
            return actions

        for ended in play(envs, act, range(len(envs.copies)), self.deadline.check):
            for name, buffer in envs.buffers.items():
                earned[name].append(buffer.reward[live[name]])
                for ending in buffer.endings:
                    # Rewards that come at an episode's end are added to the steps already given out.
                    delayed = () if ending.rewards is None else ending.rewards[::-1]
                    for rewards, late in zip(reversed(earned[name]), delayed, strict=False):
                        rewards += late
            returns = [value for episode in ended for value in (episode.total, *episode.by_agent.values())]
            latest = {name: rewards[-1] for name, rewards in earned.items()}
            totals = np.array(returns, np.float64)
            yield TraceStep(dict(obs), dict(taken), latest, bool(ended), totals, dict(live), dict(masks))

    def close(self) -> None:
        """Close every copy that it has built."""
        while self.built:
            self.built.pop().close()
