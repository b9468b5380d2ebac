"""Asymmetric TSP and orienteering, and the files and the polish that go with them."""

import json
from itertools import pairwise, permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import floyd_warshall

from rlrun.config.compose import compose
from rlrun.domains.routing.checker import verify
from rlrun.domains.routing.polish import polish
from rlrun.envs.instances import as_tensors
from rlrun.envs.routing.atsp import ATSP
from rlrun.envs.routing.files import read_instance
from rlrun.envs.routing.instance import Instance
from rlrun.envs.routing.orienteering import Orienteering
from rlrun.errors import UsageError
from tests import graph_toys
from tests.conftest import ROOT
from tests.domains.routing.truth import nearest_neighbour_tours

MINUTES, ORDERS = ROOT / "examples" / "minutes.csv", ROOT / "examples" / "orders.csv"
TIMES = [[0, 1, 2], [3, 0, 4], [5, 6, 0]]
SMALL = [*graph_toys.TINY, "env.num_nodes=5", "env.num_envs=4", "total_steps=1"]


def every_solution(problem, instances):
    """The return of each sequence of choices that the masks allow, on the first instance."""

    def onward(state, chosen, total):
        for node in problem.observe(state)["action_mask"][0, 0].nonzero()[:, 0].tolist():
            following, reward, done = problem.step(state, torch.tensor([[node]]))
            reached = (*chosen, node), total + reward.item()
            yield from [reached] if done else onward(following, *reached)

    return dict(onward(problem.start(as_tensors(instances), 1), (), 0.0))


def cost(matrix, cycle):
    return sum(matrix[a][b] for a, b in pairwise([*cycle, cycle[0]]))


def test_atsp_matches_brute_force():
    instances = ATSP(5).test_set(1)
    costs = instances["edges"][0, ..., 0]
    drawn = np.random.RandomState(1234).uniform(size=(5, 5))
    np.testing.assert_allclose(costs, floyd_warshall(drawn))
    expected = {tour: -cost(costs, tour) for tour in permutations(range(5))}
    assert every_solution(ATSP(5), instances) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("limit", [0.01, 1.2, 2.0, 9.0])
@pytest.mark.parametrize("seed", range(3))
def test_orienteering_matches_brute_force(seed, limit):
    problem = Orienteering(5, limit)
    (nodes,) = problem.generate(1, np.random.default_rng(seed))
    distances = np.linalg.norm(nodes[:, None, :2] - nodes[:, :2], axis=-1)
    routes = [route for size in range(6) for route in permutations(range(1, 6), size)]
    prizes = {route: nodes[list(route), 2].sum() for route in routes if cost(distances, (0, *route)) <= limit}
    found = every_solution(problem, nodes[None])
    assert found == pytest.approx({route: prizes[() if route == (0,) else route] for route in found}, abs=1e-5)
    assert max(found.values()) == pytest.approx(max(prizes.values()), abs=1e-5)


def test_orienteerings_test_set_is_the_published_one():
    rng = np.random.RandomState(1234)
    depot, points = rng.uniform(size=(10000, 2))[1], rng.uniform(size=(10000, 20, 2))[1]
    far = np.linalg.norm(points - depot, axis=1)
    nodes = Orienteering(20).test_set(2)[1]
    np.testing.assert_allclose(nodes[:, :2], [depot, *points])
    np.testing.assert_allclose(nodes[1:, 2], (1 + (far / far.max() * 99).astype(int)) / 100)


@pytest.mark.parametrize("env", ["atsp", "op"])
def test_the_env_brings_its_model(env):
    assert compose([f"env={env}"]).config.model.kind == "graph_attn"
    assert compose([f"env={env}", "model=mlp"]).config.model.kind == "mlp"


