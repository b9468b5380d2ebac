import json
import math
import shutil
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import rlrun
from rlrun.domains.routing import solve
from rlrun.domains.routing.checker import score
from rlrun.envs.routing.files import read_instance
from rlrun.envs.routing.instance import Instance
from rlrun.envs.routing.tsp import TSP
from rlrun.training.saved import SavedRun
from tests.domains.routing.truth import nearest_neighbour_tours, read_routes

TINY = ["model=graph_attn", "model.embed_dim=16", "model.num_layers=1", "env.num_nodes=6", "total_steps=1"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for env in ("tsp", "cvrp"):
        quiet = ["logger=none", "trainer.threads=1", "eval.episodes=0", "eval.final_episodes=2"]
        rlrun.train([f"env={env}", *TINY, *quiet, f"hydra.run.dir={folder / env}"])
    return folder


@pytest.fixture
def solutions(cli):
    def call(*arguments):
        done = cli("solve", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["solutions"]

    return call


def write_points(path, points):
    path.write_text("".join(f"{x},{y}\n" for x, y in points))
    return path


@pytest.mark.parametrize(("env", "pattern", "count"), [("tsp", "tsplib/*.tsp", 18), ("cvrp", "cvrplib/*.vrp", 8)])
@pytest.mark.slow
def test_every_shared_file_solves(runs, solutions, shared_data, env, pattern, count):
    files = sorted(shared_data.glob(pattern))
    solved = solutions(runs / env, *files, "--decode", "greedy")
    assert [s["name"] for s in solved] == [file.stem for file in files] and len(files) == count
    for file, solution in zip(files, solved, strict=True):
        routes = solution["routes"] if env == "cvrp" else [solution["tour"]]
        assert score(read_instance(file), routes) == solution["cost"] == solution["policy_cost"]


@pytest.mark.parametrize("mode", ["greedy", "sample", "multistart", "augment"])
def test_degenerate_points(runs, solutions, tmp_path, mode):
    cases = [[(5, 5)], [(0, 0), (3, 4)], [(1, 1)] * 4, [(x * x, 0.5) for x in range(9)]]
    files = [write_points(tmp_path / f"{number}.csv", points) for number, points in enumerate(cases)]
    for points, solution in zip(cases, solutions(runs / "tsp", *files, "--decode", mode, "--polish"), strict=True):
        assert sorted(solution["tour"]) == list(range(1, len(points) + 1))
        assert solution["cost"] == 2 * math.dist(points[0], points[-1])


def test_the_decimal_flag_settles_thousands(runs, solutions, cli, tmp_path):
    file = tmp_path / "p.csv"
    file.write_text("x;y\n1.200;0\n980;0\n")
    assert cli("solve", runs / "tsp", file).returncode == 2
    assert solutions(runs / "tsp", file, "--decimal", "comma")[0]["cost"] == 440


def test_polish_is_reported_beside_the_policys_own_cost(runs, solutions, cli, tmp_path):
    corners = [(math.cos(k * 7 * math.tau / 30), math.sin(k * 7 * math.tau / 30)) for k in range(30)]
    file = write_points(tmp_path / "circle.csv", corners)
    (raw,), (polished,) = solutions(runs / "tsp", file), solutions(runs / "tsp", file, "--polish")
    assert polished["cost"] == pytest.approx(60 * math.sin(math.pi / 30))
    assert polished["policy_cost"] == raw["cost"]
    stops = [corners[node - 1] for node in [*raw["tour"], raw["tour"][0]]]
    assert raw["cost"] == pytest.approx(sum(math.dist(a, b) for a, b in pairwise(stops)))
    assert "by the policy alone" in cli("solve", runs / "tsp", file, "--polish").stdout


def test_out_spares_files_that_are_not_its_own(runs, solutions, shared_data, tmp_path):
    file = shared_data / "cvrplib" / "E-n13-k4.vrp"
    published = tmp_path / "E-n13-k4.sol"
    shutil.copyfile(file.with_suffix(".sol"), published)
    for _ in range(2):
        solved = solutions(runs / "cvrp", file, file, "--polish", "--out", tmp_path)
    assert published.read_bytes() == file.with_suffix(".sol").read_bytes()
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["E-n13-k4-2.png", "E-n13-k4-3.png"]
    assert read_routes(tmp_path / "E-n13-k4-2.sol", read_instance(file)) == solved[0]["routes"]
    assert solved[0]["cost"] == 247


def test_every_bad_file_is_named_before_torch_is_imported(runs, tmp_path):
    nan = write_points(tmp_path / "nan.csv", [(0, 0), (1, "nan"), (2, 2)])
    good = write_points(tmp_path / "good.csv", [(0, 0), (1, 1)])
    script = "import sys; from rlrun.cli.main import main; print(main(sys.argv[1:]), 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "solve", runs / "cvrp", nan, good]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["2", "False"]
    assert "nan.csv, line 2" in done.stderr and "good.csv is a TSP, but" in done.stderr


def test_runs_that_cannot_solve_a_file_say_why(train, cli, tmp_path):
    file = write_points(tmp_path / "p.csv", [(0, 0), (1, 1), (2, 0)])
    mlp = train("env=tsp", "model=mlp", "env.num_nodes=4", "total_steps=1")
    done = cli("solve", mlp.dir, file)
    assert done.returncode == 2 and "model=graph_attn fits any number" in done.stderr
    assert cli("solve", mlp.dir, write_points(file, [(0, 0), (1, 1), (2, 0), (1, -1)])).returncode == 0
    done = cli("solve", train("total_steps=1", "trainer.backend=torch").dir, file)
    assert done.returncode == 2 and "solve needs env=tsp" in done.stderr


def test_a_wrong_solution_is_never_shown(runs, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(solve, "policy_tours", lambda *_: np.array([[0, 1, 1]]))
    done = cli("solve", runs / "tsp", write_points(tmp_path / "p.csv", [(0, 0), (1, 1), (2, 0)]))
    assert (done.returncode, done.stdout) == (1, "") and "node 2 is visited 2 times" in done.stderr


@pytest.mark.real_pictures
def test_eval_and_init_from_take_the_weights_to_another_size(runs, cli, train):
    done = cli("eval", runs / "tsp", "env.num_nodes=9", "--episodes", 3, "--decode", "augment", "--json")
    larger = train(*TINY, "env.num_nodes=9", f"init_from={runs / 'tsp'}", "optim.lr=0", "seed=5")
    again = cli("eval", larger.dir, "--episodes", 3, "--decode", "augment", "--json")
    assert json.loads(again.stdout)["lengths"] == json.loads(done.stdout)["lengths"]
    assert (larger.dir / "tours.png").exists()


def test_the_policy_is_told_distances_that_no_plane_holds(runs):
    (policy,) = SavedRun(runs / "tsp").policies().values()
    policy.network["decoder"].slope.bias.data.fill_(1e4)  # nearest neighbour, by whatever distances it sees
    upper = np.triu(np.random.default_rng(0).uniform(1, 2, (12, 12)), 1)
    instance = Instance("random", tuple(range(12)), "EXPLICIT", matrix=upper + upper.T)
    expected = nearest_neighbour_tours(instance, np.arange(12))
    assert solve.policy_tours(policy, TSP, instance, "multistart").tolist() == expected.tolist()


def test_out_spares_a_published_solution_with_its_picture(runs, solutions, tmp_path):
    file = write_points(tmp_path / "p.csv", [(0, 0), (3, 4), (5, 1)])
    published = [tmp_path / "p.tour", tmp_path / "p.png"]
    for path in published:
        path.write_text("published")
    for _ in range(2):
        (solution,) = solutions(runs / "tsp", file, "--out", tmp_path)
        assert solution["written"] == [str(tmp_path / f"p-2{end}") for end in (".tour", "-stops.csv", ".png")]
    assert [path.read_text() for path in published] == ["published"] * 2


def test_an_output_that_cannot_be_written_is_a_short_error(runs, cli, tmp_path):
    file = write_points(tmp_path / "p.csv", [(0, 0), (3, 4), (5, 1)])
    (tmp_path / "p.tour").symlink_to(tmp_path / "gone" / "p.tour")
    done = cli("solve", runs / "tsp", file, "--out", tmp_path)
    assert done.returncode == 2 and "Cannot write" in done.stderr


def test_out_lists_the_stops_by_name_and_keeps_them_text(runs, cli, tmp_path):
    points = {"Depot": (0, 0), "=1+2": (3, 0), "\x1b[2Jred": (3, 4), "$a_$": (0, 4), "東京": (-2, 1)}
    rows = [f"{name},{x},{y},{4 * (name != 'Depot')},08:00" for name, (x, y) in points.items()]
    file = tmp_path / "p.csv"
    file.write_text("\n".join(["name,x,y,demand,opens", *rows]), encoding="utf-8")
    (tmp_path / "p-stops.csv").write_text("the user's own")
    command = ["solve", runs / "cvrp", file, "--capacity", 9, "--out", tmp_path]
    assert "--ignore=opens" in cli(*command).stderr
    assert "'closes', which is no column" in cli(*command, "--ignore=opens,closes").stderr
    done = cli(*command, "--ignore=opens")
    assert done.returncode == 0 and "\x1b" not in done.stdout and "ignored, as asked: opens" in done.stdout
    assert (tmp_path / "p-stops.csv").read_text() == "the user's own"
    stops = pd.read_csv(tmp_path / "p-2-stops.csv")
    assert set(stops["name"]) == {"Depot", "'=1+2", "\\x1b[2Jred", "$a_$", "東京"}
    for _, route in stops.groupby("route"):
        places = [list(points.values())[node - 1] for node in route["id"]]
        assert places[0] == (0, 0) and route["demand"].sum() <= 9
        assert route["cost_to_next"].tolist() == pytest.approx([math.dist(*leg) for leg in pairwise([*places, (0, 0)])])
