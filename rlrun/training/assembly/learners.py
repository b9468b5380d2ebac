"""A learner for each policy, and the Lightning module that trains them."""

import dataclasses
import pkgutil

from torch import nn

from rlrun.algos.algorithm import Progress, Setup
from rlrun.algos.final_payoffs import FinalPayoffs
from rlrun.algos.learner import Learner
from rlrun.algos.storage import Reservations
from rlrun.algos.updater import Updater
from rlrun.config.per_policy import policy_configs
from rlrun.config.schema import Config
from rlrun.guards.diagnostics import Diagnostic
from rlrun.guards.updates import UpdateGuard
from rlrun.optim.schedules import Schedule
from rlrun.runs.side_files import SideFiles
from rlrun.seeding import derive_seed, generator, own_globals
from rlrun.training.assembly.optimizers import build_stepper, check_parts
from rlrun.training.assembly.policies import ConfiguredModels, build_policy
from rlrun.training.hardware import Hardware
from rlrun.training.module import RLModule
from rlrun.training.tasks.task import Task


def assemble(task: Task, hardware: Hardware, files: SideFiles) -> RLModule:
    """Build a learner for each of the task's policies, and the collector that feeds them."""
    reserve = Reservations(task.ranks.size)
    progress = Progress(task.config.total_steps)
    configs = policy_configs(task.config, {name: spec.agents for name, spec in task.specs.items()})
    learners = {
        name: _learner(task, config, name, hardware, progress, reserve, files) for name, config in configs.items()
    }
    steppers = [(updater.name, updater.stepper) for learner in learners.values() for updater in learner.updaters]
    for config in configs.values():
        check_parts(config.optim, steppers)
    collector = task.collector({name: learner.algorithm for name, learner in learners.items()})
    return RLModule(task, learners, collector, progress, task.ranks)


def _learner(
    task: Task,
    config: Config,
    name: str,
    hardware: Hardware,
    progress: Progress,
    reserve: Reservations,
    files: SideFiles,
) -> Learner:
    optim = config.optim
    ranks = task.ranks
    spec = task.specs[name]
    device = hardware.device(ranks.rank)
    policy = build_policy(config, name, spec).to(device)
    policy.mixed_precision = config.trainer.precision == "bf16-mixed"

    def make_updater(module: nn.Module, label: str, lr: float | None) -> Updater:
        stepper = build_stepper(optim if lr is None else dataclasses.replace(optim, lr=lr), module, label)
        guards = config.guards
        guard = UpdateGuard(stepper.flat, guards.max_skipped_updates, spec.who, task.warn) if guards.enabled else None
        return Updater(label, module, stepper, guard, policy, ranks)

    setup = Setup(
        policy=policy,
        models=ConfiguredModels(config),
        device=device,
        rng=generator(config.seed, "minibatches", name, ranks.rank),
        gamma=config.algo.discount,
        progress=progress,
        ranks=ranks,
        warn=task.warn,
        guarded=config.guards.enabled,
        reserve=reserve,
        files=files,
        make_updater=make_updater,
        warm_start=config.starts_warm,
    )
    # Any further networks start equal on all ranks, as the policy does.
    with own_globals(derive_seed(config.seed, "algorithm", name)):
        algorithm = pkgutil.resolve_name(config.algo.builder)(config.algo, setup, task, hardware.backend)
    if not setup.updaters:
        message = "the algorithm takes no optimizer from rlrun, so the optim keys and the guards of updates do nothing."
        hint = "Call setup.optimizer(module) in its __init__, and .minimize(loss) on the result."
        task.warn(Diagnostic("optimizer_unused", message, hint, "algorithm", agent=spec.who))
    schedule = Schedule(optim.schedule, config.total_steps, optim.warmup_iterations, optim.decay_start)
    corrects = getattr(config.algo, "learns_values", True) and not config.algo.bootstrap_payoffs
    return Learner(algorithm, setup, schedule, FinalPayoffs(spec.who, task.warn) if corrects else None)
