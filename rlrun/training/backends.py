"""The fixed rule that chooses what computes actions and gradients. It never depends on a timing."""

import os
import pkgutil
from collections.abc import Iterable

import torch

from rlrun.algos.backend import Backend, TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.collect.actor import Actor, TorchActor
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.config.sections.off_policy import OffPolicyAlgo
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError, to_stderr
from rlrun.kernels import mirrored
from rlrun.kernels.support import missing_support
from rlrun.models.cnn import Cnn
from rlrun.models.mlp import Mlp
from rlrun.models.policy import Policy
from rlrun.models.recurrence import RecurrentMlp
from rlrun.models.squashed import SquashedPolicy
from rlrun.optim.parameters import FlatParameters

KERNEL_ACTIONS = ("categorical", "binary", "gaussian")
MIXED = "Tuple and Dict actions that mix kinds"


def choose_backend(config: Config, device: torch.device) -> str:
    asked, obstacle = config.trainer.backend, _obstacle(config, device)
    # Wider layers gain more from torch's threads than from the kernels, which use one.
    wide = config.model.kind == "mlp" and not config.model.is_small
    if asked == "torch" or (asked == "auto" and (obstacle or wide)):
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
    mirrors = mirrored.HEAD
    if isinstance(config.algo, OffPolicyAlgo):
        if config.model.kind != "mlp":
            return f"algo={config.algo.name} with model={config.model.name}, only with model=mlp"
        mirrors = mirrored.HEAD | mirrored.NETWORK | pkgutil.resolve_name(config.algo.repeated)
    elif not isinstance(config.algo, PolicyGradientAlgo):
        return f"algo={config.algo.name}"
    elif config.algo.objective:
        return "algo.objective"
    if config.model.kind not in ("mlp", "cnn", "custom"):
        return f"model={config.model.name}, only model=mlp, model=cnn and model=custom"
    if config.model.kind == "cnn" and getattr(config.model, "has_memory", False):
        return "model=cnn with a memory"
    if not config.env.stepwise:
        return f"batched problems such as env={config.env.name}"
    if device.type != "cpu":
        return "GPUs"
    if config.trainer.precision == "bf16-mixed":
        return "trainer.precision=bf16-mixed"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):  # as set to debug an env that uses numba
        return "runs with NUMBA_DISABLE_JIT set"
    return next((f"your change to {name}" for name in mirrored.changed(mirrors)), None)


def backend_for(config: Config, chosen: str, specs: Iterable[PolicySpec]) -> str:
    """`chosen` again, now that the envs are built and their actions known."""
    if chosen == "torch" or all(spec.actions.kind in KERNEL_ACTIONS for spec in specs):
        return chosen
    if config.trainer.backend == "numba":
        raise UsageError(f"trainer.backend=numba does not cover {MIXED}. Use trainer.backend=auto or torch.")
    return "torch"


def make_backend(name: str, policy: Policy, flat: FlatParameters, objective: Objective) -> Backend:
    if name == "torch" or policy.spec.actions.kind not in KERNEL_ACTIONS:
        return TorchBackend(policy, flat, objective)
    # Imported late: numba takes time and memory that other runs do not need.
    if type(policy.network) is Cnn and not mirrored.changed(mirrored.FRAMES):
        from rlrun.kernels.still_frames import StillFramesBackend

        return StillFramesBackend(policy, flat, objective)
    from rlrun.kernels.backend import HeadBackend
    from rlrun.kernels.mlp_backend import MlpBackend

    if type(policy.network) is RecurrentMlp and not mirrored.changed(mirrored.NETWORK | mirrored.MEMORY):
        from rlrun.kernels.recurrent_backend import RecurrentBackend

        return RecurrentBackend(policy, flat, objective)
    whole = type(policy.network) is Mlp and not mirrored.changed(mirrored.NETWORK)
    return (MlpBackend if whole else HeadBackend)(policy, flat, objective)


def make_actor(name: str, policy: Policy) -> Actor:
    """For evaluating a stored run with the arithmetic that it was trained with."""
    if name == "torch" or mirrored.changed(mirrored.HEAD) or missing_support():
        return TorchActor(policy)
    if isinstance(policy, SquashedPolicy):
        from rlrun.kernels.off_policy import SquashedActor

        edited = mirrored.changed(mirrored.NETWORK | mirrored.SAC)
        return TorchActor(policy) if edited else SquashedActor(policy, FlatParameters(policy))
    return make_backend(name, policy, FlatParameters(policy), Objective())
