"""Env steps a second of PPO with sync and async copies, on two pinned cores.

    pip install ".[mujoco]"
    python benchmarks/workers.py [--steps 40000] [KEY=VALUE ...]

Every run is a fresh process, and the time is that of its training loop.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ENVS = ("HalfCheetah-v5", "Ant-v5")
COPIES = (8, 32)
SETTINGS = "algo.epochs=4 algo.minibatch_size=512 logger=none eval.episodes=0 eval.final_episodes=1 trainer.threads=1"


def speed(overrides: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "rlrun", *SETTINGS.split(), *overrides, f"hydra.run.dir={scratch}/run"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        record = json.loads(Path(scratch, "run", "run.json").read_text())
    return record["steps"] / record["train_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=40_000)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    print("| Env | Copies | sync, steps/s | async, steps/s | Ratio |\n" + "|---" * 5 + "|")
    for env in ENVS:
        for copies in COPIES:
            setting = [f"env.id={env}", f"env.num_envs={copies}", f"total_steps={args.steps}", *args.overrides]
            alone, shared = (speed([*setting, f"env.vectorization={how}"]) for how in ("sync", "async"))
            print(f"| {env} | {copies} | {alone:,.0f} | {shared:,.0f} | {shared / alone:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
