"""How long a sweep of ten seeds takes on two cores, beside the same runs started one by one.

    python benchmarks/sweep.py [--jobs 10] [--repeats 1] [--against CHECKOUT] [OVERRIDE ...]

It needs Linux and a quiet machine. Times are wall times of whole commands, with start-up and offline wandb.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]


def timed(checkout: Path, commands: list[list[str]]) -> float:
    env = os.environ | {"PYTHONPATH": str(checkout), "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        for arguments in commands:
            command = [sys.executable, "-m", "rlrun", *arguments]
            subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*", default=["env=cartpole"], help="settings for every job")
    parser.add_argument("--jobs", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--against", type=Path, help="compare with another checkout's sweep instead")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores.")
    os.sched_setaffinity(0, cores)
    sweep = [["-m", *args.overrides, f"seed=range({args.jobs})"]]
    cases = {"`-m`": (HERE, sweep)}
    if args.against:
        cases["`-m` in the other checkout"] = args.against.resolve(), sweep
    else:
        cases["One by one"] = HERE, [[*args.overrides, f"seed={seed}"] for seed in range(args.jobs)]
    for checkout in {checkout for checkout, _ in cases.values()}:
        timed(checkout, [[*args.overrides, "total_steps=256"]])  # fills the kernels' cache
    rounds = [[timed(*case) for case in cases.values()] for _ in range(args.repeats)]
    ours, other = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {' | '.join(cases)} | Ratio |\n|---|---|---|\n| {ours:.1f} s | {other:.1f} s | {other / ours:.2f}× |")


if __name__ == "__main__":
    main()
