"""Building an algorithm, its objective and its estimator from their config."""

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.central_critic import CentralCritic
from rlrun.algos.estimators import Gae, ScaledRewards, StandardizedValues
from rlrun.algos.hindsight import HindsightBuffer
from rlrun.algos.objectives import Minibatch, Objective
from rlrun.algos.off_policy import OffPolicy, ReplayConfig
from rlrun.algos.policy_gradient import Passes, PolicyGradient
from rlrun.algos.user_results import CheckedEstimator, checking_actions
from rlrun.config.objects import Ready
from rlrun.config.parts import Part, instantiated
from rlrun.config.sections.algo import CustomAlgo, PolicyGradientAlgo
from rlrun.config.sections.off_policy import OffPolicyAlgo
from rlrun.config.user_code import check_arguments
from rlrun.envs.goals import Goals
from rlrun.errors import UsageError
from rlrun.models.policy import Decision
from rlrun.optim.schedules import Schedule
from rlrun.training.assembly.backends import compile_losses, make_backend
from rlrun.training.tasks.task import Task


def from_part(algo: CustomAlgo, setup: Setup, task: Task, backend: str) -> Algorithm:
    """The user's Algorithm, with checks of the actions that it returns."""
    reference, kwargs = algo.part
    algorithm: Algorithm = Part(reference, kwargs, "algo.id").build(setup)
    if not hasattr(algorithm, "actor"):
        raise UsageError(f"algo.id={reference} must call super().__init__(setup) in its __init__.")
    if isinstance(algorithm, OffPolicy) and algo.normalize_returns is not None:
        algorithm.replay = dataclasses.replace(algorithm.replay, normalize_returns=algo.normalize_returns)
    elif isinstance(algorithm, PolicyGradient) and type(algorithm.estimator) is Gae:
        if algo.normalize_returns is not False:
            algorithm.estimator = StandardizedValues(algorithm.estimator, algorithm.estimator.gamma, setup.ranks)
    elif algo.normalize_returns:
        raise UsageError(
            "algo.normalize_returns is for a subclass of rlrun.OffPolicy, or of rlrun.PolicyGradient with rlrun.Gae, "
            f"which algo.id={reference} is not. Leave it out, and scale the rewards in its learn()."
        )
    if type(algorithm).act is not Algorithm.act:
        algorithm.act = checking_actions(algorithm.act, setup.spec.who)  # type: ignore[method-assign]
    return algorithm


def policy_gradient(algo: PolicyGradientAlgo, setup: Setup, task: Task, backend: str) -> Algorithm:
    """REINFORCE, A2C, PPO or Nash-MD: an estimator, an objective and a number of passes."""
    algo = dataclasses.replace(algo, entropy_coef=(algo.entropy_coef or 0.0) + task.extra_entropy(setup.spec))
    if algo.estimator:
        settings = {"gamma": algo.discount, "gae_lambda": algo.gae_lambda}
        own = _build(Part.read(algo.estimator, "algo.estimator"), settings, arguments=1)
        _check_overrides(own, "estimate(self, rollout)", "algo.estimator")
        estimator: Any = CheckedEstimator(own, algo.learns_values, setup.spec.who)
    else:
        estimator = task.estimator(algo, setup.policy)
    if algo.normalize_values and algo.learns_values:
        estimator = StandardizedValues(estimator, algo.discount, setup.ranks)
    passes = Passes(algo.epochs, algo.minibatch_size, algo.target_kl, algo.normalize_advantages)
    kinds = {"entropy_coef": algo.entropy_schedule, "clip_range": algo.clip_schedule}
    schedules = {name: Schedule(kind, setup.progress.total_steps) for name, kind in kinds.items() if kind != "constant"}
    make = functools.partial(make_backend, backend, task.config, setup)
    algorithm = PolicyGradient(setup, estimator, build_objective(algo), passes, schedules, make)
    algorithm.first_noise_beta = algo.noise_beta or 0.0
    if algo.state_source:  # only now, since the first optimizer's metrics count as the policy's
        layers = task.config.model.central_critic_layers
        algorithm.estimator = CentralCritic(estimator, setup, task.state_size(), *layers, algorithm.minibatches)
        algorithm.estimator.normalizer.use_epsilon(task.config.model.normalize_epsilon)
    if algo.normalize_returns:
        algorithm.estimator = ScaledRewards(algorithm.estimator, algo.discount, setup.ranks)
    return algorithm


