"""Self-play, and the central critic. Run from the checkout: python benchmarks/agents.py [PART...]"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import rlrun
from rlrun.cli.main import main as command

MPE = ("simple_speaker_listener_v4", "simple_spread_v4")


def train(folder: Path, *overrides: str) -> tuple[dict, float]:
    """The final evaluation, and the run's CPU seconds."""
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        run = rlrun.train(["env=pettingzoo", "logger=none", f"hydra.run.dir={folder}", *overrides])
    return run.record["eval"], time.process_time() - start


def game(out: Path, name: str, steps: int) -> None:
    result, seconds = train(out / name, f"env.id=pettingzoo.classic.{name}:env", f"total_steps={steps}")
    shares = {key: f"{value:.1%}" for key, value in result.items() if key.startswith(("random/", "earlier/"))}
    print(f"{name}, {steps:,} steps, {seconds:.0f} s CPU: {shares}", flush=True)


def tictactoe(out: Path, args: argparse.Namespace) -> None:
    game(out, "tictactoe_v3", 500_000)


def connect_four(out: Path, args: argparse.Namespace) -> None:
    game(out, "connect_four_v3", 3_000_000)


def critics(out: Path, args: argparse.Namespace) -> None:
    for task in MPE:
        for seed in range(args.seeds):
            for baseline in ("critic", "central_critic"):
                settings = [f"env.id=mpe2.{task}:parallel_env", f"algo.baseline={baseline}", f"seed={seed}"]
                budget = [f"total_steps={args.steps}", "eval.episodes=0", "eval.final_episodes=50"]
                # Without guards no verdict is played, which would take as long as these runs.
                train(out / task / f"{baseline}-{seed}", *settings, *budget, "guards.enabled=false")
        command(["compare", str(out / task), "--by", "algo.baseline"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tictactoe, connect_four, critics)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--steps", type=int, default=50_000, help="of each run of `critics`")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.parts or parts:
            parts[name](args.out or Path(scratch), args)
