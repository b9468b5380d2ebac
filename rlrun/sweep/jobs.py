"""From configs to jobs: the devices they share, their threads, their folders and their names."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.gpus import CUDA_BUILD_HINT, offered_gpus
from rlrun.config.resources import stays_on_cpu, threads_per_rank
from rlrun.config.schema import Config
from rlrun.config.secrets import Secrets
from rlrun.config.sections.env import GymEnv
from rlrun.config.snapshot import active_snapshot
from rlrun.config.user_code import load_object, split_reference, with_absolute_paths
from rlrun.config.validate import flatten
from rlrun.errors import UsageError, to_stderr
from rlrun.sweep.leases import Pool, select_devices
from rlrun.sweep.machine import Machine
from rlrun.sweep.plan import Plan, label
from rlrun.sweep.record import RESERVED, Job

DATA_KEYS = ("env.prices", "env.data", "init_from")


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
    if is_local and ranks and not machine.gpus and offered_gpus():
        to_stderr(f"warning: There is a GPU, but torch is built without CUDA, so the CPU trains. {CUDA_BUILD_HINT}")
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
        dir=plan.subdir(point, number, config),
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
    """Refuse a missing file, package or env id, which composing does not look up. None of the user's code runs."""
    names = set()
    for config in map(with_absolute_paths, configs):
        names |= {(group, getattr(getattr(config, group), "id", "")) for group in ("env", "model", "optim")}
        settings = flatten(asdict(config))
        for key in DATA_KEYS:
            if settings.get(key) and not os.path.exists(settings[key]):
                raise UsageError(f"{key}: there is no file or folder {settings[key]}.")
    for group, name in sorted(names):
        place, _ = split_reference(name)
        is_file = place.endswith(".py")
        is_held = (snapshot := active_snapshot()) and snapshot.get(os.path.abspath(place) if is_file else place)
        if is_held:
            continue
        if (is_file and not Path(place).is_file()) or (not is_file and ":" in name and _lacks_package(place)):
            load_object(name, f"{group}.id")  # which words the error
        if group == "env" and name not in ("", GymEnv.id) and not set(name) & set(":."):
            _check_registered(name)


def merge_secrets(*found: Secrets) -> Secrets:
    return Secrets({value: text for secrets in found for value, text in secrets.stand_ins.items()})


def _lacks_package(module: str) -> bool:
    top = module.partition(".")[0]
    return top.isidentifier() and not (PathFinder.find_spec(top, [os.getcwd()]) or top in sys.modules or find_spec(top))


def _check_registered(name: str) -> None:
    import gymnasium  # slow, and most sweeps name no id

    from rlrun.envs.factory import EnvFactory

    if not any(name in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        EnvFactory(name)()  # which words the error
