import numpy as np
import pytest
from gymnasium import spaces

import rlrun
from rlrun.envs.spaces.graph import padded, with_padded_graph
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError
from tests import graph_toys
from tests.graph_toys import Roads

SPACE = with_padded_graph(Roads(bare=True), 4).observation_space


def test_a_graph_becomes_padded_tables():
    graph = spaces.GraphInstance(
        np.array([1, 0, 0]), np.array([[0.2], [0.4], [0.8]]), np.array([[0, 2], [0, 2], [1, 0]])
    )
    obs = padded(graph, SPACE)
    assert obs["nodes"].tolist() == [[0, 1], [1, 0], [1, 0], [0, 0]]
    assert obs["node_mask"].tolist() == [True, True, True, False]
    assert np.argwhere(obs["adjacency"]).tolist() == [[0, 2], [1, 0]]
    np.testing.assert_allclose(obs["edges"][obs["adjacency"]], [[0.3], [0.8]])
    assert not padded(spaces.GraphInstance(np.array([1]), None, None), SPACE)["adjacency"].any()


@pytest.mark.parametrize(
    ("count", "edges", "links", "message"),
    [
        (5, None, None, "5 nodes"),
        (2, [[1.0]], [[0, 2]], "not pairs of 0 to 1"),
        (2, [[1.0]] * 2, [[0, 1]], "edges with"),
    ],
)
def test_a_wrong_graph_is_named(count, edges, links, message):
    with pytest.raises(EnvError, match=message):
        padded(spaces.GraphInstance(np.zeros(count, int), edges, links), SPACE)


def test_the_size_must_be_stated_where_no_action_picks_a_node(train):
    env = Roads()
    env.action_space = spaces.Box(0, 1)
    with pytest.raises(UsageError, match=r"env\.max_nodes"):
        with_padded_graph(env, None)
    with pytest.raises(UsageError, match="this env has none"):
        train("env.max_nodes=5")


@pytest.mark.slow
def test_a_graph_env_is_learnt_and_its_policy_takes_larger_graphs(train):
    run = train(*graph_toys.env("Roads", "total_steps=2048", "algo.rollout_steps=32", "optim.lr=3e-3"))
    policy, env = rlrun.load_policy(run.dir), Roads(most=9)
    rewards = [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(40)]
    assert np.mean(rewards) > 0.8  # random play gets 0.2


@pytest.mark.parametrize("rounded", [False, True])
def test_travel_times_given_as_adjacency_are_named(cli, rounded):
    done = cli("check", *graph_toys.env("TimesAsAdjacency", f"env.kwargs.rounded={rounded}", "trainer.threads=1"))
    assert done.returncode == 0, done.stderr
    assert ("belongs in edges" in done.stdout + done.stderr) != rounded
