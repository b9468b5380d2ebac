"""The start-up comparison of each fast path with the torch code that it repeats, so that edits and patches count.

Each function returns what differs, or None. They work on copies, with random weights and inputs from their own
generators, so that a run's weights and random streams stay as they are.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlrun.algos.algorithm import Progress, Setup
from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import MAX_LOG_RATIO, Objective
from rlrun.algos.off_policy import OffPolicy, ReplayConfig
from rlrun.algos.policy_gradient import MakeBackend, Passes, PolicyGradient
from rlrun.algos.ranks import Ranks
from rlrun.algos.replay import Transitions
from rlrun.algos.storage import Reservations
from rlrun.algos.updater import Updater
from rlrun.collect.actor import Actor, TorchActor
from rlrun.collect.rollout import Batch
from rlrun.config.user_code import describe
from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic
from rlrun.guards.updates import UpdateGuard
from rlrun.kernels.backend import HeadBackend
from rlrun.kernels.mlp import NotCompiled
from rlrun.kernels.mlp_backend import MlpBackend
from rlrun.models.distributions import LOG_STD_MAX, LOG_STD_MIN
from rlrun.models.mlp import Mlp
from rlrun.models.normalizer import Normalizer
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.models.sequences import MEMORY, PLACE, single_steps
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.stepper import Stepper
from rlrun.seeding import own_globals

Results = Mapping[str, Any]  # numbers and arrays, by what they are
ROWS = 36
_VECTOR = spaces.Box(-math.inf, math.inf, (3,))


class BatchKind(NamedTuple):
    """One kind of trial batch."""

    tolerance: float  # of an array's largest element
    scales: tuple[float, ...]  # of the rows' numbers, in turn
    log_std: float | None = None
    masked: bool = False
    overflows: bool = False


# The first reaches the bounds of normalisers, ratios and the Huber loss. The others lie past all remaining bounds.
ORDINARY = BatchKind(2e-4, (0.1, 0.3, 1, 1, 3, 20))
CASES = (
    ORDINARY,
    BatchKind(1e-2, (1,), LOG_STD_MIN - 1, masked=True),
    BatchKind(1e-2, (1,), LOG_STD_MAX + 1, overflows=True),
)


def stepped_aside(found: str, instead: str) -> Diagnostic:
    """The warning of a fast path that is not taken. `found` is what a comparison returned."""
    message = f"the compiled kernels do not match the Python code ({found}), so {instead}, more slowly."
    hint = "Nothing, if you have edited or patched rlrun: your change takes effect. Otherwise please report it."
    return Diagnostic("kernels_differ", message, hint, "algorithm")


def difference(
    trial: Callable[["TrialData"], tuple[Results, Results]], cases: tuple[BatchKind, ...] = CASES
) -> str | None:
    """`trial` gives the reference's results and the fast path's."""

    def in_case(case: BatchKind, seed: int) -> str | None:
        expected, found = trial(TrialData(case, seed))
        names = dict.fromkeys([*expected, *found])
        return next((name for name in names if not _agree(expected.get(name), found.get(name), case.tolerance)), None)

    with own_globals(0), torch.enable_grad(), np.errstate(all="ignore"):
        try:
            for case in cases:
                # Once in a while, rounding alone puts a number on the other side of a ReLU's or a clip's corner.
                if in_case(case, seed=0) and (name := in_case(case, seed=1)):
                    return f"they differ in {name}"
        except NotCompiled as error:
            return str(error)
        except Exception as error:  # Edited code can raise anything.
            return f"a trial raised {describe(error)}"
    return None


def _agree(expected: Any, found: Any, tolerance: float) -> bool:
    if expected is None or found is None or np.shape(expected) != np.shape(found):
        return expected is found
    expected = np.asarray(expected, np.float64)
    # A single number may be a sum whose terms cancel.
    size = np.abs(expected).max(initial=0) + (1 if expected.size == 1 else 1e-3)
    return bool((np.abs(expected - found) <= tolerance * size).all())


class TrialData:
    """Draws the weights and inputs of one case."""

    def __init__(self, case: BatchKind, seed: int) -> None:
        self.case = case
        self.seed = seed
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normal numbers."""
        return self.rng.standard_normal(shape, np.float32)

    def scaled(self, *shape: int) -> np.ndarray:
        """[ROWS, *shape], with rows of each of the case's scales."""
        scales = self.rng.permutation(np.resize(np.array(self.case.scales, np.float32), ROWS))
        return self.normal(ROWS, *shape) * scales.reshape(ROWS, *[1] * len(shape))

    def randomize(self, module: nn.Module) -> None:
        """Fresh weights hide much: their biases are 0, and their policy is uniform."""
        for name, parameter in module.named_parameters():
            fan_in = parameter[0].numel() if parameter.ndim > 1 else 10
            parameter.detach().numpy()[...] = self.normal(*parameter.shape) / math.sqrt(fan_in)
            if name.endswith("log_std") and self.case.log_std is not None:
                parameter.detach().fill_(self.case.log_std)
        for layer in module.modules():
            if isinstance(layer, Normalizer):
                layer.moments.zero_()
                layer.update(self.normal(9, *layer.mean.shape), Ranks().all_reduce_sum)

    def observations(self, policy: Policy) -> Arrays:
        """With a recurrent policy's states, in sequences of several lengths."""
        obs = {name: self._values(leaf) for name, leaf in policy.spec.observations.leaves.items()}
        if policy.memory_size:
            obs[MEMORY] = self.normal(ROWS, policy.memory_size)
            obs[PLACE] = self.rng.choice([1, 2], ROWS, p=[0.8, 0.2]).cumsum()
        return obs

    def _values(self, leaf: Leaf) -> np.ndarray:
        shape = ROWS, *leaf.shape
        if leaf.kind == "index":
            return leaf.start + self.rng.integers(leaf.sizes, size=shape)
        if not leaf.is_bytes:
            return self.scaled(*leaf.shape)
        # One background with a few changes, or the convolutions that skip it would not be tried.
        frames = np.repeat(self.rng.integers(256, size=(1, *leaf.shape), dtype=np.uint8), ROWS, 0)
        changed = self.rng.integers(frames.size, size=frames.size // 100 + ROWS)
        frames.reshape(-1)[changed] = self.rng.integers(256, size=len(changed))
        return frames.astype(leaf.dtype, copy=False)

    def mask(self, spec: PolicySpec) -> np.ndarray | None:
        """With a legal choice in each group."""
        if not (self.case.masked and spec.actions.sizes):
            return None
        groups = [self.rng.random((ROWS, size)) for size in spec.actions.sizes]
        return np.concatenate([(group > 0.5) | (group == group.max(1, keepdims=True)) for group in groups], 1)

    def batch(self, policy: Policy) -> Batch:
        """Actions that a policy near this one took."""
        obs = self.observations(policy)
        mask = self.mask(policy.spec)
        noise = policy.spec.actions.noise(self.rng, ROWS)
        actions, log_probs, *_ = TorchActor(policy).act(single_steps(obs), mask, noise)
        log_probs += self.scaled().clip(-2, 2)
        if self.case.overflows:
            log_probs[:4] += (MAX_LOG_RATIO + 5) * np.array([1, 1, -1, -1])
        has_critic = getattr(policy.network, "critic", None) is not None
        return Batch(obs, mask, actions, log_probs, self.scaled(), self.scaled() if has_critic else None)

    def transitions(self, policy: Policy) -> Transitions:
        """A minibatch as a replay buffer gives it, with some terminations."""
        layout = policy.spec.actions
        mask = self.mask(policy.spec)
        actions = (
            self.rng.integers(layout.sizes, size=(ROWS, 1)) if layout.sizes else np.tanh(self.scaled(layout.width))
        )
        discounts = self.rng.choice(np.array([0, 0.9, 0.99], np.float32), ROWS)
        obs, next_obs = (TorchActor(policy).tensors(self.observations(policy)) for _ in range(2))
        masks = None if mask is None else torch.from_numpy(mask)
        taken = torch.from_numpy(actions)
        rewards = torch.from_numpy(self.scaled())
        return Transitions(obs, masks, taken, rewards, torch.from_numpy(discounts), next_obs, masks)

    def acting(self, *actors: Actor) -> Iterator[Results]:
        """Each actor's samples and modes on the same observations."""
        spec = actors[0].policy.spec
        obs = single_steps(self.observations(actors[0].policy))
        mask = self.mask(spec)
        noise = spec.actions.noise(self.rng, ROWS)
        names = ("actions", "log-probabilities", "values", "recurrent states")
        is_squashed = hasattr(actors[0].policy.head, "base_log_std")
        for actor in actors:
            actor.refresh()
            results = {f"the {name}": array for name, array in zip(names, actor.act(obs, mask, noise), strict=False)}
            if is_squashed:  # SAC's losses draw their own
                del results["the log-probabilities"]
            yield results | {"the most likely actions": actor.act(obs, mask, None)[0]}


def actor_difference(policy: Policy, make: Callable[[Policy, FlatParameters], Actor]) -> str | None:
    """Between torch and a compiled actor."""
    twin = copy.deepcopy(policy)
    flat = FlatParameters(twin)

    def trial(draw: TrialData) -> tuple[Results, Results]:
        draw.randomize(twin)
        expected, found = draw.acting(TorchActor(twin), make(twin, flat))
        return expected, found

    return difference(trial)


def backend_difference(policy: Policy, objective: Objective, make: MakeBackend) -> str | None:
    """Between torch and a compiled back end, in actions, losses and gradients."""
    twin = copy.deepcopy(policy)
    flat = FlatParameters(twin)

    def trial(draw: TrialData) -> tuple[Results, Results]:
        draw.randomize(twin)
        backends = TorchBackend(twin, flat, copy.copy(objective)), make(twin, flat, objective)
        batch = draw.batch(twin)
        results = []
        for backend, acting in zip(backends, draw.acting(*backends), strict=True):
            losses = backend.gradients(batch, np.arange(ROWS))
            results.append({**acting, **{f"the term {name}": losses[name] for name in losses}, **_gradients(flat)})
        return results[0], results[1]

    return difference(trial)


def head_difference(policy: Policy, objective: Objective) -> str | None:
    """Between torch and `HeadBackend`, around a small network, since a user's may not take random inputs."""
    spec = PolicySpec(_VECTOR, policy.spec.action_space)
    with own_globals(0):
        stand_in = FlatPolicy(spec, _Linear(spec.actions.num_outputs), 0.0, normalize=False)
    return backend_difference(stand_in, objective, HeadBackend)


class _Linear(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.actor = nn.Linear(3, outputs)
        self.critic = nn.Linear(3, 1)

    def forward(self, obs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.actor(obs["obs"]), self.critic(obs["obs"]).squeeze(-1)


def steps_difference(setup: Setup) -> str | None:
    """Between `PolicyGradient.update` and the kernel that takes its steps, with the run's optimizer on a tiny MLP."""
    spec = PolicySpec(_VECTOR, spaces.Box(-1, 1, (2,)))

    def learnt(draw: TrialData, takes_steps: bool) -> Results:
        policy = FlatPolicy(spec, Mlp(spec, [4], "tanh", critic=True), 0.0, normalize=False)
        draw.randomize(policy)
        assert policy.head.log_std is not None
        policy.head.log_std.data[0] = LOG_STD_MAX  # the entropy bonus pushes it further
        own = _trial_setup(setup, policy, lambda module, name: setup.make_updater(module, name, 0.01).stepper)
        algorithm: Any = PolicyGradient(own, None, Objective(0.2, 0.5, 10.0), Passes(2, ROWS // 2), None, MlpBackend)
        algorithm.backend.takes_steps = takes_steps
        batch = draw.batch(policy)
        algorithm.update(batch)
        algorithm.passes = Passes(1, ROWS // 2, target_kl=1e-6)
        algorithm.update(batch)
        stepper = algorithm.updater.stepper
        results = {"the weights after a few updates": stepper.flat.weights.detach().numpy()}
        for index, state in enumerate(stepper.optimizer.state.values()):
            results |= {f"the optimizer's {name} ({index})": np.asarray(value) for name, value in state.items()}
        return results | algorithm.updater.finish("")

    def trial(draw: TrialData) -> tuple[Results, Results]:
        return learnt(draw, takes_steps=False), learnt(TrialData(draw.case, draw.seed), takes_steps=True)

    return difference(trial, (ORDINARY,))


def off_policy_difference(
    setup: Setup, build: Callable[[Setup, ReplayConfig], OffPolicy], make: Callable[[Any], Any]
) -> str | None:
    """Between an algorithm's `update` on its own losses and on the compiled ones that `make` gives."""
    gradients: dict[str, np.ndarray] = {}

    def noting(module: nn.Module, name: str) -> Stepper:
        """In place of a step, it notes the gradients."""
        flat = FlatParameters(module)
        optimizer: Any = SimpleNamespace(step=lambda: gradients.update(_gradients(flat, f"{name}'s ")))
        return Stepper(flat, optimizer, None)

    own = _trial_setup(setup, copy.deepcopy(setup.policy), noting)

    @functools.cache
    def backends() -> tuple[Any, Any]:
        algorithm = build(own, ReplayConfig(buffer_size=2, minibatch_size=ROWS))
        return algorithm, make(algorithm)

    def updated(draw: TrialData, backend: Any) -> Results:
        algorithm = backends()[0]
        for updater in own.updaters:
            for module in (updater.module, *updater.targets):
                draw.randomize(module)
        batch = draw.transitions(own.policy)
        algorithm.buffer = SimpleNamespace(sample=lambda *_, **__: batch)
        algorithm.backend = backend
        own.rng.bit_generator.state = draw.rng.bit_generator.state
        gradients.clear()
        results = {f"the metric {name}": value for name, value in algorithm.update().items()}
        for updater in own.updaters:
            results |= updater.finish(f"_{updater.name}")
        return results | gradients

    def trial(draw: TrialData) -> tuple[Results, Results]:
        algorithm, compiled = backends()
        learnt = [updated(TrialData(draw.case, draw.seed), backend) for backend in (algorithm, compiled)]
        expected, found = draw.acting(algorithm.actor, compiled.actor)
        return {**expected, **learnt[0]}, {**found, **learnt[1]}

    return difference(trial)


def _trial_setup(setup: Setup, policy: Policy, make_stepper: Callable[[nn.Module, str], Stepper]) -> Setup:
    """One that shares nothing with the run, and never waits for other ranks."""

    def make_updater(module: nn.Module, name: str, lr: float | None) -> Updater:
        stepper = make_stepper(module, name)
        guard = UpdateGuard(stepper.flat, 0, None, _ignore) if setup.guarded else None
        return Updater(name, module, stepper, guard, policy, Ranks())

    return dataclasses.replace(
        setup,
        policy=policy,
        rng=np.random.default_rng(0),
        progress=Progress(setup.progress.total_steps),
        ranks=Ranks(),
        warn=_ignore,
        reserve=Reservations(),
        make_updater=make_updater,
        updaters=[],
    )


def _ignore(_: Any) -> None:
    pass


def _gradients(flat: FlatParameters, whose: str = "") -> dict[str, np.ndarray]:
    return {f"the gradient of {whose}{name}": np.array(p.grad.numpy()) for name, p in flat.named.items()}  # type: ignore[union-attr]
