"""Refusing a wrapper that standardises observations by running statistics, which no saved policy would have."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from rlrun.collect.random_play import play_at_random
from rlrun.envs.group import EnvGroup
from rlrun.envs.wrappers.statistics import gymnasiums_normalizer, is_named_as_statistic, suspected_statistics
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.seeding import derive_seed, own_globals

# The episodes of a trial, and their steps: so few that they seldom end by themselves.
EPISODES = 10
STEPS = 6


def refuse_running_statistics(envs: EnvGroup, build: Callable[[], EnvGroup]) -> None:
    """Raise UsageError if `envs` have such a wrapper. `build` gives new ones, to try a suspect on."""
    with contextlib.suppress(Fault):  # it is left for training to report
        name = envs.apply(0, gymnasiums_normalizer)
        if not name and envs.apply(0, suspected_statistics):
            name = _drifting(build)
        if name:
            raise UsageError(
                f"The wrapper {name} standardises observations by statistics that each env copy gathers for itself. "
                "Evaluation, load_policy and export would not have them, so the policy would get other numbers than "
                f"it learnt on. Remove {name} and set model.normalize_obs=true, which keeps them with the policy."
            )


class _Trial(NamedTuple):
    """A new env's first observation from one seed, before and after some play."""

    first: list[bytes]
    played: list[list[bytes]]  # the observations in between
    last: list[bytes]
    moved: list[str]  # the suspected statistics that are not as they were


def _drifting(build: Callable[[], EnvGroup]) -> str | None:
    """A wrapper whose statistics outlast a reset, and carry what was played into later observations."""
    trial = _trial(build, 1)
    if not trial.moved or trial.first == trial.last:
        return None
    other = _trial(build, 2)
    if trial.played != other.played and trial.last == other.last:  # as with noise that fades
        return None
    named = list(filter(is_named_as_statistic, trial.moved))
    # Without a telling name, the difference must be shown to come from the play, and not from chance.
    if named or (trial.last != other.last and trial.last == _trial(build, 1).last):
        return (named or trial.moved)[0].partition(".")[0]
    return None


def _trial(build: Callable[[], EnvGroup], number: int) -> _Trial:
    """Trials of different numbers play other episodes, in equally many resets and steps."""
    with own_globals(0), contextlib.closing(build()) as envs:

        def shown() -> list[bytes]:
            return [array.tobytes() for buffer in envs.buffers.values() for array in buffer.obs.values()]

        def start() -> tuple[list[bytes], dict[str, bytes]]:
            envs.seeds = lambda *_: 0
            envs.start()
            return shown(), envs.apply(0, suspected_statistics)

        first, before = start()
        played = []
        for seed in range(number * EPISODES, (number + 1) * EPISODES):
            envs.seeds = functools.partial(derive_seed, seed, "statistics")
            played += [shown() for _ in play_at_random(envs, STEPS, seed)]
        last, after = start()
    return _Trial(first, played, last, [path for path, value in after.items() if before.get(path) != value])
