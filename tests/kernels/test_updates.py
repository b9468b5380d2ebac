"""Whole passes of updates in one kernel, against the loop that takes them one at a time."""

import dataclasses
import json
import math

import numpy as np
import pytest
import torch

from rlrun.algos.algorithm import Progress, Setup
from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.algos.policy_gradient import Passes, PolicyGradient
from rlrun.algos.ranks import Ranks
from rlrun.algos.updater import Updater
from rlrun.config.compose import compose
from rlrun.guards.updates import UpdateGuard
from rlrun.kernels.mlp_backend import MlpBackend
from rlrun.models.distributions import LOG_STD_MAX
from rlrun.training.assembly.optimizers import build_stepper
from tests.kernels.test_agreement import Pair


class Learning:
    """PPO on a fixed batch, which notes the minibatches whose gradients Python has asked for."""

    def __init__(self, backend, optim, target_kl=None, entropy_coef=0.01):
        pair = Pair(actions="box", rows=50)
        self.batch, self.policy, self.warnings, self.in_python = pair.batch, pair.policy, [], 0

        def make_updater(module, name, lr):
            stepper = build_stepper(optim, module)
            guard = UpdateGuard(stepper.flat, 100, None, self.warnings.append)
            return Updater(name, module, stepper, guard, pair.policy, Ranks())

        self.rng = np.random.default_rng(0)
        unused = dict.fromkeys(["models", "device", "warn", "reserve", "files"])
        given = {"rng": self.rng, "gamma": 1, "progress": Progress(1), "ranks": Ranks(), "guarded": True}
        setup = Setup(pair.policy, make_updater=make_updater, **given, **unused)
        objective = Objective(0.2, 0.5, entropy_coef)
        self.algorithm = PolicyGradient(setup, None, objective, Passes(3, 16, target_kl), None, backend)
        self.updater, usual = self.algorithm.updater, self.algorithm.backend.gradients

        def counted(*arguments):
            self.in_python += 1
            return usual(*arguments)

        self.algorithm.backend.gradients = counted

    def learn(self, **changes):
        self.algorithm.update(dataclasses.replace(self.batch, **changes))
        return self.updater.finish("")


def both(*overrides, **settings):
    optim = compose(["optim.lr=3e-3", *overrides], []).config.optim
    return [Learning(backend, optim, **settings) for backend in (TorchBackend, MlpBackend)]


def assert_same_learning(reference, kernels, **changes):
    assert kernels.learn(**changes) == pytest.approx(reference.learn(**changes), rel=1e-3, abs=1e-5)
    assert kernels.updater.updates == reference.updater.updates
    assert kernels.rng.bit_generator.state == reference.rng.bit_generator.state
    steppers = kernels.updater.stepper, reference.updater.stepper
    torch.testing.assert_close(*(stepper.flat.weights for stepper in steppers), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(*(s.optimizer.state_dict()["state"] for s in steppers), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("optim", ["adamw", "lion", "hybrid"])
@pytest.mark.parametrize(
    "settings", [["optim.max_grad_norm=null"], ["optim.weight_decay=0.3", "optim.part_lr.critic=0.01"]]
)
def test_weights_state_and_metrics_are_those_of_torch(optim, settings):
    reference, kernels = both(f"optim={optim}", *settings)
    for _ in range(2):
        assert_same_learning(reference, kernels)
    assert (reference.in_python, kernels.in_python) == (24, 0)


def test_it_stops_at_the_same_update_for_the_kl():
    reference, kernels = both("optim.lr=0.02", target_kl=0.09)
    assert_same_learning(reference, kernels)
    assert 0 < kernels.updater.updates < 12


@pytest.mark.parametrize("bad", [math.nan, -1e25], ids=["skipped", "overflowing"])
def test_only_a_bad_minibatch_goes_through_python(bad):
    reference, kernels = both()
    advantages = reference.batch.advantages.copy()
    advantages[:1] = bad
    assert_same_learning(reference, kernels, advantages=advantages)
    assert kernels.updater.guard.skipped == (3 if math.isnan(bad) else 0)
    assert 0 < kernels.in_python <= 3
    assert [record.message for record in kernels.warnings] == [record.message for record in reference.warnings]


def test_the_deviation_stays_within_its_bounds():
    kernels = both("optim.lr=0.5", entropy_coef=1000.0)[1]
    kernels.learn()
    assert kernels.policy.head.log_std.max() == LOG_STD_MAX


def test_it_steps_aside_for_other_optimizers_and_hooks():
    own = both("optim=custom", "optim.id=SGD")[1]
    hooked = both("optim=lion")[1]
    hooked.updater.stepper.optimizer.register_step_pre_hook(lambda *_: None)
    for learning in (own, hooked):
        learning.learn()
        assert learning.in_python == 12


def test_a_hybrid_run_goes_on_in_torch(train, cli):
    run = train("optim=hybrid", "env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=2", "total_steps=64")
    assert cli("resume", run.dir, "total_steps=96", "trainer.backend=torch").returncode == 0
    stored = torch.load(run.dir / "checkpoints" / "last.ckpt", weights_only=True)
    assert {state["step"] for state in stored["optimizer_states"][0]["optimizers"][0]["state"].values()} == {6}
    assert json.loads((run.dir / "run.json").read_text())["hardware"]["backend"] == "torch"
