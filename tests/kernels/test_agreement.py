"""The kernels against the torch reference, over networks, spaces and objectives."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import OVERFLOWS, Objective
from rlrun.collect.rollout import Batch
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.kernels.backend import HeadBackend
from rlrun.kernels.mlp_backend import MlpBackend
from rlrun.models.mlp import Mlp
from rlrun.models.policy import FlatPolicy
from rlrun.optim.parameters import FlatParameters

VECTOR = spaces.Box(-3, 3, (4,))
OBSERVATIONS = [
    VECTOR,
    spaces.Box(-3, 3, ()),
    spaces.Box(-3, 3, (3, 31)),
    spaces.Box(0, 255, (2, 3), np.uint8),
    spaces.Discrete(5, start=-2),
    spaces.Dict(
        a=spaces.Tuple([spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]), VECTOR]),
        b=spaces.MultiBinary(3),
    ),
]
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "wide": spaces.Discrete(37),
    "multi": spaces.MultiDiscrete([2, 5, 1]),
    "binary": spaces.MultiBinary(3),
    "box": spaces.Box(-1, 1, (6,)),
}
# Objectives, and whether there is a critic.
ALGORITHMS = {
    "reinforce": (Objective(None, 0.5, 0.0), False),
    "a2c": (Objective(None, 0.25, 0.05), True),
    "ppo": (Objective(0.2, 0.5, 0.01), True),
}


class Pair:
    """Both back ends on one policy with random weights, and a batch that it has played."""

    def __init__(
        self,
        algorithm="ppo",
        actions="discrete",
        observations=VECTOR,
        hidden=(8,),
        activation="tanh",
        rows=9,
        masked=False,
        normalize=False,
        seed=0,
        kernels=MlpBackend,
    ):
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        objective, critic = ALGORITHMS[algorithm]
        spec = PolicySpec(observations, ACTIONS[actions])
        self.policy = FlatPolicy(spec, Mlp(spec, hidden, activation, critic), 0.0, normalize)
        self.flat = FlatParameters(self.policy)
        for parameter in self.policy.parameters():
            parameter.data.normal_(0, 1 / math.sqrt(max(parameter.shape[-1], 4)))
        self.reference = TorchBackend(self.policy, self.flat, objective)
        self.kernels = kernels(self.policy, self.flat, objective)

        observations.seed(seed)
        samples = [observations.sample() for _ in range(rows)]
        leaves = spec.observations.leaves.items()
        self.obs = {name: np.array([leaf.find(s) for s in samples], leaf.dtype) for name, leaf in leaves}
        # Narrow statistics, so that some features reach the normaliser's bound.
        self.policy.observe({name: array / 5 for name, array in self.obs.items()}, lambda sums: sums)
        self.kernels.refresh()
        self.mask = None
        if masked and spec.actions.sizes:
            legal = [rng.random((rows, size)) for size in spec.actions.sizes]
            self.mask = np.concatenate([(g > 0.5) | (g == g.max(1, keepdims=True)) for g in legal], 1)
        self.noise = spec.actions.noise(rng, rows)
        taken, log_probs, _ = self.reference.act(self.obs, self.mask, self.noise)
        drift, advantages, targets = rng.standard_normal((3, rows), np.float32)
        self.batch = Batch(self.obs, self.mask, taken, log_probs + drift / 3, advantages, targets if critic else None)
        self.index = rng.permutation(rows)[: rows - rows // 4]

    def results(self, **changes):
        batch = dataclasses.replace(self.batch, **changes)
        for backend in (self.reference, self.kernels):
            self.flat.gradients.fill_(7)
            yield backend.gradients(batch, self.index), self.flat.gradients.numpy().copy()

    def assert_same_gradients(self, **changes):
        (expected, expected_gradient), (losses, gradient) = self.results(**changes)
        assert losses.keys() == expected.keys()
        np.testing.assert_allclose([losses[k] for k in expected], list(expected.values()), rtol=1e-4, atol=2e-5)
        np.testing.assert_allclose(gradient, expected_gradient, atol=3e-5 * np.abs(expected_gradient).max() + 1e-7)
        return losses


cases = st.fixed_dictionaries(
    {
        "observations": st.sampled_from(OBSERVATIONS),
        "hidden": st.lists(st.integers(1, 100) | st.just(64), max_size=3),
        "activation": st.sampled_from(["tanh", "relu"]),
        "rows": st.integers(1, 9) | st.integers(60, 200),
        "masked": st.booleans(),
        "normalize": st.booleans(),
        "kernels": st.sampled_from([MlpBackend, HeadBackend]),
        "seed": st.integers(0, 10**6),
    }
)


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(cases)
def test_actions_losses_and_gradients_agree(algorithm, actions, case):
    pair = Pair(algorithm, actions, **case)
    for noise in (pair.noise, None):
        acted, expected = (backend.act(pair.obs, pair.mask, noise) for backend in (pair.kernels, pair.reference))
        for ours, theirs in zip(acted, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, strict=True)
    pair.assert_same_gradients()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_huge_log_ratios_are_clamped_and_counted(algorithm):
    pair = Pair(algorithm)
    old = pair.batch.log_probs.copy()
    old[pair.index[:4]] += [89, 89, -89, -89]
    advantages = pair.batch.advantages.copy()
    advantages[pair.index[:4]] = [1, -1, 1, -1]
    assert pair.assert_same_gradients(log_probs=old, advantages=advantages)[OVERFLOWS] == 2


def test_log_std_is_bounded_and_learns_only_inside_its_bounds():
    pair = Pair("a2c", "box")
    pair.policy.head.log_std.data.copy_(torch.tensor([-110, -5, 0, 2, 2.5, 80]))
    pair.assert_same_gradients()
    assert (pair.policy.head.log_std.grad != 0).tolist() == [False, True, True, True, False, False]


def test_a_masked_logit_is_never_chosen_and_gets_no_gradient():
    pair = Pair("a2c", hidden=())
    last = pair.policy.network.actor[-1]
    last.weight.data.zero_()
    last.bias.data.copy_(torch.tensor([0, 50, 0]))
    mask = np.tile([True, False, True], (9, 1))
    actions = pair.kernels.act(pair.obs, mask, pair.noise)[0]
    assert set(actions.ravel()) == {0, 2}
    assert pair.assert_same_gradients(masks=mask, actions=actions)["entropy"] == pytest.approx(0.693147)
    assert last.bias.grad[1] == 0


@pytest.mark.parametrize("rows", [2, 70])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("actions", ["discrete", "binary", "box"])
def test_a_nan_in_any_parameter_reaches_the_guards(actions, activation, rows):
    pair = Pair("ppo", actions, hidden=(20, 20), activation=activation, rows=rows)
    for name, parameter in pair.policy.named_parameters():
        values = parameter.detach().view(-1)
        before, values[-1] = values[-1].item(), math.nan
        pair.kernels.refresh()
        _, log_probs, estimates = pair.kernels.act(pair.obs, None, pair.noise)
        assert np.isnan(estimates if "critic" in name else log_probs).all(), name
        losses = pair.kernels.gradients(pair.batch, pair.index)
        assert math.isnan(losses["value" if "critic" in name else "policy"]), name
        values[-1] = before
    pair.assert_same_gradients()


@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
@pytest.mark.parametrize("column", ["advantages", "targets"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_bad_number_in_the_batch_reaches_the_loss(algorithm, column, bad):
    pair = Pair(algorithm)
    values = getattr(pair.batch, column).copy()
    values[pair.index[0]] = bad
    for losses, _ in pair.results(**{column: values}):
        assert not math.isfinite(losses["total"])


def test_tanh_is_as_exact_as_float32_allows():
    pair = Pair(observations=spaces.Box(-1, 1, (1,)), hidden=(1,))
    for name, parameter in pair.policy.network.critic.named_parameters():
        parameter.data.fill_("weight" in name)
    magnitudes = np.concatenate([np.linspace(0, 12, 100_000), np.logspace(-30, 38, 1000), [np.inf]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    values = pair.kernels.act({"obs": x[:, None]}, None, None)[2]
    np.testing.assert_allclose(values, np.tanh(x.astype(np.float64)), rtol=5e-7)
    assert np.abs(values).max() == 1


def test_a_legal_logit_of_minus_infinity_beats_a_masked_one():
    pair = Pair(hidden=())
    pair.policy.network.actor[-1].bias.data.fill_(-math.inf)
    pair.kernels.refresh()
    for backend in (pair.kernels, pair.reference):
        assert (backend.act(pair.obs, np.tile([False, False, True], (9, 1)), pair.noise)[0] == 2).all()


def test_wrong_sizes_never_reach_the_kernels():
    pair = Pair()
    with pytest.raises(ValueError, match="shape"):
        pair.kernels.act({"obs": np.zeros((9, 3), np.float32)}, None, None)
    with pytest.raises(ValueError, match="shape"):
        pair.kernels.act(pair.obs, np.ones((8, 3), bool), None)
    with pytest.raises(IndexError):
        pair.kernels.gradients(pair.batch, np.array([9]))
    with pytest.raises(IndexError):
        pair.kernels.gradients(dataclasses.replace(pair.batch, actions=pair.batch.actions + 3), pair.index)
