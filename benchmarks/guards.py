"""What the guards cost: equal runs with guards.enabled true and false, in turn on one pinned core.

    python benchmarks/guards.py [--repeats 9] [--cpu-time]

The settings are speed.py's on CartPole with the compiled MLP, where all else is cheapest.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
from pathlib import Path

from speed import SETTINGS, pin_to_one_core, train_rlrun

NAMES = ("ppo-1x2048", "ppo-8x32", "ppo-64x64", "a2c-8x5")
TARGET = 0.05


def seconds(name: str, seed: int, guarded: bool, cpu_time: bool) -> float:
    overrides = [*SETTINGS[name].overrides(), f"seed={seed}", f"guards.enabled={guarded}", "logger=none"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        return train_rlrun(overrides, Path(scratch, "run"), cpu_time)


def cost(name: str, seed: int, cpu_time: bool) -> float:
    order = (True, False) if seed % 2 else (False, True)
    times = {guarded: seconds(name, seed, guarded, cpu_time) for guarded in order}
    return times[True] / times[False] - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    args = parser.parse_args()
    if args.repeats < 2:
        parser.error("--repeats must be at least 2")
    pin_to_one_core()
    seconds(NAMES[0], 0, True, args.cpu_time)  # the first run in a process pays for late imports
    print("| Setting | Median cost of the guards | Quartiles | Target |\n|---|---|---|---|")
    for name in NAMES:
        low, median, high = statistics.quantiles(cost(name, seed, args.cpu_time) for seed in range(args.repeats))
        print(f"| {name} | {median:+.1%} | {low:+.1%} to {high:+.1%} | at most {TARGET:.0%} |", flush=True)


if __name__ == "__main__":
    main()
