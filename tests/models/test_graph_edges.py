import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlrun.errors import UsageError
from rlrun.models.graph_edges import FEATURE_LIMIT, edge_features
from tests.models.test_graph_policy import graph_spaces, make_policy, observations, outputs


def edge_policy(**changes):
    return make_policy(leaves=graph_spaces(7) | {"edges": spaces.Box(-9, 9, (7, 7, 2))} | changes)


def with_edges(count=7):
    return observations(count=count) | {"obs.edges": torch.rand(3, count, count, 2)}


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)


def test_renumbering_the_nodes_renumbers_the_answer():
    policy, obs, order = edge_policy(), with_edges(), torch.tensor([3, 0, 6, 1, 5, 2, 4])
    moved = {name: value[:, order] if name in policy.node_axes else value for name, value in obs.items()}
    moved |= {name: moved[name][:, :, order] for name in ("obs.edges", "obs.adjacency")}
    moved["obs.current"] = order.argsort()[obs["obs.current"]]
    (before, value), (after, same_value) = outputs(policy, obs), outputs(policy, moved)
    assert_same(after, before[:, order])
    assert_same(same_value, value)


def test_padding_changes_nothing():
    policy, obs = edge_policy(), with_edges(10)
    obs["obs.current"] %= 7
    real = {name: value[:, :7] if name in policy.node_axes else value for name, value in obs.items()}
    real |= {name: real[name][:, :, :7] for name in ("obs.edges", "obs.adjacency")}
    obs["obs.node_mask"][:, 7:] = False
    obs["obs.edges"][:, 7:], obs["obs.edges"][:, :, 7:] = 1e9, -1e9
    (padded, value), (plain, same_value) = outputs(policy, obs), outputs(policy, real)
    assert_same(padded[:, :7], plain)
    assert_same(value, same_value)


def test_direction_matters_and_every_edge_reaches_the_encoder():
    policy, obs = edge_policy(), with_edges()
    turned = obs | {"obs.edges": obs["obs.edges"].transpose(1, 2)}
    assert not torch.allclose(policy.encode(obs)["keys"], policy.encode(turned)["keys"], atol=1e-3)
    assert not torch.allclose(outputs(policy, obs)[0], outputs(policy, turned)[0], atol=1e-3)


@pytest.mark.parametrize("scale", [0.0, -1e-20, 1e18])
def test_any_finite_edges_give_finite_outputs(scale):
    obs = with_edges()
    obs["obs.edges"] *= scale
    obs["obs.edges"][0, 1, 2], obs["obs.adjacency"][1] = 1e18, False
    assert all(output.isfinite().all() for output in outputs(edge_policy(), obs))


def test_features_are_reduced_costs_in_the_instances_own_units():
    costs = torch.tensor([[99.0, 1, 4], [2, 99, 8], [0.5, 0.5, 99]])  # off the diagonal, their product is 16
    features = edge_features(1000 * costs[None, ..., None], None, None)[0]
    unit = 16 ** (1 / 6)
    expected = [8 / unit - 1, min(2 * 6 / unit - 1, FEATURE_LIMIT), 2 * 4 / unit - 1, 2 * 3 / unit - 1]
    np.testing.assert_allclose(features[1, 2, :4], expected, rtol=1e-5)
    np.testing.assert_allclose(features[2, 1, 6:10], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": spaces.Box(0, 1, (12, 2))}, r"obs.edges must be \[7, 7, E\], not \[12, 2\]"),
        ({"travel_times": spaces.Box(0, 1, (7, 7))}, "obs.travel_times: move that into edges"),
        ({"adjacency": spaces.Box(0, 1, (7, 7, 1))}, "belong in edges"),
    ],
)
def test_misplaced_edges_are_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        edge_policy(**changes)
