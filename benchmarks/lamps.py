"""How much of the gap between random and best play REINFORCE closes on env=lamps.

python benchmarks/lamps.py [--seeds 0 1 2] [OVERRIDE ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rlrun.envs.lamps import reference_returns

COMMAND = [sys.executable, "-m", "rlrun", "env=lamps", "model=cnn", "algo=reinforce", "logger=none"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments, exact = parser.parse_args(), reference_returns()
    print("| Policy | Return | Gap closed | Seconds | CPU seconds |\n|---|---|---|---|---|")
    for name, value in zip(("Random", "Best that ignores the frame", "Best"), exact, strict=True):
        print(f"| {name}, exact | {value:.2f} | {exact.gap_closed(value):.1%} | | |")
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            wall, cpu = time.monotonic(), sum(os.times()[2:4])
            overrides = [f"seed={seed}", f"hydra.run.dir={folder}", *arguments.overrides]
            subprocess.run([*COMMAND, *overrides], check=True, stdout=sys.stderr)
            wall, cpu = time.monotonic() - wall, sum(os.times()[2:4]) - cpu
            value = json.loads(Path(folder, "run.json").read_text())["eval"]["mean_return"]
        print(f"| Learnt, seed {seed} | {value:.2f} | {exact.gap_closed(value):.1%} | {wall:.0f} | {cpu:.0f} |")


if __name__ == "__main__":
    main()
