import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlrun.collect.actor import TorchActor
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.graph_encoder import GraphEncoder, euclidean_distances, relative_distances
from rlrun.models.graph_policy import GraphPolicy, GraphSize

VARIANTS = pytest.mark.parametrize(("norm", "coordinates"), [("layer", 0), ("instance", 0), ("instance", 2)])


def graph_spaces(count):
    return {
        "nodes": spaces.Box(-9, 9, (count, 3)),
        "action_mask": spaces.MultiBinary(count),
        "node_mask": spaces.MultiBinary(count),
        "adjacency": spaces.MultiBinary((count, count)),
        "current": spaces.Discrete(count),
        "context": spaces.Box(-9, 9, (2,)),
    }


def make_policy(norm="layer", coordinates=0, leaves=None):
    torch.manual_seed(0)
    spec = PolicySpec(spaces.Dict(leaves or graph_spaces(7)), spaces.Discrete(7))
    policy = GraphPolicy(spec, GraphSize(16, 2, 4, 32, 10.0, norm, coordinates, True), critic=True, normalize=False)
    for parameter in policy.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # some start at 0
    return policy.requires_grad_(False)


def observations(batch=3, count=7):
    torch.manual_seed(1)
    mask = torch.rand(batch, count) < 0.7
    mask[:, 0] = True
    return {
        "obs.nodes": torch.randn(batch, count, 3),
        "obs.action_mask": mask,
        "obs.node_mask": torch.ones(batch, count, dtype=torch.bool),
        "obs.adjacency": torch.rand(batch, count, count) < 0.5,
        "obs.current": torch.randint(count, (batch,)),
        "obs.context": torch.randn(batch, 2),
    }


def outputs(policy, obs):
    distribution, value, _ = policy(obs, obs["obs.action_mask"])
    return distribution.log_probs[:, 0].exp(), value


@VARIANTS
def test_renumbering_the_nodes_renumbers_the_answer(norm, coordinates):
    policy, obs, order = make_policy(norm, coordinates), observations(), torch.randperm(7)
    renumbered = obs | {name: obs[name][:, order] for name in ("obs.nodes", "obs.action_mask")}
    renumbered["obs.adjacency"] = obs["obs.adjacency"][:, order][:, :, order]
    renumbered["obs.current"] = order.argsort()[obs["obs.current"]]
    probabilities, value = outputs(policy, obs)
    torch.testing.assert_close(outputs(policy, renumbered), (probabilities[:, order], value), atol=1e-4, rtol=0)
    assert (probabilities[~obs["obs.action_mask"]] == 0).all()


@VARIANTS
def test_a_batch_of_one_gives_the_same_answer(norm, coordinates):
    policy, obs = make_policy(norm, coordinates), observations()
    alone = outputs(policy, {name: value[1:2] for name, value in obs.items()})
    torch.testing.assert_close(alone, [part[1:2] for part in outputs(policy, obs)], atol=1e-4, rtol=0)


@VARIANTS
@pytest.mark.parametrize("filler", [0.0, 1e6, float("nan")])
def test_padding_changes_nothing(norm, coordinates, filler):
    policy, obs, pad = make_policy(norm, coordinates), observations(count=4), torch.nn.functional.pad
    padded = obs | {
        "obs.nodes": pad(obs["obs.nodes"], (0, 0, 0, 3), value=filler),
        "obs.action_mask": pad(obs["obs.action_mask"], (0, 3), value=True),
        "obs.node_mask": pad(obs["obs.node_mask"], (0, 3), value=False),
        "obs.adjacency": pad(obs["obs.adjacency"], (0, 3, 0, 3), value=True),
    }
    probabilities, value = outputs(policy, obs)
    torch.testing.assert_close(outputs(policy, padded), (pad(probabilities, (0, 3)), value), atol=1e-4, rtol=0)


@pytest.mark.parametrize("layers", [1, 2])
def test_each_layer_sees_one_hop_further_along_the_adjacency(layers):
    torch.manual_seed(0)
    encoder, nodes = GraphEncoder(3, 16, layers, 4, 32, "layer"), torch.randn(1, 5, 3)
    path = torch.diag(torch.ones(4, dtype=torch.bool), -1)[None]  # node i sees node i - 1
    moved = nodes.clone()
    moved[0, 1] += 1
    changed = (encoder(nodes, path) != encoder(moved, path)).any(-1)[0]
    assert changed.tolist() == [1 <= node <= 1 + layers for node in range(5)]


def test_relative_distances_ignore_scale_and_coinciding_points():
    points = torch.tensor([[[0.0], [0.0], [1.0], [6.0]]])  # the nearest others are 1, 1, 1 and 5 away
    for scale in (1, 1000):
        assert relative_distances(euclidean_distances(scale * points), None)[0, 0].tolist() == pytest.approx(
            [0, 0, 0.25, 1.5]
        )
    assert (relative_distances(torch.zeros(1, 3, 3), None) == 0).all()


@pytest.mark.parametrize(
    ("leaf", "encoded"),
    [("nodes", [1]), ("adjacency", [1]), ("node_mask", [1]), ("action_mask", []), ("context", [])],
)
def test_an_encoding_is_reused_only_while_the_graph_is_unchanged(leaf, encoded):
    policy, obs = make_policy(), {name: value.numpy() for name, value in observations().items()}
    actor, calls = TorchActor(policy), []
    actor.act(obs, obs["obs.action_mask"], None)
    policy.network["encoder"].register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    # In place, as an env that reuses its buffers would.
    obs[f"obs.{leaf}"][1, -1] = np.logical_not(obs[f"obs.{leaf}"][1, -1])
    acted = actor.act(obs, obs["obs.action_mask"], None)
    assert calls == encoded
    for reused, fresh in zip(acted, TorchActor(policy).act(obs, obs["obs.action_mask"], None), strict=True):
        np.testing.assert_allclose(reused, fresh, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"adjacency": spaces.MultiBinary((7, 6))}, r"obs.adjacency must be \[7, 7\], not \[7, 6\]"),
        ({"nodes": spaces.Box(0, 1, (7,))}, r"obs.nodes must be \[7, F\]"),
        ({"curent": spaces.Discrete(7)}, "Did you mean obs.current"),
    ],
)
def test_a_break_of_the_convention_is_named(change, message):
    with pytest.raises(UsageError, match=message):
        make_policy(leaves=graph_spaces(7) | change)
