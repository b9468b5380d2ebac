"""The fixed rule that chooses what computes actions and gradients. It never depends on a timing."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from rlrun.algos.algorithm import Setup
from rlrun.algos.backend import Backend, TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.algos.off_policy import OffPolicy, ReplayConfig
from rlrun.algos.policy_gradient import MakeBackend
from rlrun.collect.actor import Actor, TorchActor
from rlrun.config.schema import Config
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError, to_stderr
from rlrun.kernels.support import missing_support
from rlrun.models.cnn import Cnn
from rlrun.models.distributions import unbounded
from rlrun.models.mlp import Mlp
from rlrun.models.policy import Policy
from rlrun.models.recurrence import RecurrentMlp
from rlrun.models.squashed import SquashedPolicy
from rlrun.optim.parameters import FlatParameters

KERNEL_ACTIONS = ("categorical", "binary", "gaussian")


def choose_backend(config: Config, device: torch.device) -> str:
    """`torch` or `numba`, as far as the config tells."""
    asked = config.trainer.backend
    obstacle = _obstacle(config, device)
    if asked == "torch" or (asked == "auto" and (obstacle or config.model.prefers_torch)):
        return "torch"
    if not obstacle and (lack := missing_support()):
        if asked == "auto":
            to_stderr(f"This release of numba cannot compile rlrun's kernels ({lack}), so the slower torch trains.")
            return "torch"
        obstacle = f"this release of numba ({lack})"
    if obstacle:
        raise UsageError(f"trainer.backend=numba does not cover {obstacle}. Use trainer.backend=auto or torch.")
    return "numba"


def _obstacle(config: Config, device: torch.device) -> str | None:
    if found := config.algo.kernel_obstacle(config.model) or config.model.kernel_obstacle:
        return found
    if not config.env.stepwise:
        return f"batched problems such as env={config.env.name}"
    if device.type != "cpu":
        return "GPUs"
    if config.trainer.precision == "bf16-mixed":
        return "trainer.precision=bf16-mixed"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):  # as set to debug an env that uses numba
        return "runs with NUMBA_DISABLE_JIT set"
    return None


def uncovered_actions(config: Config, specs: Iterable[PolicySpec]) -> str | None:
    """Which of the envs' actions the kernels do not cover, if any. With `trainer.backend=numba` they are refused."""
    layouts = [spec.actions for spec in specs]
    if any(layout.kind not in KERNEL_ACTIONS for layout in layouts):
        found = "Tuple and Dict actions that mix kinds"
    elif (config.pretrain.wanted or config.init_from) and any(unbounded(layout).any() for layout in layouts):
        found = "unbounded actions after pretrain or init_from"  # which bring their units
    else:
        return None
    if config.trainer.backend == "numba":
        raise UsageError(f"trainer.backend=numba does not cover {found}. Use trainer.backend=auto or torch.")
    return found


def make_backend(
    name: str, config: Config, setup: Setup, policy: Policy, flat: FlatParameters, objective: Objective
) -> Backend:
    """The fastest back end of a policy-gradient algorithm that agrees with the torch code."""
    if name == "torch" or policy.spec.actions.kind not in KERNEL_ACTIONS:
        return TorchBackend(policy, flat, objective)
    # Imported late: numba takes time and memory that other runs do not need.
    from rlrun.kernels import comparison
    from rlrun.kernels.backend import HeadBackend
    from rlrun.kernels.mlp_backend import MlpBackend

    whole = _whole_network_backend(policy)
    in_network = whole and comparison.backend_difference(policy, objective, whole)
    if whole and not in_network:
        backend = whole(policy, flat, objective)
        is_built_in = not config.optim.is_users
        if isinstance(backend, MlpBackend) and is_built_in and (in_steps := comparison.steps_difference(setup)):
            setup.warn(comparison.stepped_aside(in_steps, "Python takes each of the optimizer's steps"))
            backend.takes_steps = False
        return backend
    if in_head := comparison.head_difference(policy, objective):
        _leave_to_torch(in_head, config, setup)
        return TorchBackend(policy, flat, objective)
    if in_network:
        setup.warn(comparison.stepped_aside(in_network, "torch runs the network"))
    return HeadBackend(policy, flat, objective)


def _whole_network_backend(policy: Policy) -> MakeBackend | None:
    from rlrun.kernels.mlp_backend import MlpBackend
    from rlrun.kernels.recurrent_backend import RecurrentBackend
    from rlrun.kernels.still_frames import StillFramesBackend

    backends: dict[type, MakeBackend] = {Mlp: MlpBackend, RecurrentMlp: RecurrentBackend, Cnn: StillFramesBackend}
    return backends.get(type(policy.network))


def compile_losses(
    algorithm: OffPolicy, build: Callable[[Setup, ReplayConfig], OffPolicy], kernels: Any, config: Config
) -> None:
    """Give SAC or DQN its `kernels`, if they agree with the torch code. `build` makes another algorithm like it."""
    from rlrun.kernels.comparison import off_policy_difference

    def unscaled(setup: Setup, replay: ReplayConfig) -> OffPolicy:
        """The rewards are scaled before either back end sees them, by statistics that each trial would move."""
        return build(setup, dataclasses.replace(replay, normalize_returns=False))

    if found := off_policy_difference(algorithm.setup, unscaled, kernels):
        _leave_to_torch(found, config, algorithm.setup)
    else:
        algorithm.use_backend(kernels(algorithm))


def _leave_to_torch(found: str, config: Config, setup: Setup) -> None:
    from rlrun.kernels.comparison import stepped_aside

    if config.trainer.backend == "numba":
        raise UsageError(
            f"trainer.backend=numba does not cover your change to rlrun's code: its kernels do not match it ({found}). "
            "Use trainer.backend=auto or torch."
        )
    setup.warn(stepped_aside(found, "torch trains"))


def make_actor(name: str, policy: Policy) -> Actor:
    """For playing a stored policy with the arithmetic that it was trained with, unless its torch code has changed."""
    if name == "torch" or policy.spec.actions.kind not in KERNEL_ACTIONS or missing_support():
        return TorchActor(policy)
    from rlrun.kernels import comparison
    from rlrun.kernels.backend import HeadBackend
    from rlrun.kernels.off_policy import SquashedActor

    is_squashed = isinstance(policy, SquashedPolicy)
    whole: Any = _whole_network_backend(policy)
    if whole:
        make: Any = SquashedActor if is_squashed else functools.partial(whole, objective=Objective())
        if not comparison.actor_difference(policy, make):
            actor: Actor = make(policy, FlatParameters(policy))
            return actor
    if is_squashed or comparison.head_difference(policy, Objective()):
        return TorchActor(policy)
    return HeadBackend(policy, FlatParameters(policy), Objective())
