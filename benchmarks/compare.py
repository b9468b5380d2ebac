"""How honest and how fast `rlrun compare` is. Run from the checkout: python benchmarks/compare.py"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from rlrun.analysis.comparison import rank, rank_by
from rlrun.analysis.results import FINAL_RETURN, read_result
from rlrun.config.compose import compose

GROUPS = 3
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


def write_runs(root: Path, groups: int, seeds: int, rows: int) -> None:
    """Folders with the real default config, and metric rows as wide as a real run's."""
    config = json.loads(json.dumps(compose([]).config, default=vars))
    rng = np.random.default_rng(0)
    keys = ["train/return", *(f"loss/term_{index}" for index in range(19))]
    lines = "".join(
        json.dumps({"step": 512 * (row + 1), **dict(zip(keys, (row + rng.random(20)).tolist(), strict=True))}) + "\n"
        for row in range(rows)
    )
    for index in range(groups * seeds):
        folder = root / str(index)
        folder.mkdir(parents=True)
        config["seed"], config["optim"]["lr"] = index % seeds, 1e-4 * (1 + index // seeds)
        record = {"format": 1, "status": "finished", "steps": 512 * rows, "train_seconds": 9.0}
        (folder / "run.json").write_text(json.dumps({**record, "eval": {"mean_return": rng.normal(400, 30)}}))
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "metrics.jsonl").write_text(lines)


def honesty(root: Path, trials: int) -> None:
    write_runs(root, GROUPS, 1, 1)
    templates = [read_result(root / str(index), FINAL_RETURN, False) for index in range(GROUPS)]
    print(f"{trials:,} comparisons of {GROUPS} equal groups a row\n")
    print("| Results across seeds | Seeds | Intervals that cover | Any difference claimed |")
    print("|---|---:|---:|---:|")
    rng = np.random.default_rng(0)
    for name, (draw, truth) in SHAPES.items():
        for seeds in (3, 5):
            values = draw(rng, (trials, GROUPS, seeds))
            areas = 0.5 * values + rng.normal(0, 20, values.shape)
            covered = claimed = 0
            for trial in range(trials):
                samples = [
                    [
                        replace(
                            template,
                            seed=seed,
                            value=values[trial, group, seed],
                            area=areas[trial, group, seed],
                        )
                        for seed in range(seeds)
                    ]
                    for group, template in enumerate(templates)
                ]
                (ranking,) = rank(samples, {})
                covered += sum(group.value.ci_low <= truth <= group.value.ci_high for group in ranking.groups)
                claimed += any(pair.differs or pair.higher_area for pair in ranking.pairs)
            print(f"| {name} | {seeds} | {covered / trials / GROUPS:.1%} | {claimed / trials:.1%} |")


def blocked(root: Path, trials: int) -> None:
    """`--by` on two equal values in two blocks, which lie far apart and differ threefold in their spread."""
    write_runs(root, 2, 1, 1)
    templates = [
        replace(run, settings=replace(run.settings, values={**run.settings.values, "algo.gamma": gamma}))
        for run in (read_result(root / str(index), FINAL_RETURN, False) for index in range(2))
        for gamma in ("0.9", "0.99")
    ]
    print(f"\n{trials:,} comparisons by one key of a 2 × 2 grid a cell: any difference claimed\n")
    print("| Results across seeds | 2 seeds | 3 seeds | 5 seeds |\n|---|---:|---:|---:|")
    rng = np.random.default_rng(0)
    for name, (draw, _) in SHAPES.items():
        rates = []
        for seeds in (2, 3, 5):
            claimed = 0
            for trial in draw(rng, (trials, 4, seeds)) * [[1], [3], [1], [3]]:
                areas = 0.5 * trial + rng.normal(0, 20, trial.shape)
                samples = [
                    [replace(run, seed=seed, value=trial[cell, seed], area=areas[cell, seed]) for seed in range(seeds)]
                    for cell, run in enumerate(templates)
                ]
                (ranking,), _, _ = rank_by("optim.lr", samples, {})
                claimed += any(pair.differs or pair.higher_area for pair in ranking.pairs)
            rates.append(f"{claimed / trials:.1%}")
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


def speed(root: Path) -> None:
    write_runs(root, 100, 5, 300)
    print("\n500 runs in 100 groups, each with 300 rows of 20 metrics\n")
    print("| Command | Wall seconds | CPU seconds |\n|---|---:|---:|")
    for flags in (["--json"], []):
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        command = [sys.executable, "-m", "rlrun", "compare", str(root), *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "OMP_NUM_THREADS": "1"})
        after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"| `{' '.join(['rlrun compare DIR', *flags])}` | {wall:.1f} | {cpu:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("honesty", "blocked", "speed"))
    parser.add_argument("--trials", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.only in (None, "honesty"):
            honesty(Path(scratch, "honesty"), args.trials)
        if args.only in (None, "blocked"):
            blocked(Path(scratch, "blocked"), args.trials)
        if args.only in (None, "speed"):
            speed(Path(scratch, "speed"))
