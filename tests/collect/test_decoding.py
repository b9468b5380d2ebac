from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel

from rlrun.algos.greedy_baseline import Challenge, GreedyRollout, p_value_of_gain
from rlrun.algos.ranks import Ranks
from rlrun.collect import decoding
from rlrun.collect.decoding import best_solutions
from rlrun.collect.instances import Generated
from rlrun.collect.problem_calls import problem_spec
from rlrun.collect.problem_collector import ProblemCollector
from rlrun.envs.routing.cvrp import CVRP
from rlrun.envs.routing.tsp import TSP
from rlrun.guards.diagnostics import Fault
from rlrun.models.graph_policy import GraphPolicy, GraphSize

MODES = ["greedy", "sample", "multistart", "augment"]


def make_policy(problem):
    torch.manual_seed(0)
    return GraphPolicy(problem_spec(problem), GraphSize(16, 1, 2, 16, 10.0, "instance", 2), False, False)


def generated(problem):
    return Generated(lambda _: problem, [problem.num_nodes])


def collect(problem, policy, starts=1):
    return (
        ProblemCollector(generated(problem), policy, 6, starts, np.random.default_rng(0)).collect().rollouts["policy"]
    )


def length(points, cycle):
    return np.linalg.norm(points[cycle] - points[np.roll(cycle, 1)], axis=1).sum()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("problem", [TSP(7), CVRP(7)], ids=["tsp", "cvrp"])
def test_solutions_are_legal_and_have_the_reported_length(problem, mode):
    instances = problem.test_set(5)
    returns, solutions = best_solutions(make_policy(problem), problem, instances, mode, 0)
    for nodes, total, solution in zip(instances, returns, solutions, strict=True):
        cycle = np.array([0] * problem.has_depot + solution)
        assert set(cycle) == set(range(len(nodes))) and np.count_nonzero(cycle) == len(nodes) - 1
        assert -total == pytest.approx(length(nodes[:, :2], cycle), abs=1e-5)
        for route in np.split(cycle, np.flatnonzero(cycle == 0)) if problem.has_depot else ():
            assert nodes[route, 2].sum() <= 1 + 1e-9


def test_wider_modes_are_never_worse_and_sampling_finds_a_tiny_optimum():
    problem = TSP(5)
    instances, policy = problem.test_set(20), make_policy(problem)
    greedy, sample, multistart, augment = (best_solutions(policy, problem, instances, m, 0)[0] for m in MODES)
    assert (greedy <= multistart + 1e-6).all() and (multistart <= augment + 1e-6).all()
    assert greedy.mean() < multistart.mean() < augment.mean()
    optima = [min(length(points, list(cycle)) for cycle in permutations(range(5))) for points in instances]
    np.testing.assert_allclose(-sample, optima, atol=1e-5)


def test_chunks_do_not_change_the_result(monkeypatch):
    problem = CVRP(6)
    instances, policy = problem.test_set(5), make_policy(problem)
    whole = best_solutions(policy, problem, instances, "augment", 0)[0]
    monkeypatch.setattr(decoding, "CHUNK_ELEMENTS", 1)
    np.testing.assert_allclose(best_solutions(policy, problem, instances, "augment", 0)[0], whole, atol=1e-5)


def test_the_t_test_agrees_with_scipy():
    new, old = np.random.default_rng(0).normal(size=(2, 30))
    assert p_value_of_gain(new - old) == pytest.approx(ttest_rel(new, old, alternative="greater").pvalue)
    assert (p_value_of_gain(np.zeros(3)), p_value_of_gain(np.ones(3))) == (1, 0)


def test_the_greedy_baseline_is_replaced_only_by_a_better_policy():
    problem = TSP(8)
    policy = make_policy(problem)
    estimator = GreedyRollout(1.0, 0.8, Ranks(), policy, generated(problem), Challenge(1, 64), np.random.default_rng(0))
    rollout = collect(problem, policy)

    def baseline():
        return rollout.rewards.sum(0)[:, 0] - estimator.estimate(rollout).advantages[0, :, 0]

    def greedy_with_slope(slope):
        policy.network["decoder"].slope.bias.data.fill_(slope)
        return best_solutions(policy, problem, rollout.static["obs.nodes"], "greedy", 0)[0]

    np.testing.assert_allclose(baseline(), rollout.rewards.sum(0).mean(), atol=1e-5)
    untrained = greedy_with_slope(0)
    np.testing.assert_allclose(baseline(), untrained, atol=1e-5)
    greedy_with_slope(-100)  # the farthest neighbour
    np.testing.assert_allclose(baseline(), untrained, atol=1e-5)
    assert estimator.metrics()["baseline/p_value"] > 0.95
    nearest = greedy_with_slope(100)
    np.testing.assert_allclose(baseline(), nearest, atol=1e-5)
    assert estimator.metrics()["baseline/replacements"] == 2


def test_a_run_with_the_greedy_baseline_resumes_exactly(train, cli):
    settings = ["experiment=kool_tsp20", "env.num_nodes=5", "env.num_envs=8", "model.embed_dim=16"]
    settings += ["model.num_layers=1", "algo.baseline_every=2", "algo.baseline_instances=32", "optim.lr=3e-3"]
    whole, part = train(*settings, "total_steps=400"), train(*settings, "total_steps=200")
    assert cli("resume", part.dir, "total_steps=400").returncode == 0
    first, second = (torch.load(run.dir / "checkpoints/last.ckpt")["state_dict"] for run in (whole, part))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert "baseline/p_value" in (whole.dir / "metrics.jsonl").read_text()


@pytest.mark.parametrize(
    ("method", "spoil", "code", "words"),
    [
        ("step", lambda s, r, d: (s, r[..., None], d), "problem_contract", "reward as Tensor [6, 2, 1]"),
        ("step", lambda s, r, d: (s, r, False), "problem_contract", "done as False"),
        ("step", lambda s, r, d: (s, r / 0, d), "reward_not_finite", "reward"),
        ("step", lambda s, r, d: (s, r, d & False), "no_legal_action", "legal"),
        ("step", lambda s, r, d: s.missing, "env_raised", "step() raised AttributeError"),
        ("observe", lambda o: o | {"curent": o["current"]}, "problem_contract", "Did you mean current"),
        ("observe", lambda o: {"action_mask": o["action_mask"][:, 0]}, "problem_contract", "[B, S, N]"),
    ],
)
def test_a_faulty_problem_is_named(method, spoil, code, words):
    problem = TSP(4)
    policy, sound = make_policy(problem), getattr(problem, method)
    setattr(problem, method, lambda *a: spoil(*sound(*a)) if method == "step" else spoil(sound(*a)))
    with pytest.raises(Fault) as caught:
        collect(problem, policy, starts=2)
    assert caught.value.record.code == code and words in str(caught.value)
