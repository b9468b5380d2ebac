"""The presets' returns beside published ones, from rlrun's own sweeps and `rlrun compare`.

    pip install ".[box2d,mujoco]"
    python benchmarks/scores.py [--out outputs/scores] [ENV/ALGO ...]

Sweeps that are already in --out are resumed or reused. Tune presets on other seeds than these.
"""

import argparse
import json
import statistics
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from rlrun.runs.metrics import read_metrics

# The RL Baselines3 Zoo's evaluation returns, and CleanRL's training returns on the v4 envs.
ZOO = {
    "cartpole/ppo": 500,
    "cartpole/a2c": 500,
    "acrobot/ppo": -73.5,
    "acrobot/a2c": -83.4,
    "pendulum/ppo": -172,
    "lunarlander/ppo": 242,
    "cartpole_novel/ppo": 500,
    "pendulum_novel/ppo": -218,
    "pendulum/sac": -157,
    "cartpole/dqn": 500,
    "acrobot/dqn": -76.6,
    "lunarlander/dqn": 154,
}
CLEANRL = {"halfcheetah/ppo": 1443, "hopper/ppo": 2383, "walker2d/ppo": 2288}
# Where no preset sets them.
STEPS = {"pendulum/sac": 20_000, "cartpole/dqn": 50_000, "acrobot/dqn": 100_000, "lunarlander/dqn": 100_000}
REFERENCES = ZOO | CLEANRL
RLRUN = [sys.executable, "-m", "rlrun"]


def sweep(preset: str, folder: Path) -> None:
    env, algo = preset.split("/")
    seeds, episodes = ("1,2,3", 20) if preset in CLEANRL else ("1,2,3,4,5", 100)
    settings = [f"env={env}", f"algo={algo}", f"seed={seeds}", "logger=none", f"hydra.sweep.dir={folder}"]
    settings += [f"total_steps={STEPS[preset]}"] if preset in STEPS else []
    evaluation = ["eval.episodes=0", f"eval.final_episodes={episodes}"]
    command = ["resume", str(folder)] if folder.exists() else ["-m", *settings, *evaluation]
    subprocess.run([*RLRUN, *command], stdout=sys.stderr, check=True)


def late_training_return(run: Path) -> float:
    """The mean over the episodes, with sampled actions, that ended in the last 5% of a run."""
    rows = read_metrics(run / "metrics.jsonl")
    late = [
        (row["train/return"], row["train/episodes"] - before["train/episodes"])
        for before, row in pairwise(rows)
        if row["step"] > 0.95 * rows[-1]["step"] and "train/return" in row
    ]
    return statistics.fmean(*zip(*late, strict=True))


def row(preset: str, folder: Path) -> str:
    compared = subprocess.run([*RLRUN, "compare", str(folder), "--json"], stdout=subprocess.PIPE, check=True)
    (group,) = json.loads(compared.stdout)["groups"]
    runs = [path.parent for path in sorted(folder.glob("*/run.json"))]
    records = [json.loads((run / "run.json").read_text()) for run in runs]
    warnings = sorted({warning["code"] for record in records for warning in record["warnings"]})
    cells = [
        preset,
        f"{records[0]['steps']:,}",
        str(group["n"]),
        f"{group['mean']:,.1f} ({group['ci_low']:,.1f} to {group['ci_high']:,.1f})",
        f"{statistics.fmean(map(late_training_return, runs)):,.1f}",
        f"{REFERENCES[preset]:,} ({'Zoo' if preset in ZOO else 'CleanRL'})",
        ", ".join(warnings) or "none",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("presets", nargs="*", help=f"some of: {', '.join(REFERENCES)}")
    parser.add_argument("--out", type=Path, default=Path("outputs/scores"))
    args = parser.parse_args()
    if unknown := set(args.presets) - set(REFERENCES):
        parser.error(f"unknown presets {', '.join(unknown)}; choose from {', '.join(REFERENCES)}")
    rows = []
    for preset in args.presets or REFERENCES:
        folder = args.out / preset.replace("/", "-")
        sweep(preset, folder)
        rows.append(row(preset, folder))
    print("| Preset | Steps | Seeds | Evaluation: mean (95% interval) | Training return | Reference | Warnings |")
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
