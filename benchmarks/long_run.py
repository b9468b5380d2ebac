"""Memory over a run ten times the default length, and the time that resuming it takes.

python benchmarks/long_run.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from rlrun.config.compose import compose
from rlrun.runs.metrics import read_metrics

ENVIRONMENT = {**os.environ, "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
SHARES = (0.1, 0.25, 0.5, 0.75, 0.95)


def start(*arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", "rlrun", *arguments], env=ENVIRONMENT, stdout=subprocess.DEVNULL)


def memory_along(folder: Path, steps: int) -> list[float]:
    """Resident megabytes when each of SHARES of the run is done."""
    process, found = start(f"total_steps={steps}", f"hydra.run.dir={folder}"), list[float]()
    while len(found) < len(SHARES) and process.poll() is None:
        rows = read_metrics(folder / "metrics.jsonl")
        if rows and rows[-1]["step"] >= SHARES[len(found)] * steps:
            found.append(psutil.Process(process.pid).memory_info().rss / 2**20)
        time.sleep(0.1)
    process.wait()
    return found


def resume_seconds(folder: Path) -> float:
    """CPU seconds of a whole resume that takes one more iteration: start-up, restoring and evaluation."""
    steps, before = json.loads((folder / "run.json").read_text())["steps"], sum(os.times()[2:4])
    if start("resume", str(folder), f"total_steps={steps + 1}").wait():
        sys.exit("The resume failed.")
    return sum(os.times()[2:4]) - before


def main() -> None:
    default = compose([]).config.total_steps
    with tempfile.TemporaryDirectory() as scratch:
        for steps in (default, 10 * default):
            folder = Path(scratch) / str(steps)
            memory = ", ".join(
                f"{mb:.0f} at {s:.0%}" for s, mb in zip(SHARES, memory_along(folder, steps), strict=False)
            )
            size = (folder / "checkpoints/last.ckpt").stat().st_size / 1000
            print(f"{steps:,} steps: MB {memory}; checkpoint {size:.0f} kB; resume {resume_seconds(folder):.1f} CPU s")


if __name__ == "__main__":
    main()