def build_objective(algo: PolicyGradientAlgo) -> Objective:
    """The built-in loss, or the user's `algo.objective`."""
    settings: dict[str, Any] = {name: getattr(algo, name) for name in ("clip_range", "value_coef", "entropy_coef")}
    if not algo.objective:
        return Objective(**settings)
    part = Part.read(algo.objective, "algo.objective")
    objective = _build(part, settings, arguments=2)
    if not callable(objective):
        raise UsageError(f"algo.objective={part.id} needs a __call__(decision, batch). Subclass rlrun.Objective.")
    _check_overrides(objective, "__call__(self, decision, batch)", "algo.objective")
    held = [objective, *vars(objective).values()]
    layers = [item.parameters() if isinstance(item, nn.Module) else [item] for item in held]
    if any(isinstance(p, nn.Parameter) and p.requires_grad for parameters in layers for p in parameters):
        raise UsageError(
            f"algo.objective={part.id} has parameters, which no optimizer would train. Move its layers into your "
            "model, whose forward() can return their outputs as a third value, or freeze them."
        )
    return _FunctionObjective(objective, settings) if isinstance(objective, functools.partial) else objective


def _check_overrides(part: Any, signature: str, key: str) -> None:
    """A subclass that has misnamed its one method would train as the built-in part does, and say nothing."""
    classes = type(part).__mro__
    builtin = [kind for kind in classes if kind.__module__.startswith("rlrun.")]
    known = {name for kind in builtin for name in vars(kind)} - {"__init__", "metrics"}
    own = [name for kind in classes if kind not in builtin for name, f in vars(kind).items() if inspect.isfunction(f)]
    unused = [name for name in own if name == "__call__" or not name.startswith("_")]
    unused = [name for name in unused if name not in ("metrics", "state_dict", "load_state_dict")]
    if builtin and unused and known.isdisjoint(own):
        raise UsageError(
            f"{key}: rlrun would never call {type(part).__name__}.{unused[0]}(), and so train as the built-in "
            f"{builtin[0].__name__} does. Define {signature}."
        )


class _FunctionObjective(Objective):
    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        super().__init__(**settings)
        self.function = function
        self.wanted = [name for name in settings if name in inspect.signature(function).parameters]

    def __call__(self, decision: Decision, batch: Minibatch) -> Any:
        # Read at each call, since they may follow a schedule.
        return self.function(decision, batch, **{name: getattr(self, name) for name in self.wanted})


def _build(part: Part, settings: Mapping[str, Any], arguments: int) -> Any:
    """An instance, or a function that still takes its `arguments`. `settings` are the keys of `algo` that it gets."""
    factory = part.load()
    for name in settings.keys() & part.kwargs.keys():
        raise UsageError(f"Set algo.{name}, not {name} among the arguments of {part.key}.")
    named = {name: value for name, value in settings.items() if name in inspect.signature(factory).parameters}
    if not isinstance(factory, type | Ready):
        kwargs = instantiated(part.kwargs, part.key) | named
        check_arguments(factory, arguments, kwargs, part.key)
        return functools.partial(factory, **kwargs)
    built = Part(part.id, {**part.kwargs, **named}, part.key).build()
    for name in settings.keys() - named.keys():
        setattr(built, name, settings[name])
    return built


def off_policy(algo: OffPolicyAlgo, setup: Setup, task: Task, backend: str) -> Algorithm:
    """The algorithm that `algo` names, on the `backend` that the run has chosen."""
    reference, kwargs = algo.part
    make = functools.partial(pkgutil.resolve_name(reference), **kwargs)
    replay = ReplayConfig(
        algo.buffer_size, algo.learning_starts, algo.minibatch_size, algo.updates_per_step, algo.normalize_returns
    )
    if algo.hindsight:
        goals = Goals(task.envs(evaluation=False))
        replay = dataclasses.replace(replay, make_buffer=functools.partial(HindsightBuffer, goals))
    algorithm: OffPolicy = make(setup, replay)
    if backend == "numba":
        compile_losses(algorithm, make, pkgutil.resolve_name(algo.kernels), task.config)
    return algorithm
