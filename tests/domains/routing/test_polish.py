from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rlrun.domains.routing.checker import verify
from rlrun.domains.routing.polish import polish
from rlrun.envs.routing.embedding import embed, policy_points
from rlrun.envs.routing.files import read_instance
from rlrun.envs.routing.instance import Instance
from tests.domains.routing.truth import nearest_neighbour_tours


def random_instance(seed, count, capacity=None, grid=100):
    rng = np.random.default_rng(seed)
    points = rng.integers(grid, size=(count, 2)).astype(float)
    ids = tuple(range(1, count + 1))
    if capacity is None:
        return Instance("random", ids, "EUC_2D", points)
    demands = np.r_[0.0, rng.integers(0, min(capacity, 9) + 1, count - 1)]
    return Instance("random", ids, "EUC_2D", points, demands=demands, capacity=capacity)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.integers(0, 999),
    st.integers(2, 30),
    st.sampled_from([None, 1, 9, 20, 500]),
    st.sampled_from([1, 3, 100]),
)
def test_polish_keeps_a_solution_valid_and_no_worse(seed, count, capacity, grid):
    instance = random_instance(seed, count, capacity, grid)
    tours = nearest_neighbour_tours(instance, np.arange(1, count))
    verify(instance, instance.solution(tours[-1]))
    polished = instance.solution(polish(instance, tours, rounds_per_node=2))
    verify(instance, polished)
    assert polished.cost <= instance.costs(tours).min()


@pytest.mark.parametrize("seed", range(5))
def test_polish_finds_what_brute_force_finds(seed):
    instance = random_instance(seed, 8)
    every_tour = np.array([(0, *rest) for rest in permutations(range(1, 8))])
    assert instance.costs(polish(instance, every_tour[:1])) == instance.costs(every_tour).min()


@pytest.mark.parametrize(
    ("file", "optimum"),
    [("tsplib/burma14.tsp", 3323), ("tsplib/gr17.tsp", 2085), ("cvrplib/E-n22-k4.vrp", 375)],
)
def test_polish_reaches_published_optima(shared_data, file, optimum):
    instance = read_instance(shared_data / file)
    assert instance.costs(polish(instance, nearest_neighbour_tours(instance, np.array([1])))) == optimum


def test_nearest_neighbour_goes_home_when_nothing_fits():
    points = np.array([[0.0, 0], [1, 0], [2, 0], [4, 0]])
    instance = Instance("line", (1, 2, 3, 4), "EUC_2D", points, demands=np.array([0.0, 2, 2, 1]), capacity=3)
    assert nearest_neighbour_tours(instance, np.array([1])).tolist() == [[0, 1, 3, 0, 2]]


@pytest.mark.parametrize("count", [1, 2, 3, 40, 520])
@pytest.mark.parametrize("height", [0, 1])
def test_a_planar_matrix_is_embedded_exactly(count, height):
    points = np.random.default_rng(0).random((count, 2)) * [1, height]
    embedded = embed(cdist(points, points))
    np.testing.assert_allclose(cdist(embedded, embedded), cdist(points, points), atol=1e-6)


def test_policy_points_keep_their_shape_in_the_unit_square():
    instance = Instance("wide", (1, 2), "EUC_2D", np.array([[100.0, 10], [500, 110]]))
    assert policy_points(instance).tolist() == [[0, 0.375], [1, 0.625]]
    same_place = Instance("dot", (1, 2, 3), "EXPLICIT", matrix=np.zeros((3, 3)))
    assert (policy_points(same_place) == 0.5).all()
