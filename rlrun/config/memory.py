"""Refusing sizes that this machine's memory cannot hold, before any of it is taken. Imports no torch."""

import functools
from collections.abc import Iterable, Sequence

import psutil

from rlrun.compat.cgroups import memory_limit
from rlrun.config.keys import Need
from rlrun.config.schema import Config
from rlrun.errors import UsageError

STEP_BYTES = 48  # of a step's noise, action, log-probability, reward, values, advantage and flags
WEIGHT_BYTES = 12  # a float32, its gradient and its momentum


def check_memory(config: Config, observation_bytes: int = 0, inputs: Sequence[int] = (0,)) -> None:
    """Refuse a config whose `memory_needs` this machine cannot meet."""
    refuse_beyond_memory(memory_needs(config, observation_bytes, inputs), config.trainer.devices)


def memory_needs(config: Config, observation_bytes: int = 0, inputs: Sequence[int] = (0,)) -> list[Need]:
    """What each of the config's sizes takes on one rank.

    Once the env is built, `observation_bytes` is what a copy's agents see at a step, and `inputs` is how many
    numbers each policy reads.
    """
    needs = [need for section in config.sections for need in section.memory_needs(config)]
    count = sum(config.model.least_weights(width) for width in inputs)
    what = f"A model of {config.model.size_keys}, with {count:,} weights or more"
    needs.append(Need(what + f" in {len(inputs):,} policies" * (len(inputs) > 1) + ",", count * WEIGHT_BYTES))
    if config.env.stepwise:
        copies = config.env.num_envs
        steps = config.algo.rollout_length
        what = f"A rollout of env.num_envs={copies:,} × algo.rollout_steps={steps:,} steps"
        what += f", with observations of {size_text(observation_bytes)}," * bool(observation_bytes)
        needs.append(Need(what, copies * steps * (observation_bytes + STEP_BYTES)))
    return needs


def refuse_beyond_memory(needs: Iterable[Need], ranks: int = 1) -> None:
    """Each need is a lower bound, so that no run that would fit is refused."""
    needs = list(needs)
    available = total_memory()
    total = ranks * sum(need.size for need in needs)
    if total > available:
        largest = max(needs, key=lambda need: need.size)
        each = f" on each of trainer.devices={ranks} ranks" * (ranks > 1)
        whole = f", and the whole run {size_text(total)}" * (largest.size <= available)
        raise UsageError(
            f"{largest.what} needs at least {size_text(largest.size)} of memory{each}{whole}. "
            f"There is {size_text(available)} here. Choose a smaller size, or a larger machine."
        )


@functools.cache
def total_memory() -> int:
    """The machine's memory, or less under a container's, a Slurm job's or `ulimit`'s limit."""
    limits = [psutil.virtual_memory().total, memory_limit()]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit and limit > 0)


def size_text(size: float) -> str:
    """A number of bytes in a readable unit, as in `14.4 GB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} TB" if size >= 100 else f"{size:.3g} TB"
