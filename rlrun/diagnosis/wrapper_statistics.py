"""Refusing a wrapper that standardises observations by running statistics, which no saved policy would have."""

import contextlib
from collections.abc import Callable

from rlrun.collect.random_play import play_at_random
from rlrun.envs.group import EnvGroup
from rlrun.envs.wrappers.statistics import gymnasiums_normalizer, suspected_statistics
from rlrun.errors import UsageError
from rlrun.guards.records import Fault
from rlrun.seeding import own_globals

STEPS = 64


def refuse_running_statistics(envs: EnvGroup, build: Callable[[], EnvGroup]) -> None:
    """Raise UsageError if `envs` have such a wrapper. `build` gives new ones, to try a suspect on."""
    with contextlib.suppress(Fault):  # it is left for training to report
        name = envs.apply(0, gymnasiums_normalizer)
        if not name and envs.apply(0, suspected_statistics):
            with own_globals(0), contextlib.closing(build()) as spare:
                name = _drifting(spare)
        if name:
            raise UsageError(
                f"The wrapper {name} standardises observations by statistics that each env copy gathers for itself. "
                "Evaluation, load_policy and export would not have them, so the policy would get other numbers than "
                f"it learnt on. Remove {name} and set model.normalize_obs=true, which keeps them with the policy."
            )


def _drifting(envs: EnvGroup) -> str | None:
    """A wrapper whose statistics outlast a reset, if one seed gives another observation after some steps."""

    def start() -> tuple[list[bytes], dict[str, bytes]]:
        envs.start()
        shown = [array.tobytes() for buffer in envs.buffers.values() for array in buffer.obs.values()]
        return shown, envs.apply(0, suspected_statistics)

    envs.seeds = lambda *_: 0
    first, before = start()
    for _ in play_at_random(envs, STEPS):
        pass
    second, after = start()
    moved = [path.partition(".")[0] for path, value in after.items() if before.get(path) != value]
    return moved[0] if moved and first != second else None
