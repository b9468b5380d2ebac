"""Nash-MD against equilibria computed independently, against Bradley-Terry, and on a large file.

python -m benchmarks.preferences [--seed N] [OVERRIDE ...]
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import softmax

import rlrun
from rlrun.config.compose import compose
from rlrun.domains.preference.game import cyclic_game
from tests.domains.preference import truth

OPTIMIZERS = ("adamw", "lion", "hybrid")


def measure(folder: Path, matrices: list[np.ndarray], overrides: list[str]) -> str:
    """Train, and compare the written probabilities with the truth, as the cells of a table's row."""
    overrides = ["algo=nash_md", "env=preference", "logger=none", "trainer.threads=1", *overrides]
    algo, started = compose(overrides).config.algo, time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        run = rlrun.train([*overrides, f"hydra.run.dir={tempfile.mkdtemp(dir=folder)}"])
    seconds = time.process_time() - started
    rows = []
    for matrix, policy in zip(matrices, truth.learnt(run.dir), strict=True):
        target = truth.equilibrium(matrix, algo.kl_coef, algo.mixture)
        rewards, first = truth.bradley_terry(matrix), np.full(len(matrix), 1 / len(matrix))
        rivals = np.eye(len(matrix))[rewards.argmax()], softmax(rewards / algo.kl_coef)
        distances = [truth.total_variation(target, other) for other in (first, policy)]
        rows.append(distances + [truth.exploitability(matrix, other) for other in (policy, *rivals)])
    start, end, *exploitabilities = np.array(rows).T
    cells = [f"{start.min():.2f} to {start.max():.2f}", f"{end.max():.4f}"]
    return " | ".join([*cells, *(f"{values.mean():.3f}" for values in exploitabilities), f"{seconds:.0f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(arguments.seed)
        games = {"generated": ([], truth.matrices(cyclic_game(4, 3, arguments.seed)))}
        games["generated"][0].append(f"env.game_seed={arguments.seed}")
        for label, sizes, count in (
            ("2,000 comparisons, 6 prompts", [3, 4, 5, 6, 8, 12], 2_000),
            ("100,000 comparisons, 1,000 prompts", rng.integers(2, 11, 1_000).tolist(), 100_000),
        ):
            path = folder / f"{count}.jsonl"
            games[label] = ([f"env.data={path}"], truth.write_comparisons(path, sizes, count, rng))
        print(
            "| Game | Optimizer | TV at the start | Worst TV at the end | Exploitability | "
            "Bradley-Terry, best | Bradley-Terry, same penalty | CPU seconds |\n" + "|---" * 8 + "|"
        )
        for label, (overrides, matrices) in games.items():
            for optimizer in OPTIMIZERS:
                settings = [*overrides, f"optim={optimizer}", f"seed={arguments.seed}", *arguments.overrides]
                print(f"| {label} | {optimizer} | {measure(folder, matrices, settings)} |", flush=True)


if __name__ == "__main__":
    main()
