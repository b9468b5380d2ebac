"""How honest `compare` is, and how fast it and `ls` are. Run from the checkout: python benchmarks/compare.py"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from rlrun.analysis.comparison import rank, rank_by
from rlrun.analysis.results import FINAL_RETURN, Result, read_results
from rlrun.analysis.settings import Settings
from rlrun.analysis.stats import ENOUGH_SEEDS, estimate
from rlrun.config.compose import compose

# Each is (sampler of a shape, true mean).
SHAPES = {
    "normal": (lambda rng, size: rng.normal(300, 40, size), 300),
    "heavy tails (t, 3 degrees)": (lambda rng, size: 300 + 40 * rng.standard_t(3, size), 300),
    "skewed (gamma, shape 4)": (lambda rng, size: 500 - rng.gamma(4, 25, size), 400),
    "half of the seeds fail": (
        lambda rng, size: rng.normal(100, 30, size) + 350 * (rng.random(size) < 0.5),
        275,
    ),
    "half at a ceiling": (
        lambda rng, size: np.minimum(rng.normal(500, 50, size), 500),
        500 - 50 / np.sqrt(2 * np.pi),
    ),
    "one seed in five fails": (
        lambda rng, size: rng.normal(100, 30, size) + 350 * (rng.random(size) < 0.8),
        380,
    ),
}


def write_runs(root: Path, groups: int, seeds: int, rows: int, envs: int = 1) -> None:
    """Folders with the real default config, and metric rows as wide as a real run's."""
    config = json.loads(json.dumps(compose([]).config, default=vars))
    rng = np.random.default_rng(0)
    keys = ["train/return", *(f"loss/term_{index}" for index in range(19))]
    lines = "".join(
        json.dumps({"step": 512 * (row + 1), **dict(zip(keys, (row + rng.random(20)).tolist(), strict=True))}) + "\n"
        for row in range(rows)
    )
    for index in range(envs * groups * seeds):
        folder = root / str(index)
        folder.mkdir(parents=True)
        config["seed"] = index % seeds
        config["optim"]["lr"] = 1e-4 * (1 + index // seeds % groups)
        config["env"]["id"] = f"Env-v{index // (seeds * groups)}"
        record = {"format": 1, "status": "finished", "steps": 512 * rows, "train_seconds": 9.0}
        (folder / "run.json").write_text(json.dumps({**record, "eval": {"mean_return": rng.normal(400, 30)}}))
        (folder / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        (folder / "metrics.jsonl").write_text(lines)


def templates(root: Path, groups: int, blocks: int = 1) -> list[list[Result]]:
    """A run for each group and block. Groups differ in optim.lr, and blocks in algo.gamma."""
    folder = Path(tempfile.mkdtemp(dir=root))
    write_runs(folder, groups, 1, 1)
    runs = read_results([folder / str(index) for index in range(groups)], FINAL_RETURN).results.values()
    return [
        [
            replace(run, extremes=(), settings=Settings({"optim.lr": str(group), "algo.gamma": str(block)}, {}))
            for block in range(blocks)
        ]
        for group, run in enumerate(runs)
    ]


def seeds_of(template: Result, values: np.ndarray, rng: np.random.Generator) -> list[Result]:
    areas = 0.5 * values + rng.normal(0, 20, values.shape)
    return [replace(template, seed=seed, value=values[seed], area=areas[seed]) for seed in range(len(values))]


def plain(*sizes: int):
    """Equal groups with these numbers of seeds."""

    def trial(runs, draw, rng):
        return rank([seeds_of(run, draw(rng, size), rng) for (run,), size in zip(runs, sizes, strict=True)], {})

    return len(sizes), 1, trial


def survivors(seeds: int, crashes: int):
    """Two equal groups. In one, the worst seeds crash and leave no result."""

    def trial(runs, draw, rng):
        (first,), (second,) = runs
        kept = np.sort(draw(rng, seeds))[crashes:]
        lost = {first.settings.identity: range(len(kept), seeds)}
        return rank([seeds_of(first, kept, rng), seeds_of(second, draw(rng, seeds), rng)], lost)

    return 2, 1, trial


def blocked(blocks: int, seeds: int, same_runs: bool):
    """`--by` on two equal values. Blocks evaluate the `same_runs` anew, or else differ threefold in their scale."""

    def trial(runs, draw, rng):
        samples = []
        for cells in runs:
            trained = draw(rng, seeds)
            for block, run in enumerate(cells):
                values = trained + rng.normal(0, 5, seeds) if same_runs else draw(rng, seeds) * 3**block
                samples.append(seeds_of(run, values, rng))
        return rank_by("optim.lr", samples, {})[0]

    return 2, blocks, trial


DESIGNS = {
    "2 groups of 3 seeds": plain(3, 3),
    "2 groups of 5": plain(5, 5),
    "2 groups of 10": plain(10, 10),
    "3 groups of 3": plain(3, 3, 3),
    "3 groups of 5": plain(5, 5, 5),
    "3 seeds against 10": plain(3, 10),
    "5 seeds against 20": plain(5, 20),
    "2 groups of 5; the worst 2 of one crash": survivors(5, 2),
    "2 groups of 10; the worst 2 of one crash": survivors(10, 2),
    "`--by`, 2 blocks of 2 seeds": blocked(2, 2, same_runs=False),
    "`--by`, 2 blocks of 3": blocked(2, 3, same_runs=False),
    "`--by`, 2 blocks of 5": blocked(2, 5, same_runs=False),
    "`--by`, 3 seeds evaluated twice": blocked(2, 3, same_runs=True),
    "`--by`, 3 seeds evaluated 4 times": blocked(4, 3, same_runs=True),
    "`--by`, 5 seeds evaluated 4 times": blocked(4, 5, same_runs=True),
}


def heading(first: str) -> None:
    print(f"| {first} | {' | '.join(SHAPES)} |\n|---|{'---:|' * len(SHAPES)}")


def claims(root: Path, trials: int) -> None:
    print(f"{trials:,} comparisons of equal methods a cell: any difference claimed\n")
    heading("Design")
    rng = np.random.default_rng(0)
    for name, (groups, blocks, trial) in DESIGNS.items():
        runs = templates(root, groups, blocks)
        rates = []
        for draw, _ in SHAPES.values():
            rankings = (trial(runs, draw, rng)[0] for _ in range(trials))
            claimed = sum(any(pair.differs or pair.higher_area for pair in own.pairs) for own in rankings)
            rates.append(f"{claimed / trials:.1%}")
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


def coverage(trials: int) -> None:
    print(f"\n{trials:,} intervals a cell: those that cover the true mean\n")
    heading("Seeds")
    rng = np.random.default_rng(0)
    for seeds in (3, 5, ENOUGH_SEEDS):
        rates = []
        for draw, truth in SHAPES.values():
            results = (estimate([dict(enumerate(values))]) for values in draw(rng, (trials, seeds)))
            rates.append(f"{sum(own.ci_low <= truth <= own.ci_high for own in results) / trials:.1%}")
        print(f"| {seeds} | {' | '.join(rates)} |")


def speed(root: Path) -> None:
    print("\nEach run has 300 rows of 20 metrics\n")
    print("| Runs | Command | CPU seconds | MB written |\n|---|---|---:|---:|")
    cases = {
        "3 methods, 5 seeds": ((3, 5, 1), ["compare"]),
        "40 methods, 10 envs, 5 seeds": ((40, 5, 10), ["ls", "ls --json", "compare --aggregate"]),
    }
    for name, ((groups, seeds, envs), commands) in cases.items():
        folder = root / str(groups)
        write_runs(folder, groups, seeds, 300, envs)
        for words in commands:
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            command = [sys.executable, "-m", "rlrun", *words.split(), str(folder)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "OMP_NUM_THREADS": "1"})
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            size = sum(file.stat().st_size for file in folder.glob("compare/*")) / 1e6
            print(f"| {groups * seeds * envs:,}: {name} | `{words}` | {cpu:.1f} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("claims", "coverage", "speed"))
    parser.add_argument("--trials", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.only in (None, "claims"):
            claims(Path(scratch), args.trials)
        if args.only in (None, "coverage"):
            coverage(args.trials)
        if args.only in (None, "speed"):
            speed(Path(scratch, "speed"))
