"""Copies of the env to experiment on, and plays in which one thing at a time is changed."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.collect.episodes import play
from rlrun.diagnosis.deadline import Deadline
from rlrun.diagnosis.env.attributes import freeze_statistics
from rlrun.diagnosis.env.trace import Step, Trace
from rlrun.diagnosis.random_actions import random_actions
from rlrun.envs import access
from rlrun.envs.group import EnvGroup
from rlrun.envs.observations import Arrays
from rlrun.envs.step_buffer import StepBuffer
from rlrun.seeding import derive_seed, generator, seed_globals

LEAST_STEPS = 48
TRACE_BYTES = 8_000_000
# A sound env is played about six times, so the first play gets this share of the time.
FIRST_SHARE = 1 / 6
# The experiments may take this many times their planned seconds, to follow up what they find.
OVERTIME = 4


@dataclass(frozen=True)
class Conditions:
    """Each number picks a random stream. Plays under equal conditions should give equal traces."""

    seeds: int = 0
    actions: int = 0
    globals: int = 0  # of `random`, `np.random` and torch
    # For a policy and a step, whether it takes an action of stream `actions` rather than of stream 0.
    where: Callable[[str, int], bool] = lambda policy, step: True


SAME = Conditions()


@dataclass(frozen=True)
class SpareCopies:
    """What a kind of env offers for experiments."""

    build: Callable[[], EnvGroup]  # a group of one new copy
    processes: bool  # each runs in a process of its own
    build_seconds: float


class Lab:
    """`base` is the first play of a new copy. `facts` gathers, by policy, what only `rlrun explain` reports."""

    def __init__(self, build: Callable[[], EnvGroup], seed: int, most_steps: int, seconds: float) -> None:
        """`build` gives a group of one new copy. No play is longer than `most_steps`."""
        self.build, self.seed, self.most_steps, self.seconds = build, seed, most_steps, seconds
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
        started, wanted = time.monotonic(), self.most_steps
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
        return access.apply(envs.copies[0].env, function)

    def play(self, envs: EnvGroup, conditions: Conditions = SAME, steps: int | None = None) -> Trace:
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

    def steps(self, envs: EnvGroup, conditions: Conditions = SAME, keep_globals: bool = False) -> Iterator[Step]:
        """Random legal actions without end, over as many episodes as it takes."""
        self._seed(envs, conditions, keep_globals)
        streams = [generator(self.seed, "actions", stream) for stream in sorted({0, conditions.actions})]
        earned: dict[str, list[np.ndarray]] = {name: [] for name in envs.buffers}
        live: Arrays = {}
        obs: dict[str, Arrays] = {}
        taken: Arrays = {}

        def act(name: str, buffer: StepBuffer) -> np.ndarray:
            drawn = [random_actions(buffer.spec.actions, rng, buffer.rows, buffer.mask) for rng in streams]
            actions = drawn[-1] if conditions.where(name, len(earned[name])) else drawn[0]
            live[name] = buffer.live.copy()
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
            yield Step(dict(obs), dict(taken), latest, bool(ended), np.array(returns, np.float64))

    def close(self) -> None:
        while self.built:
            self.built.pop().close()
