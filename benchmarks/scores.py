"""The returns of A2C, SAC, DQN and recurrent PPO beside published ones, from rlrun's sweeps and `rlrun compare`.

    pip install ".[box2d]"
    python benchmarks/scores.py [--out outputs/scores] [ENV/ALGO ...]

Sweeps that are already in --out are resumed or reused. Tune on other seeds than these. defaults.py measures PPO.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

# The steps, and the RL Baselines3 Zoo's evaluation return.
REFERENCES = {
    "cartpole/a2c": (500_000, 500),
    "acrobot/a2c": (500_000, -83.4),
    "cartpole_novel/ppo": (100_000, 500),
    "pendulum_novel/ppo": (100_000, -218),
    "pendulum/sac": (20_000, -157),
    "cartpole/dqn": (50_000, 500),
    "acrobot/dqn": (100_000, -76.6),
    "lunarlander/dqn": (100_000, 154),
}
RLRUN = [sys.executable, "-m", "rlrun"]


def sweep(preset: str, folder: Path) -> None:
    env, algo = preset.split("/")
    settings = [f"env={env}", f"algo={algo}", "seed=1,2,3,4,5", "logger=none", f"hydra.sweep.dir={folder}"]
    settings += [f"total_steps={REFERENCES[preset][0]}", "eval.episodes=0", "eval.final_episodes=100"]
    command = ["resume", str(folder)] if folder.exists() else ["-m", *settings]
    subprocess.run([*RLRUN, *command], stdout=sys.stderr, check=True)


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
        f"{REFERENCES[preset][1]:,}",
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
    print("| Preset | Steps | Seeds | Evaluation: mean (95% interval) | Zoo | Warnings |")
    print("|---" * 6 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
