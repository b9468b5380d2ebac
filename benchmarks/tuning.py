"""The search of `rlrun tune`, replayed on tables of results, beside random search.

    python benchmarks/tuning.py TABLES [--runs 32] [--repeats 30]

TABLES is a folder of .npz files with `returns` [settings, 10 seeds, checkpoints], `settings` and their `names`, as
repacked from ARLBench (AutoML Hannover). A search draws its runs from five seeds, and its choice is scored on the
other five. On each table the median setting scores 0 and the best 1, by their mean over all seeds.

The model, a trial's score and the rule for stopping are the shipped ones. The candidates are the table's settings,
and there is no default to begin with. The model's constants were chosen on every other table, from the first on.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from rlrun.sweep.surrogate import RANDOM_STARTS, Surrogate, late_mean, lost_below

SEARCH_SEEDS = 5
# Of the held-out seeds, these confirm the choice. The others show whether what they report holds.
CONFIRMING_SEEDS = 3
COLUMNS = ("held out", "reported", "other seeds", "steps used", "random", "it reports")


@dataclass(frozen=True)
class Table:
    scores: np.ndarray  # [settings, seeds, checkpoints], on the scale above
    places: np.ndarray
    rates: list[bool]

    @classmethod
    def load(cls, path: Path) -> "Table":
        data = np.load(path)
        returns = np.nan_to_num(data["returns"].astype(float), nan=np.nanmin(data["returns"]))
        means = returns[:, :, -1].mean(1)
        ranks = rankdata(data["settings"], "dense", axis=0, nan_policy="omit") - 1
        places = np.nan_to_num(ranks / np.nanmax(ranks, axis=0, initial=1), nan=0.5)
        scores = (returns - np.median(means)) / (means.max() - np.median(means))
        return cls(scores, places, [name == "learning_rate" for name in data["names"]])


def search(table: Table, seeds: np.ndarray, runs: int, rng: np.random.Generator) -> tuple[int, float]:
    """The chosen setting, and the share of the steps that the trials took."""
    count, _, checkpoints = table.scores.shape
    unused = [list(rng.permutation(seeds)) for _ in range(count)]
    starts = rng.permutation(count)
    tried: list[int] = []
    halfway: list[float] = []
    scores: list[float] = []
    used = 0

    def fit() -> Surrogate:
        return Surrogate(table.places[tried], scores, [True] * len(table.rates), table.rates)

    for run in range(runs):
        candidates = [setting for setting in range(count) if unused[setting]]
        setting = starts[run] if run < RANDOM_STARTS else candidates[fit().propose(table.places[candidates])]
        curve = table.scores[setting, unused[setting].pop()]
        early = curve[: checkpoints // 2]
        if (bar := lost_below(halfway, scores)) is not None and early.max() < bar:
            curve = early
        tried.append(setting)
        halfway.append(early.max())
        scores.append(late_mean(list(enumerate(curve, 1))))
        used += len(curve)
    return tried[fit().recommend()], used / (runs * checkpoints)


def replay(table: Table, runs: int, rng: np.random.Generator) -> list[float]:
    """One row of COLUMNS."""
    seeds, held_out = np.split(rng.permutation(table.scores.shape[1]), [SEARCH_SEEDS])
    finals = table.scores[:, :, -1]
    chosen, used = search(table, seeds, runs, rng)
    ours = finals[chosen, held_out]
    drawn = rng.permutation(len(finals))[:runs]
    seen = finals[drawn, rng.choice(seeds, len(drawn))]
    luckiest = finals[drawn[seen.argmax()], held_out].mean()
    return [ours.mean(), ours[:CONFIRMING_SEEDS].mean(), ours[CONFIRMING_SEEDS:].mean(), used, luckiest, seen.max()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=30)
    args = parser.parse_args()
    if not (files := sorted(args.tables.glob("*.npz"))):
        sys.exit(f"{args.tables} has no .npz files.")
    print(f"{'':36}" + "".join(f"{name:>13}" for name in COLUMNS))
    results = np.empty((len(files), args.repeats, len(COLUMNS)))
    for number, file in enumerate(files):
        table = Table.load(file)
        for repeat in range(args.repeats):
            results[number, repeat] = replay(table, args.runs, np.random.default_rng([1, number, repeat]))
        print(f"{file.stem:36}" + "".join(f"{value:13.3f}" for value in results[number].mean(0)), flush=True)
    groups = {"Tables that chose the constants": results[::2], "The other tables": results[1::2], "All tables": results}
    for name, rows in groups.items():
        print(f"{name:36}" + "".join(f"{value:13.3f}" for value in rows.mean((0, 1))))
    errors = results.mean(0).std(0, ddof=1) / np.sqrt(args.repeats)
    print(f"{'Its standard error over repeats':36}" + "".join(f"{value:13.3f}" for value in errors))


if __name__ == "__main__":
    main()
