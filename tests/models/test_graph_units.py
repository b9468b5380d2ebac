"""The units of a graph's features and rewards leave the graph model's learning as it is."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlrun.algos.ranks import Ranks
from rlrun.config.compose import compose
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.models.graph_edges import edge_features
from rlrun.models.graph_policy import GraphPolicy, GraphSize
from tests import graph_toys, toys
from tests.algos.test_units import learnt

TOYS = Path(__file__).with_name("graph_unit_toys.py")
MODEL = " ".join(graph_toys.TINY)
ENV = f"{MODEL} env=gym env.id={TOYS}:Rounds env.num_envs=4 algo.rollout_steps=10"
PROBLEM = f"{MODEL} env=problem env.id={TOYS}:Errands env.num_nodes=5 env.num_envs=4 env.num_starts=2"
PROBLEM += " optim.warmup_iterations=0"
CASES = {
    "ppo": ENV,
    "ppo on a Graph": f"{ENV} env.kwargs.sparse=true",
    "a2c": f"{ENV} algo=a2c algo.rollout_steps=5",
    "reinforce": f"{ENV} algo=reinforce",
    "two agents": f"{ENV} env=pettingzoo env.id={TOYS}:TwoRounds",
    "problem, ppo": PROBLEM,
    "problem, ppo with a critic": f"{PROBLEM} algo.baseline=critic",
    "problem of several sizes, a2c": f"{PROBLEM} algo=a2c env.kwargs.mixed=true",
    "problem, no baseline": f"{PROBLEM} algo=reinforce algo.baseline=none",
    "problem, moving average": f"{PROBLEM} algo=reinforce algo.baseline=moving_average",
    "problem, greedy rollout": f"{PROBLEM} algo=reinforce algo.baseline=greedy_rollout algo.baseline_every=1"
    " algo.baseline_instances=4",
}


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_other_units_give_the_same_weights(seed, case):
    settings = f"{CASES[case]} seed={seed}"
    before, plain = learnt(settings, 120)
    _, other = learnt(f"{settings} env.kwargs.units={seed} env.kwargs.reward_scale=1e{6 * (-1) ** seed}", 120)
    moved = (plain - before).norm()
    assert moved > 0.01
    assert (other - plain).norm() < 0.05 * moved


def test_statistics_come_from_real_nodes_present_edges_and_legal_choices():
    shapes = {"nodes": (3, 1), "edges": (3, 3), "node_context": (3, 1), "adjacency": (3, 3), "node_mask": (3,)}
    leaves = {name: spaces.Box(-np.inf, np.inf, shape) for name, shape in (shapes | {"action_mask": (3,)}).items()}
    spec = PolicySpec(spaces.Dict(leaves), spaces.Discrete(3))
    policy = GraphPolicy(spec, GraphSize(8, 1, 2, 8, 10.0, "layer"), critic=False, normalize=True)
    obs = {
        "nodes": [[1], [3], [99]],
        "edges": [[99, 5, 99], [99, 99, 99], [99, 99, 99]],
        "adjacency": [[1, 1, 1], [0, 1, 1], [1, 1, 1]],
        "node_context": [[99], [7], [99]],
        "action_mask": [0, 1, 1],
        "node_mask": [1, 1, 0],
    }
    policy.observe({f"obs.{name}": np.float32([value]) for name, value in obs.items()}, Ranks().all_reduce_sum)
    means = {name: normalizer.mean.item() for name, normalizer in policy.normalizers.items()}
    assert means == {"obs.nodes": 2, "obs.edges": 5, "obs.node_context": 7}


def test_edges_that_are_not_adjacent_are_seen_unless_they_are_filler():
    torch.manual_seed(0)
    edges, adjacency = torch.rand(1, 5, 5, 1), torch.rand(1, 5, 5) < 0.5

    def features(absent):
        values = torch.where(adjacency[..., None], edges, absent)
        return edge_features(values, adjacency, None, standardized=values)

    assert torch.equal(features(0.0), features(1e9))
    assert not torch.allclose(features(edges), features(2 * edges))


def test_rounding_among_the_least_edges_changes_nothing():
    edges = torch.tensor([[0.0, 1, 1], [1, 0, 2], [1, 3, 0]])[None, ..., None]
    rounded = edges.clone()
    rounded[0, 0, 1] += 2e-7
    zeros = torch.zeros_like(edges)
    torch.testing.assert_close(edge_features(rounded, None, None, zeros), edge_features(edges, None, None, zeros))


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce"])
@pytest.mark.parametrize("env", ["tsp", "cvrp", "atsp", "op"])
def test_routing_keeps_the_settings_of_its_published_scores(env, algo):
    config = compose(["model=graph_attn", f"env={env}", f"algo={algo}"]).config
    model = config.model
    assert (model.embed_dim, model.num_layers, model.normalize_obs, model.compare_nodes) == (64, 3, False, False)
    assert (config.algo.gamma, config.algo.epochs, config.algo.normalize_returns) == (1, 1, False)
    assert not (config.algo.learns_values and config.algo.normalize_values)


def test_init_from_takes_the_shape_of_its_weights(train):
    settings = ["model=graph_attn", f"env.id={TOYS}:Rounds", "env.num_envs=2", "total_steps=1", "eval.final_episodes=1"]
    source = train(*settings, "model.embed_dim=8", "model.compare_nodes=false", "model.normalize_obs=false")
    assert toys.same_weights(source, train(*settings, f"init_from={source.dir}", "optim.lr=0"))


@pytest.mark.slow
def test_an_export_scales_a_sparse_graph_as_its_policy_does(train, cli):
    settings = [f"env.id={TOYS}:Rounds", "env.kwargs.sparse=true", "env.kwargs.units=0", "env.num_envs=2"]
    run = train(*graph_toys.TINY, *settings, "total_steps=1", "eval.final_episodes=1")
    assert cli("export", run.dir, "--out", run.dir / "policy.onnx").returncode == 0  # it compares the two
