"""Can async copies share a process? Many simulators allow only one copy in each, or keep their state in globals."""

import contextlib
from collections.abc import Callable

from rlrun.diagnosis.deadline import OutOfTime
from rlrun.diagnosis.env.lab import Lab
from rlrun.diagnosis.env.repeats import play_beside
from rlrun.diagnosis.env.trace import real_difference
from rlrun.envs.group import EnvGroup
from rlrun.errors import UsageError
from rlrun.guards.records import Fault
from rlrun.seeding import own_globals

STEPS, SECONDS = 16, 6.0


def can_share_a_process(build: Callable[[], EnvGroup]) -> bool:
    """Whether a copy plays the same beside another as alone. What goes wrong is left for training to report."""
    with contextlib.closing(Lab(build, 0, STEPS, SECONDS)) as lab, own_globals(0):
        try:
            lab.begin()
            return not real_difference(lab.base, play_beside(lab, lab.envs, lab.neighbour()))
        except (Fault, OutOfTime, UsageError):
            return False
