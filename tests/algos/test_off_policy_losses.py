"""SAC's and DQN's losses against values worked by hand, and the kernels against torch."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import rlrun
from rlrun.models.squashed import SquashedGaussian
from tests.algos.replay_toys import assembled, env

LINEAR = ["model.hidden_sizes=[]", "model.normalize_obs=false", "trainer.backend=torch"]


@torch.no_grad()
def put(layer, weight, bias):
    layer.weight.copy_(torch.tensor(weight))
    layer.bias.copy_(torch.tensor(bias))


def column(*values):
    return {"obs": torch.tensor(values)[:, None]}


def test_dqn_lets_the_network_choose_a_legal_action_and_the_target_value_it():
    with assembled("algo=dqn", *LINEAR, *env("Steady")) as module:
        dqn = module.algorithm()
    put(dqn.policy.network.actor[0], [[1.0], [2.0], [3.0]], [0.0] * 3)
    put(dqn.target.module.network.actor[0], [[8.0], [4.0], [100.0]], [0.0] * 3)
    batch = rlrun.Transitions(
        obs=column(1.0, 0.5),
        masks=None,
        actions=torch.tensor([[0], [1]]),
        rewards=torch.tensor([1.0, 0.5]),
        discounts=torch.tensor([0.5, 0.0]),
        next_obs=column(1.0, 1.0),
        next_masks=torch.tensor([[True, True, False]] * 2),
    )
    loss, q = dqn.loss(batch)
    # Both values are 1. The targets are 1 + 0.5 × 4 and 0.5, so the Huber terms are 2 - 0.5 and 0.5² / 2.
    assert (loss.item(), q) == ((1.5 + 0.125) / 2, 1.0)


def test_sacs_losses():
    with assembled("algo=sac", "model.init_log_std=0", *LINEAR, *env("Aim")) as module:
        sac = module.algorithm()
    put(sac.policy.network.actor[0], [[0.0], [0.0]], [0.0, math.log(0.5)])
    for critics, scale in ((sac.critics, 1.0), (sac.targets.module, 10.0)):
        put(critics[0].network.layers[0], [[scale, scale]], [0.0])  # obs + action
        put(critics[1].network.layers[0], [[2 * scale, 0.0]], [0.0])  # 2 obs
    one = torch.ones(1)
    batch = rlrun.Transitions(column(1.0), None, torch.tensor([[0.5]]), one, 0.9 * one, column(0.25), None)
    noise = torch.tensor([[2 * math.atanh(0.6)]])  # the action 0.6, where tanh has the slope 0.64
    log_prob = -0.5 * noise.item() ** 2 - math.log(0.5 * math.sqrt(2 * math.pi)) - math.log(0.64)
    target = 1 + 0.9 * (min(8.5, 5.0) - 0.2 * log_prob)
    loss, q = sac.critic_loss(batch, noise, 0.2)
    assert (loss.item(), q) == pytest.approx((((1.5 - target) ** 2 + (2 - target) ** 2) / 2, 1.75))
    loss, entropy = sac.policy_loss(batch, noise, 0.2)
    assert (loss.item(), entropy) == pytest.approx((0.2 * log_prob - min(1.6, 2.0), -log_prob), rel=1e-5)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_one_update_moves_the_temperature_and_the_targets_as_stated(backend):
    plain = ["optim=custom", "optim.id=torch.optim:SGD", "optim.lr=0.1", f"trainer.backend={backend}"]
    with assembled(
        "algo=sac", *env("Aim"), *plain, "algo.learning_starts=0", "algo.tau=0.25", "algo.temperature=1"
    ) as module:
        sac = module.algorithm()
        before = sac.targets.weights.clone()
        module.iterate()
    assert sac.log_temperature.item() == pytest.approx(-0.1 * (module.learnt["policy"]["train/entropy"] + 1))
    after = sac.critic_updater.stepper.flat.weights.detach()
    assert not after.equal(before)
    torch.testing.assert_close(sac.targets.weights, 0.75 * before + 0.25 * after)


def test_the_squashed_density_is_torchs():
    mean, log_std, noise = 0.5 * torch.randn(3, 20, 2, generator=torch.Generator().manual_seed(0))
    actions, log_probs = SquashedGaussian(mean, log_std).draw(noise)
    expected = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(actions).sum(1)
    for found in (log_probs, SquashedGaussian(mean, log_std).log_prob(actions)):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert SquashedGaussian(mean + 50, log_std).draw(noise)[1].isfinite().all()


@pytest.mark.parametrize(
    "case",
    [
        ["algo=sac", "env=pendulum", "model.normalize_obs=true", "model.init_log_std=2"],
        ["algo=sac", "env.id=LunarLanderContinuous-v3", "model.activation=tanh"],
        ["algo=sac", *env("Aim", "pixels=true"), "model.hidden_sizes=[]"],
        ["algo=dqn", *env("Counter"), "model.normalize_obs=true", "algo.target_every=3"],
        ["algo=dqn", "model.hidden_sizes=[130,145]", "algo.minibatch_size=35"],
        ["algo=dqn", "env.id=Taxi-v4", "model.activation=tanh"],
    ],
    ids=["sac", "two actions", "bytes", "masks", "wide", "indices"],
)
def test_the_kernels_learn_what_torch_does(case):
    small = ["model.hidden_sizes=[19,7]", "algo.minibatch_size=13", "algo.learning_starts=16", "algo.rollout_steps=8"]
    plain = ["optim=custom", "optim.id=torch.optim:SGD", "optim.lr=0.01", "algo.updates_per_step=0.5"]
    results = []
    for backend in ("torch", "numba"):
        with assembled(*small, *plain, *case, f"trainer.backend={backend}") as module:
            for _ in range(4):
                module.iterate()
        weights = [updater.stepper.flat.weights.detach().numpy() for updater in module.updaters]
        results.append((np.concatenate(weights), module.learnt["policy"]))
    np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-4)
    assert results[0][1] == pytest.approx(results[1][1], rel=1e-3, abs=1e-5) and "loss/q" in results[0][1]