@settings(max_examples=100)
@given(st.integers(0, 999), st.integers(2, 25), st.sampled_from([None, 9, 25]), st.sampled_from([2, 100]))
def test_a_directed_polish_is_valid_and_no_worse(seed, count, capacity, most):
    rng = np.random.default_rng(seed)
    loads = {"demands": np.r_[0.0, rng.integers(0, 10, count - 1)], "capacity": capacity} if capacity else {}
    instance = Instance(
        "random", tuple(range(count)), "EXPLICIT", matrix=rng.integers(most, size=(count, count)) / 7, **loads
    )
    tours = nearest_neighbour_tours(instance, np.array([1]))
    for rounds in (0, 2):
        polished = instance.solution(polish(instance, tours, rounds))
        verify(instance, polished)
        assert polished.cost <= instance.costs(tours).min() + 1e-9


@pytest.mark.parametrize("seed", range(5))
def test_a_directed_polish_finds_what_brute_force_finds(seed):
    instance = Instance("random", tuple(range(8)), "EXPLICIT", matrix=np.random.default_rng(seed).random((8, 8)))
    every_tour = np.array([(0, *rest) for rest in permutations(range(1, 8))])
    assert instance.costs(polish(instance, every_tour[:1])) == pytest.approx(instance.costs(every_tour).min())


@pytest.fixture
def read(tmp_path):
    def call(text, **options):
        (tmp_path / "file.csv").write_text(text)
        return read_instance(tmp_path / "file.csv", **options)

    return call


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",A,B,C\nA,0,1,2\nB,3,0,4\nC,5,6,0\n", "ABC"),
        ("Minutes by van\nfrom;C;A;B\nA;2,0;-;1\nB;4;3;\nC;;5;6\n", "ABC"),
        ('"X","Y","Z"\n"X",0,1,2\n"Y",3,0,4\n"Z",5,6,0\n', "XYZ"),
        ("A,B,C\n0,1,2\n3,0,4\n5,6,0\n", "ABC"),
        ("A\t0\t1\t2\nB\t3\t0\t4\nC\t5\t6\t0\n", "ABC"),
        (",7,8,9\n7,0,1,2\n8,3,0,4\n9,5,6,0\n", "789"),
        ("0 1 2\n3 0 4\n5 6 0\n", "123"),
    ],
)
def test_a_matrix_is_read_from_row_to_column(read, text, names):
    instance = read(text)
    assert (instance.distances.tolist(), instance.names, instance.kind) == (TIMES, list(names), "atsp")


@pytest.mark.parametrize("rows", ["A,0\nB,1,0\nC,2,3,0\n", "A,,1,2\nB,,,3\nC,,,\n"])
def test_a_triangle_stands_for_both_directions(read, rows):
    assert read(",A,B,C\n" + rows).distances.tolist() == [[0, 1, 2], [1, 0, 3], [2, 3, 0]]


def test_demands_move_the_depot_to_the_front(read):
    points = read("Customer,x,y,Demand (kg),capacity\nA,0,3,2,\nHome,0,0,,5\nB,4,0,5,\n", demands=True)
    assert (points.names, points.demands.tolist(), points.capacity) == (["Home", "A", "B"], [0, 2, 5], 5)
    assert points.distances[0].tolist() == [0, 3, 4]
    matrix = read(",A,B,C,demand\nA,0,1,2,1\nB,3,0,4,0\nC,5,6,0,1\n", demands=True, capacity=2)
    assert (matrix.names, matrix.distances[0].tolist(), matrix.kind) == (["B", "A", "C"], [0, 3, 4], "cvrp")
    assert read("x,y,demand\n0,0,0\n1,1,1\n").kind == "tsp"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",A,B,C\nA,0,1,2\nB,3,0,\nC,5,6,0\n", "line 3: there is no time from B to C"),
        (",A,B,C\nA,0,1,2\nB,3,0,inf\nC,5,6,0\n", "line 3: a travel time must be a finite number"),
        (",A,B,C\nA,0,1,2\nB,3,0,-4\nC,5,6,0\n", "line 3: the time from B to C is negative"),
        (",A,B,C\nA,0,1,2\nB,3,0,4\n", "the column 'C' has no row"),
        (",A,B,C\nA,0,1,2\nB,3,0,4\nD,5,6,0\n", "line 4: the row 'D' has no column"),
        (",A,B,B\nA,0,1,2\nB,3,0,4\nB,5,6,0\n", "'B' is used twice"),
        ("0,1,2,3\n1,0,2,3\n", "2 rows of up to 4 numbers"),
        ("x,y,demand\n0,0,0\n1,1,1\n", "no vehicle capacity"),
        ("x,y,demand,capacity\n0,0,1,5\n1,1,1,5\n", "needs a depot"),
        (
            "x,y,demand,capacity\n0,0,0,5\n1,1,6,5\n",
            "line 3: customer 2 has demand 6, which is above the capacity of 5",
        ),
        ("x,y,demand,capacity\n0,0,0,5\n1,1,,5\n", "line 3: 2 has no demand"),
        ("x,y,demand,capacity\n0,0,0,5\n1,1,1,7\n", "line 3: all vehicles have one capacity"),
    ],
)
def test_bad_tables_name_the_line_or_the_reason(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text, demands=True)


