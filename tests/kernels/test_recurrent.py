"""The kernels of the MLP with memory against torch."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.collect.rollout import Batch
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.kernels.recurrent_backend import RecurrentBackend
from rlrun.models.recurrence import RecurrentMlp, RecurrentPolicy
from rlrun.models.sequences import MEMORY, PLACE, single_steps
from rlrun.optim.parameters import FlatParameters

OBSERVATIONS = spaces.Dict(x=spaces.Box(-9, 9, (3,)), i=spaces.Discrete(3, start=1), b=spaces.Box(0, 255, (2,), "u1"))


@settings(max_examples=25)
@given(
    kind=st.sampled_from(["lstm", "gru"]),
    width=st.sampled_from([1, 5, 16, 37]),
    hidden=st.sampled_from([[], [7], [16, 9]]),
    critic=st.booleans(),
    actions=st.sampled_from([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]),
    rows=st.integers(1, 90),
    seed=st.integers(0, 99),
)
def test_actions_states_losses_and_gradients_are_torchs(kind, width, hidden, critic, actions, rows, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    spec = PolicySpec(OBSERVATIONS, actions)
    policy = RecurrentPolicy(spec, RecurrentMlp(spec, hidden, "tanh", critic, kind, width), 0.0, True, 64)
    flat = FlatParameters(policy)
    objective = Objective(0.2, 0.5, 0.01)
    ours, theirs = RecurrentBackend(policy, flat, objective), TorchBackend(policy, flat, objective)

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    obs = {"obs.x": normal(rows, 3), "obs.i": rng.integers(1, 4, rows), "obs.b": rng.integers(256, size=(rows, 2))}
    obs["obs.b"] = obs["obs.b"].astype(np.uint8)
    obs[MEMORY] = normal(rows, policy.memory_size)
    obs[PLACE] = rng.permutation(rng.choice([1, 2], rows, p=[0.7, 0.3]).cumsum())
    mask = (rng.random((rows, 3)) < 0.5) | [True, False, False] if spec.actions.num_choices else None
    for _ in range(2):  # the second time, whatever the kernels keep of the weights is stale
        flat.weights.data += 0.2 * torch.randn_like(flat.weights)
        policy.observe({"obs.x": 2 * normal(9, 3)}, lambda sums: sums)
        ours.refresh()
        noise = spec.actions.noise(rng, rows)
        acted = theirs.act(single_steps(obs), mask, noise)
        for found, expected in zip(ours.act(single_steps(obs), mask, noise), acted, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
        batch = Batch(obs, mask, acted[0], acted[1], normal(rows), normal(rows) if critic else None)
        index = rng.permutation(rows)[: rows - rows // 5]
        expected = theirs.gradients(batch, index)
        gradient = flat.gradients.clone()
        assert ours.gradients(batch, index) == pytest.approx(expected, rel=1e-3, abs=1e-4)
        np.testing.assert_allclose(flat.gradients, gradient, rtol=1e-3, atol=1e-4 * max(1, gradient.abs().max()))
