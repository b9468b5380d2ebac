"""How much sooner `-m` finishes six equal jobs on two cores than one after another on one core.

    python benchmarks/sweep.py [--seconds 20] [--repeats 1]

It needs Linux and a quiet machine. Times are wall times of whole commands, start-up included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = 6
PROBE_STEPS = 100_000


def timed(arguments: list[str], cores: list[int]) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "rlrun", *arguments],
        check=True,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    return time.perf_counter() - start


def steps_for(seconds: float, common: list[str], core: int, folder: Path) -> int:
    """The steps that make one job last `seconds`. The first probe also fills the caches."""
    steps = PROBE_STEPS
    for probe in (folder / "warm", folder / "probe"):
        wall = timed([*common, f"total_steps={steps}", f"hydra.run.dir={probe}"], [core])
    training = json.loads((probe / "run.json").read_text())["train_seconds"]
    return max(steps // 10, round(steps * (seconds - (wall - training)) / training))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=20, help="how long one job should last")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("overrides", nargs="*", default=["logger=none"], help="settings for every job")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        steps = steps_for(args.seconds, args.overrides, cores[0], folder)
        common = [*args.overrides, f"total_steps={steps}"]
        print(f"{JOBS} jobs of {steps:,} steps\n")
        print("| One job | One after another, one core | `-m`, two cores | Speed-up |\n|---|---|---|---|")
        for repeat in range(args.repeats):
            serial = sum(
                timed([*common, f"seed={seed}", f"hydra.run.dir={folder}/{repeat}-{seed}"], cores[:1])
                for seed in range(JOBS)
            )
            swept = timed(["-m", *common, f"seed=range({JOBS})", f"hydra.sweep.dir={folder}/{repeat}"], cores)
            print(f"| {serial / JOBS:.1f} s | {serial:.1f} s | {swept:.1f} s | {serial / swept:.2f}× |")


if __name__ == "__main__":
    main()