def test_a_matrix_is_solved_in_its_direction_and_by_its_names(train, cli, tmp_path):
    run, times = train("env=atsp", *SMALL), np.loadtxt(MINUTES, delimiter=",", skiprows=1, usecols=range(1, 7))
    (found,) = json.loads(cli("solve", run.dir, MINUTES, "--polish", "--json").stdout)["solutions"]
    assert (
        found["cost"] == cost(times, np.array(found["tour"]) - 1) == min(cost(times, t) for t in permutations(range(6)))
    )
    assert f"tour: {', '.join(found['labels'])}" in cli("solve", run.dir, MINUTES, "--polish", "--out", tmp_path).stdout
    assert found["labels"][0] == "Bakery" and (tmp_path / "minutes.png").exists()
    refused = cli("solve", train("env=tsp", *SMALL).dir, MINUTES)
    assert refused.returncode == 2 and "env=atsp" in refused.stderr


@pytest.mark.slow
def test_tsplibs_asymmetric_files_are_trained_on_and_solved(train, cli, shared_data):
    run = train("env=atsp", *SMALL, f"env.instances={shared_data / 'atsp'}")
    optima = dict(np.loadtxt(shared_data / "atsp" / "optima.csv", str, delimiter=",", skiprows=1))
    assert -run.metrics["eval/mean_return"] >= 39  # in the file's units
    done = cli("solve", run.dir, *(shared_data / "atsp").glob("*.atsp"), "--polish", "--json")
    gaps = [found["cost"] / int(optima[found["name"]]) - 1 for found in json.loads(done.stdout)["solutions"]]
    assert len(gaps) == 5 and min(gaps) >= 0 and np.mean(gaps) < 0.02


def test_a_subclass_of_cvrp_solves_a_csv_with_demands(train, cli):
    run = train(*graph_toys.problem("SmallVans", "total_steps=1"))
    (found,) = json.loads(cli("solve", run.dir, ORDERS, "--capacity", 14, "--json").stdout)["solutions"]
    demands = {"Bakery": 4, "Harbour": 7, "Hilltop": 3, "Market": 5, "School": 6, "Station": 2}
    assert sorted(name for route in found["labels"] for name in route) == list(demands)
    assert max(sum(map(demands.get, route)) for route in found["labels"]) <= 14
    assert "route 1: Depot, " in cli("solve", run.dir, ORDERS, "--capacity", 14).stdout


@pytest.mark.parametrize(("name", "code"), [("Clustered", 0), ("WithProgress", 0), ("Heights", 2)])
def test_a_subclass_of_tsp_keeps_the_distance_bias_and_solves(train, cli, name, code):
    run = train(*graph_toys.problem(name, "total_steps=1"))
    assert any("slope" in key for key in torch.load(run.dir / "checkpoints" / "last.ckpt")["state_dict"])
    assert (run.metrics["eval/mean_return"] > -0.9) == (name == "Clustered")  # it is judged on its own instances
    done = cli("solve", run.dir, ORDERS)
    assert done.returncode == code and ("from_file" in done.stderr if code else "tour: Depot" in done.stdout)


def test_the_config_of_a_format_2_run_names_the_problem_where_it_now_lies(cli):
    shown = cli("--config", ROOT / "tests/runs/stored/format2_project/atsp/config.yaml", "--cfg", "job")
    assert "id: rlrun.envs.routing.atsp:ATSP" in shown.stdout
