"""What the guards cost: equal runs with guards.enabled true and false, in turn on one pinned core.

    python benchmarks/guards.py [--repeats 15] [--cpu-time]

The settings are speed.py's on CartPole with the compiled MLP, where all else is cheapest. All runs of a setting
do the same arithmetic, and other load can only slow them. So each stretch between two rows of metrics counts with
its fastest repeat, which is far steadier than the ratio of whole runs that is printed beside it.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from speed import SETTINGS, pin_to_one_core, train_rlrun

from rlrun.runs.metrics import read_metrics

NAMES = ("ppo-1x2048", "ppo-8x32", "ppo-64x64", "a2c-8x5")


def stretches(name: str, guarded: bool, cpu_time: bool) -> np.ndarray:
    """One run's seconds from each row of metrics to the next."""
    overrides = [*SETTINGS[name].overrides(), f"guards.enabled={guarded}", "logger=none"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        run = Path(scratch, "run")
        train_rlrun(overrides, run, cpu_time)
        return np.diff([0, *(row["speed/train_seconds"] for row in read_metrics(run / "metrics.jsonl"))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    args = parser.parse_args()
    pin_to_one_core()
    print("| Setting | Cost of the guards | Median over whole runs |\n|---|---|---|")
    for name in NAMES:
        pairs = [[stretches(name, guarded, args.cpu_time) for guarded in (True, False)] for _ in range(args.repeats)]
        on, off = np.array(pairs).swapaxes(0, 1)
        fastest, whole = on.min(0).sum() / off.min(0).sum(), np.median(on.sum(1) / off.sum(1))
        print(f"| {name} | {fastest - 1:+.1%} | {whole - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
