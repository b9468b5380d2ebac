"""How much a busy core slows the default graph run on two cores.

    python benchmarks/busy.py [--steps 819200] [--repeats 2] [OVERRIDE ...]

It needs Linux and a quiet machine. Idle and busy runs alternate. Times are wall times.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            yield
        finally:
            process.kill()


def measure(overrides: list[str], busy: bool) -> tuple[float, float, float]:
    """The seconds of training and of the whole command, and the final return."""
    env = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    with tempfile.TemporaryDirectory() as scratch, busy_core() if busy else contextlib.nullcontext():
        command = [sys.executable, "-m", "rlrun", *overrides, f"hydra.run.dir={scratch}/run"]
        start = time.monotonic()
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        record = json.loads(Path(scratch, "run/run.json").read_text())
    return record["train_seconds"], seconds, record["eval"]["mean_return"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=819_200)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores.")
    os.sched_setaffinity(0, cores)
    overrides = ["model=graph_attn", f"total_steps={args.steps}", "trainer.accelerator=cpu", "logger.mode=offline"]
    overrides += args.overrides
    pairs = [[measure(overrides, busy) for busy in (False, True)] for _ in range(args.repeats)]
    print("| | Idle | Beside a busy core | Ratio |\n|---|---|---|---|")
    for column, name in enumerate(["Training", "The whole command"]):
        idle, busy = (statistics.median(run[column] for run in runs) for runs in zip(*pairs, strict=True))
        print(f"| {name} | {idle:.1f} s | {busy:.1f} s | {busy / idle:.2f}× |")
    print(f"\nFinal returns: {', '.join(map(repr, {run[2] for pair in pairs for run in pair}))}")


if __name__ == "__main__":
    main()
