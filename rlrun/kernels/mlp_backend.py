"""The back end whose kernels run the whole MLP, and whole passes of updates on it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.algos.updater import Updater
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.spaces.observations import Arrays
from rlrun.kernels import passes
from rlrun.kernels.backend import KernelBackend
from rlrun.kernels.layers import BLOCK
from rlrun.kernels.mlp import CompiledMlp, MlpInputs, dense_layers, fitted
from rlrun.kernels.optimizers import SEGMENT, OptimizerState, is_covered
from rlrun.kernels.rows import LOSSES, scratch_size
from rlrun.models.mlp import Mlp
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters

_BUNDLE_ROWS = 65_536  # of one compiled call, which a signal has to wait for
_NO_INPUTS = np.empty((0, 0), np.float32)
_NO_SEGMENTS = np.empty(0, SEGMENT)


class MlpBackend(KernelBackend):
    """Kernels act, compute gradients and, unless `takes_steps` is turned off, take a built-in optimizer's steps."""

    runs_network = True

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        network = policy.network
        assert isinstance(network, Mlp)
        super().__init__(policy, flat, objective)
        self.takes_steps = True
        self._act = passes.compiled(passes.mlp_act)
        self._features = features = MlpInputs(policy)
        self._has_critic = network.critic is not None
        towers = [dense_layers(network.actor, self._layout.num_outputs)]
        if network.critic is not None:
            towers.append(dense_layers(network.critic, 1))
        mlp = CompiledMlp(towers, flat.weights, features.width, BLOCK, reserved=scratch_size(self._layout))
        # The first arguments of every kernel that runs this policy.
        self.shared = self._head, mlp.weights, mlp.scratch, mlp.layers, mlp.depths[0], features.scaling
        self._batch_inputs = _NO_INPUTS
        self._new_weights = True
        self._optimizer: OptimizerState | None = None

    def refresh(self) -> None:
        """See `Actor`."""
        super().refresh()
        self._batch_inputs = _NO_INPUTS
        self._new_weights = True
        self._features.refresh()

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """See `Actor`."""
        inputs = self._features.unscaled(obs)
        choosing = self._choosing(len(inputs), mask, noise)
        values = np.zeros(len(inputs), np.float32)
        self._act(*self.shared, inputs, *choosing, values, self._new_weights)
        self._new_weights = False
        return self._acted(choosing, values)

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """See `Backend`."""
        # No KL is within this limit, so the kernel stops before its first step.
        sums = self._update(batch, [index], _NO_SEGMENTS, math.inf, max_kl=-math.inf)[2]
        return self._losses(sums[LOSSES + 1 :], batch)

    def update_minibatches(
        self, updater: Updater, batch: Batch, minibatches: Iterator[np.ndarray], max_kl: float
    ) -> Iterator[np.ndarray]:
        """See `Backend`."""
        stepper = updater.stepper
        if not (self.takes_steps and updater.ranks.size == 1 and is_covered(stepper)):
            yield from minibatches
            return
        if self._optimizer is None or self._optimizer.stepper is not stepper:
            self._optimizer = OptimizerState(stepper)
        state = self._optimizer
        max_norm = math.inf if stepper.max_grad_norm is None else float(stepper.max_grad_norm)
        # With a limit on the KL, an epoch's order is drawn only once that epoch is reached.
        for waiting in _bundles(minibatches, len(batch) if max_kl < math.inf else _BUNDLE_ROWS):
            while waiting:
                updater.begin()
                taken, too_far, sums = self._update(batch, waiting, state.segments(), max_norm, max_kl)
                state.count(taken)
                updater.updates += taken
                if taken or too_far:
                    updater.tally(self._losses(sums[:LOSSES], batch), float(sums[LOSSES]), taken + too_far)
                if too_far:
                    return
                yield from waiting[taken : taken + 1]  # not finite, which the guards look into
                waiting = waiting[taken + 1 :]

    def _update(
        self, batch: Batch, minibatches: list[np.ndarray], segments: np.ndarray, max_norm: float, max_kl: float
    ) -> tuple[int, bool, np.ndarray]:
        """What `passes.mlp_update` returns, and its `sums`."""
        if batch is not self._batch:
            assert self._has_critic or batch.targets is None
            self.refresh()
            self._batch_inputs = fitted(self._features.unscaled(batch.obs), (len(batch), self._features.width))
        edges = np.array([0, *itertools.accumulate(map(len, minibatches))], np.intp)
        *scoring, _ = self._scoring(batch, np.concatenate(minibatches))
        sums = np.zeros(2 * LOSSES + 1)
        arguments = *self.shared, self._batch_inputs, *scoring, sums, edges, segments, max_norm, max_kl
        taken, too_far = passes.compiled(passes.mlp_update)(*arguments)
        return taken, too_far, sums


def _bundles(minibatches: Iterator[np.ndarray], rows: int) -> Iterator[list[np.ndarray]]:
    """Successive minibatches, as soon as they hold `rows` together."""
    bundle: list[np.ndarray] = []
    held = 0
    for index in minibatches:
        bundle.append(index)
        held += len(index)
        if held >= rows:
            yield bundle
            bundle = []
            held = 0
    yield bundle
