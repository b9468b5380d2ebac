"""Frames a second through the protocol, with the C++ example's 64×64 frames and no policy.

python benchmarks/external.py [--frames N]
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from rlrun.envs.external import ExternalEnv

EXAMPLE = Path(__file__).parents[1] / "examples" / "cpp" / "spotlights.cpp"


def cpu_seconds() -> float:
    """Of this process, and of the programs that have ended."""
    return sum(os.times()[:4])


def measure(program: str, copies: int, frames: int) -> tuple[float, float]:
    """Frames for each second of wall time, and of all processes' CPU time. Start-up is included."""
    rounds = frames // copies
    actions = np.random.default_rng(0).integers(6, size=(rounds, 6))
    wall, cpu = time.perf_counter(), cpu_seconds()
    envs = [ExternalEnv([program]) for _ in range(copies)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    for index, action in enumerate(actions, start=1):
        for env in envs:
            env.step_async(action)
        for copy, env in enumerate(envs):
            if env.step_wait()[2]:
                env.reset(seed=index * copies + copy)
    for env in envs:
        env.close()
    return rounds * copies / (time.perf_counter() - wall), rounds * copies / (cpu_seconds() - cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=50_000)
    frames = parser.parse_args().frames
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/spotlights"
        subprocess.run(["c++", "-O2", "-o", program, EXAMPLE], check=True)
        print("| Copies | Frames a second | Frames a CPU second |\n|---|---|---|")
        for copies in (1, 4, 8):
            by_wall, by_cpu = measure(program, copies, frames)
            print(f"| {copies} | {by_wall:,.0f} | {by_cpu:,.0f} |")


if __name__ == "__main__":
    main()
