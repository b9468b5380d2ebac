"""From a config to the Lightning module that trains it."""

from rlrun.algos.estimators import ScaledRewards
from rlrun.algos.learner import Learner, Passes
from rlrun.algos.objectives import Objective
from rlrun.config.schema import Config
from rlrun.guards.updates import UpdateGuard
from rlrun.optim.schedules import Schedule
from rlrun.seeding import generator
from rlrun.training.backends import make_backend
from rlrun.training.hardware import Hardware
from rlrun.training.module import RLModule
from rlrun.training.optimizers import build_stepper
from rlrun.training.policies import build_policy
from rlrun.training.tasks.task import Task


def assemble(task: Task, hardware: Hardware) -> RLModule:
    config, optim = task.config, task.config.optim
    learners = {name: _learner(task, name, hardware) for name in task.specs}
    collector = task.collector({name: learner.backend for name, learner in learners.items()})
    schedule = Schedule(optim.schedule, config.total_steps, optim.warmup_iterations, optim.decay_start)
    return RLModule(learners, collector, schedule, task.ranks)


def build_objective(config: Config) -> Objective:
    return Objective(config.algo.clip_range, config.algo.value_coef, config.algo.entropy_coef)


def _learner(task: Task, name: str, hardware: Hardware) -> Learner:
    config, algo, ranks, spec = task.config, task.config.algo, task.ranks, task.specs[name]
    policy = build_policy(config, name, spec).to(hardware.device(ranks.rank))
    policy.mixed_precision = config.trainer.precision == "bf16-mixed"
    stepper = build_stepper(config.optim, policy)
    backend = make_backend(hardware.backend, policy, stepper.flat, build_objective(config))
    estimator = task.estimator(policy)
    if algo.normalize_returns:
        estimator = ScaledRewards(estimator, algo.gamma, ranks)
    guard = None
    if config.guards.enabled:
        guard = UpdateGuard(stepper.flat, config.guards.max_skipped_updates, spec.who, task.warn)
    passes = Passes(algo.epochs, algo.minibatch_size, algo.target_kl, algo.normalize_advantages)
    return Learner(
        backend,
        estimator,
        stepper,
        guard,
        passes,
        generator(config.seed, "minibatches", name, ranks.rank),
        ranks,
    )
