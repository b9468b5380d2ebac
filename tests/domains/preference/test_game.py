import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import entropy

from rlrun.domains.preference.game import cyclic_game
from tests.domains.preference import truth

# Rock-paper-scissors with margins a, b, c has the equilibrium (b, c, a) / (a + b + c).
RING = np.array([[0.5, 0.9, 0.3], [0.1, 0.5, 0.6], [0.7, 0.4, 0.5]])
RING_NASH = np.array([0.1, 0.2, 0.4]) / 0.7


def test_the_solvers_find_the_closed_form_of_a_ring():
    assert truth.nash(RING) == pytest.approx(RING_NASH)
    assert truth.equilibrium(RING, 1e-4, 0.0) == pytest.approx(RING_NASH, abs=1e-3)


def test_a_full_mixture_gives_the_soft_best_response_to_the_reference():
    reference = np.array([0.5, 0.3, 0.2])
    expected = softmax(np.log(reference) + RING @ reference / 0.1)
    assert truth.equilibrium(RING, 0.1, 1.0, reference) == pytest.approx(expected)


def test_bradley_terry_recovers_the_rewards_behind_a_transitive_game():
    rewards = np.array([1.0, -0.25, -0.75])
    assert truth.bradley_terry(expit(rewards[:, None] - rewards)) == pytest.approx(rewards, abs=1e-5)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 4), st.integers(3, 7), st.integers(0, 1000))
def test_the_sparse_measures_match_dense_ones(prompts, responses, seed):
    game = cyclic_game(prompts, responses, seed)
    logs = [game.log_softmax(row) for row in np.random.default_rng(seed).normal(size=(2, prompts * responses))]
    policy, other = np.exp(logs)
    rows = list(zip(truth.matrices(game), policy.reshape(prompts, -1), other.reshape(prompts, -1), strict=True))
    assert game.total(policy) == pytest.approx(1.0)
    assert game.win_rate(policy, other) == pytest.approx([p @ matrix @ q for matrix, p, q in rows])
    assert game.exploitability(policy) == pytest.approx([truth.exploitability(m, p) for m, p, _ in rows])
    assert game.kl(*logs) == pytest.approx([entropy(p, q) for _, p, q in rows])


def test_the_generated_game_is_cyclic_and_unequal():
    game = cyclic_game(4, 3, seed=0)
    for matrix in truth.matrices(game):
        assert (matrix.min(axis=1) < 0.5).all()
        assert truth.total_variation(truth.nash(matrix), np.full(3, 1 / 3)) > 0.15
    assert game.exploitability(np.concatenate([truth.nash(m) for m in truth.matrices(game)])).max() < 1e-9
