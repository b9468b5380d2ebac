import numpy as np
import pytest
import torch

from rlrun.config.compose import compose
from rlrun.envs.routing.cvrp import CVRP, cvrp_nodes
from rlrun.envs.routing.tsp import TSP

BOX = np.array([[0.0, 0], [0.3, 0], [0.3, 0.4], [0, 0.4]])


def play(problem, nodes, actions):
    """The return, each step's mask, and whether the solution was complete after each."""
    state, total, masks, ends = problem.start(nodes[None], 1), 0.0, [], []
    for action in actions:
        masks.append(problem.observe(state)["action_mask"][0, 0].int().tolist())
        state, reward, done = problem.step(state, torch.tensor([[action]]))
        total += reward.item()
        ends.append(done.item())
    return total, masks, ends


def test_a_tsp_return_is_minus_the_closed_length():
    total, masks, ends = play(TSP(4), torch.tensor(BOX), [2, 0, 1, 3])
    assert total == pytest.approx(-(0.5 + 0.3 + 0.5 + 0.3))
    assert masks[2] == [0, 1, 0, 1]
    assert ends == [False, False, False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_demand_that_exactly_fills_the_vehicle_is_accepted(dtype):
    nodes = torch.tensor(cvrp_nodes(BOX, np.array([27, 3, 4]) / 30), dtype=dtype)
    total, masks, ends = play(CVRP(3), nodes, [1, 2, 0, 3])
    assert masks == [[0, 1, 1, 1], [1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]
    assert total == pytest.approx(-(0.3 + 0.4 + 0.5 + 0.4 + 0.4))
    assert ends == [False, False, False, True]


def test_one_unit_too_many_is_refused_at_a_large_capacity():
    nodes = torch.tensor(cvrp_nodes(BOX, np.array([6e9, 4e9, 4e9 + 1]) / 1e10))
    assert play(CVRP(3), nodes, [1, 2])[1][1] == [1, 0, 1, 0]


def test_the_standard_sets_are_those_of_kool_et_al():
    assert TSP(20).test_set(1)[0, 0].tolist() == pytest.approx([0.19151945, 0.62210877])
    rng = np.random.RandomState(1234)
    depots, customers = rng.uniform(size=(10000, 2)), rng.uniform(size=(10000, 20, 2))
    demands = rng.randint(1, 10, size=(10000, 20))
    nodes = CVRP(20).test_set(3)
    assert (nodes[:, 0, :2] == depots[:3]).all() and (nodes[:, 1:, :2] == customers[:3]).all()
    np.testing.assert_allclose(nodes[:, 1:, 2] * 30, demands[:3])


def test_the_eight_symmetries_differ_and_keep_distances_and_demands():
    nodes = torch.tensor(CVRP(5).generate(1, np.random.default_rng(0)))
    versions = CVRP(5).symmetries(nodes)
    assert len({version.numpy().tobytes() for version in versions}) == 8
    for version in versions:
        torch.testing.assert_close(torch.pdist(version[0, :, :2]), torch.pdist(nodes[0, :, :2]))
        assert torch.equal(version[..., 2:], nodes[..., 2:])


@pytest.mark.parametrize("size", [20, 50, 100])
@pytest.mark.parametrize("problem", ["tsp", "cvrp"])
def test_the_papers_recipes(problem, size):
    kool, pomo = (compose([f"experiment={paper}_{problem}{size}"]).config for paper in ("kool", "pomo"))
    for config in (kool, pomo):
        assert (config.env.name, config.env.num_nodes) == (problem, size)
        assert (config.model.embed_dim, config.model.coordinates, config.optim.lr) == (128, 0, 1e-4)
        assert config.algo.clip_range is None
    assert (kool.algo.baseline, kool.env.num_starts, kool.model.num_layers) == ("greedy_rollout", 1, 3)
    assert (pomo.algo.baseline, pomo.env.num_starts, pomo.model.num_layers) == ("starts_mean", size, 6)
