"""Trains the three quick recipes on one core, and scores them on the test sets and the library files.

    python benchmarks/routing.py --runs outputs/routing

It takes about half an hour. Runs that are already in the folder are scored without training again.
Gaps are to the best known lengths and the published optima in ../shared/data.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from rlrun.config.sections.problem import DECODE_MODES
from rlrun.domains.routing.checker import verify
from rlrun.domains.routing.polish import polish
from rlrun.envs.routing.files import read_instance
from rlrun.runs.folder import RunFolder
from tests.domains.routing.truth import nearest_neighbour_tours

CASES = ("tsp20", "cvrp20", "tsp50")
TEST_INSTANCES = 1000
# Each library's folder, its files' suffix, the run that solves them, and the size that the means stop at.
LIBRARIES = (("tsplib", ".tsp", "tsp20", 200), ("cvrplib", ".vrp", "cvrp20", 101))


def rlrun(*arguments: object) -> tuple[dict, float, float]:
    """A command's JSON, its CPU seconds and its peak memory in GB."""
    command = [sys.executable, "-m", "rlrun", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, env=os.environ | {"OMP_NUM_THREADS": "1"})
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed.")
        output.seek(0)
        return json.load(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def train(runs: Path, case: str) -> dict:
    costs = runs / f"{case}.json"
    if not costs.exists():
        settings = ("logger=none", "trainer.threads=1", "trainer.accelerator=cpu", "env.decode=greedy")
        _, seconds, memory = rlrun(f"experiment=quick_{case}", *settings, f"hydra.run.dir={runs / case}")
        costs.write_text(json.dumps({"seconds": seconds, "memory": memory}))
    return json.loads(costs.read_text())


def instances_trained_on(run: Path) -> int:
    folder = RunFolder.open(run)
    algo = folder.read_config()["algo"]
    rows = [json.loads(line) for line in folder.metrics_file.read_text().splitlines()]
    return int(max(row.get("train/updates", 0) for row in rows)) * algo["minibatch_size"] // algo["epochs"]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def test_sets(runs: Path, data: Path, cases: list[str]) -> None:
    best = np.genfromtxt(data / "reference" / "best_lengths.csv", delimiter=",", names=True)
    header("Recipe", "CPU minutes", "Peak GB", "Instances", *DECODE_MODES)
    for case in cases:
        costs, gaps = train(runs, case), []
        for mode in DECODE_MODES:
            result, _, _ = rlrun("eval", runs / case, "--episodes", TEST_INSTANCES, "--decode", mode)
            gaps.append(f"{result['mean_length'] / best[case][:TEST_INSTANCES].mean() - 1:.2%}")
        spent = (
            f"{costs['seconds'] / 60:.1f}",
            f"{costs['memory']:.2f}",
            f"{instances_trained_on(runs / case):,}",
        )
        row(f"quick_{case}", *spent, *gaps)


def nearest_neighbour_costs(file: Path) -> tuple[float, float]:
    """The best over all first nodes, and that after the same polish as the policy's."""
    instance = read_instance(file)
    tours = nearest_neighbour_tours(instance, np.arange(int(instance.kind == "cvrp"), len(instance.ids)))
    polished = instance.solution(polish(instance, tours))
    verify(instance, polished)
    return instance.costs(tours).min(), polished.cost


def library(run: Path, folder: Path, suffix: str, largest: int) -> None:
    listed = csv.DictReader((folder / "optima.csv").read_text().splitlines())
    optima = {entry["name"]: float(entry["optimum"]) for entry in listed}
    files = [folder / (name + suffix) for name in optima]
    solutions = rlrun("solve", run, *files, "--decode", "augment", "--polish")[0]["solutions"]
    header(folder.name, "Nodes", "Metric", "Policy", "Polished", "Nearest neighbour", "Polished")
    means: dict[str, list[np.ndarray]] = {"all": [], "EUC_2D": []}
    for file, solution in zip(files, solutions, strict=True):
        costs = np.array([solution["policy_cost"], solution["cost"], *nearest_neighbour_costs(file)])
        gaps = costs / optima[file.stem] - 1
        row(file.stem, solution["nodes"], solution["metric"], *(f"{gap:.2%}" for gap in gaps))
        for metric in means.keys() & {"all", solution["metric"]} if solution["nodes"] <= largest else ():
            means[metric].append(gaps)
    for metric, gaps in means.items():
        row(f"Mean of {len(gaps)}", f"to {largest}", metric, *(f"{gap:.2%}" for gap in np.mean(gaps, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=Path, default=Path("outputs/routing"))
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--train-only", action="store_true")
    arguments = parser.parse_args()
    runs, data = arguments.runs, arguments.data
    for case in arguments.cases:
        train(runs, case)
    if arguments.train_only:
        return
    test_sets(runs, data, arguments.cases)
    for folder, suffix, case, largest in LIBRARIES:
        if case in arguments.cases:
            library(runs / case, data / folder, suffix, largest)
    if "tsp20" in arguments.cases:
        _, seconds, memory = rlrun("solve", runs / "tsp20", data / "tsplib" / "pr1002.tsp", "--polish")
        print(f"\npr1002 with --polish: {seconds:.0f} s of CPU and {memory:.2f} GB")


if __name__ == "__main__":
    main()
