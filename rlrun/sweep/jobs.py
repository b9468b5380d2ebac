"""From configs to jobs: the devices they share, their threads, their folders and their names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.resources import stays_on_cpu, threads_per_rank
from rlrun.config.schema import Config
from rlrun.config.secrets import Secrets
from rlrun.config.sections.env import GymEnv
from rlrun.config.user_code import split_reference
from rlrun.errors import UsageError
from rlrun.sweep.leases import Pool, select_devices
from rlrun.sweep.machine import Machine
from rlrun.sweep.plan import Plan, label
from rlrun.sweep.record import RESERVED, Job


def make_pool(configs: Sequence[Config], is_local: bool) -> Pool:
    """This machine's slots. Jobs that would leave a GPU idle get cores, of which there are more."""
    settings, machine = configs[0].sweep, Machine.detect()
    accelerators = {config.trainer.accelerator for config in configs}
    wanted = settings.devices != "auto" or not all(map(stays_on_cpu, configs))
    if accelerators == {"cpu"} or not wanted or not is_local:
        machine = replace(machine, gpus=())
    machine = select_devices(machine, settings.devices)
    ranks = max((c.trainer.devices for c in configs if not stays_on_cpu(c)), default=0)
    if is_local and accelerators & {"gpu", "cuda"} and not machine.gpus:
        raise UsageError("trainer.accelerator asks for a GPU, and none is visible. Use auto or cpu.")
    if machine.gpus and ranks > len(machine.gpus):
        raise UsageError(f"trainer.devices={ranks} needs as many GPUs, and the sweep has {len(machine.gpus)}.")
    return Pool(machine, settings.jobs_per_device)


def make_job(plan: Plan, number: int, point: Mapping[str, Any], composed: Composed, cores: int) -> Job:
    """`cores` is the job's share, for all of its ranks."""
    config = composed.config
    ranks = config.trainer.devices
    threads = threads_per_rank(config, cores)
    name = " ".join(filter(None, [config.logger.name, label(point)])) or f"job {number}"
    return Job(
        number=number,
        dir=plan.subdir(point, number),
        overrides=plan.overrides(point),
        label=label(point),
        name=composed.secrets.scrub(name),
        total_steps=config.total_steps,
        ranks=ranks,
        threads=threads,
        cores=max(cores, ranks * threads),
        group=config.logger.group,
        wandb_dir=config.logger.dir,
        params=dict(point),
    )


def check_dirs(jobs: Sequence[Job]) -> None:
    """Each job needs a folder to itself, inside the sweep's."""
    owners: dict[PurePath, Job] = {}
    for job in jobs:
        path = PurePath(job.dir)
        if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] in RESERVED:
            raise UsageError(
                f"hydra.sweep.subdir gives job {job.number} the folder {job.dir!r}. It must lie inside the "
                f"sweep's folder, and not in {' or '.join(RESERVED[1:])}."
            )
        if (other := owners.setdefault(path, job)) is not job:
            raise UsageError(
                f"hydra.sweep.subdir gives jobs {other.number} and {job.number} the same folder, {job.dir}. "
                "Put ${hydra.job.num} in it."
            )


def check_names(configs: Iterable[Config]) -> None:
    """Refuse a missing file or env id, which composing does not look up. None of the user's code runs."""
    names = {(group, getattr(getattr(c, group), "id", "")) for c in configs for group in ("env", "model", "optim")}
    for group, name in sorted(names):
        place, _ = split_reference(name)
        if place.endswith(".py") and not Path(place).is_file():
            raise UsageError(f"{group}.id: there is no file {place}.")
        if group == "env" and name not in ("", GymEnv.id) and not set(name) & set(":."):
            _check_registered(name)


def merge_secrets(*found: Secrets) -> Secrets:
    return Secrets({value: text for secrets in found for value, text in secrets.stand_ins.items()})


def _check_registered(name: str) -> None:
    import gymnasium  # slow, and most sweeps name no id

    from rlrun.envs.factory import EnvFactory

    if not any(name in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        EnvFactory(name)()  # which words the error
