from itertools import product
from pathlib import Path

import numpy as np
import pytest

from rlrun.config.user_code import load_object

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
COURIER, KNAPSACK = f"{EXAMPLES}/courier.py:Courier", f"{EXAMPLES}/knapsack.py:Knapsack"
SMALL = ["model=graph_attn", "model.embed_dim=16", "model.num_layers=1"]


def courier_return(choose):
    env, total = load_object(COURIER, "env.id")(), 0.0
    for seed in range(200):
        obs, ended = env.reset(seed=seed)[0], False
        while not ended:
            assert obs in env.observation_space
            obs, reward, _, ended, _ = env.step(np.where(obs["action_mask"], choose(obs), -np.inf).argmax())
            total += reward / 200
    return total


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce"])
@pytest.mark.slow
def test_the_courier_learns_under_each_algorithm(train, algo):
    rng = np.random.default_rng(0)
    aimless = courier_return(lambda obs: rng.random(11))
    fullest_site = courier_return(lambda obs: obs["nodes"][:, 2])
    steps = "total_steps=4096" if algo == "ppo" else "total_steps=8192"
    run = train(*SMALL, f"env.id={COURIER}", f"algo={algo}", steps, "eval.final_episodes=50")
    assert run.metrics["eval/mean_return"] > aimless + 0.8 * (fullest_site - aimless)


@pytest.mark.slow
def test_costs_that_lie_in_the_edges_alone_are_learnt(train):
    one_way = f"{EXAMPLES}/one_way.py:OneWay"
    run = train(*SMALL, f"env.id={one_way}", "total_steps=4096", "eval.final_episodes=100")
    # The least of k uniform times is 1 / (k + 1) on average.
    aimless, greedy = -10 / 2, -sum(1 / (k + 1) for k in range(1, 11))
    assert run.metrics["eval/mean_return"] > aimless + 0.9 * (greedy - aimless)


def test_the_knapsack_comes_near_its_optimum(train):
    problem = ["env=problem", f"env.id={KNAPSACK}", "env.num_nodes=10", "env.kwargs.capacity=2"]
    run = train(*SMALL, *problem, "total_steps=120000", "optim.lr=3e-3", "eval.final_episodes=100")
    items = load_object(KNAPSACK, "env.id")(10).test_set(100)
    weights, values = np.einsum("sn,bnf->fbs", np.array(list(product((0, 1), repeat=10))), items)
    optimum = np.where(weights <= 2, values, 0).max(1).mean()
    assert 0.93 * optimum < run.metrics["eval/mean_return"] <= optimum


@pytest.mark.slow
@pytest.mark.parametrize("optim", ["adamw", "lion", "hybrid"])
@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce"])
def test_graph_attention_learns_tsp10_on_its_defaults(train, algo, optim):
    # A constant rate, as in the first part of the default schedule.
    short = ["total_steps=1000000", "optim.schedule=constant", "eval.final_episodes=1000"]
    run = train("model=graph_attn", "env.num_nodes=10", f"algo={algo}", f"optim={optim}", *short)
    assert run.metrics["eval/mean_return"] > -3.2
