"""Several agents and the portfolio. Run from the checkout: python benchmarks/portfolio.py [PART...]"""

import argparse
import contextlib
import io
import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import rlrun
from rlrun.domains.portfolio.prices import read_prices
from rlrun.runs.metrics import read_metrics

PRICES = Path(__file__).resolve().parents[2] / "shared" / "data" / "prices"
SPREAD = "mpe2.simple_spread_v4:parallel_env"


def train(out: Path, label: str, *overrides: str) -> dict:
    """The run's record, with its CPU seconds and its rows of metrics."""
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        run = rlrun.train(["logger=none", f"hydra.run.dir={out / label}", *overrides])
    record = json.loads((run.dir / "run.json").read_text())
    return record | {"cpu": time.process_time() - start, "rows": read_metrics(run.dir / "metrics.jsonl")}


def show(label: str, record: dict) -> None:
    policy, equal = record["eval"], record["eval"]["equal_weight"]
    print(
        f"{label:<22} return {policy['total_return']:+7.1%} (equal {equal['total_return']:+7.1%})  "
        f"Sharpe {policy['sharpe']:5.2f} (equal {equal['sharpe']:5.2f})  {record['cpu']:3.0f} s CPU  "
        f"{sorted({warning['code'] for warning in record['warnings']})}",
        flush=True,
    )


def edge(out: Path, args: argparse.Namespace) -> None:
    """Each seed also draws its own market, so that one lucky test period cannot decide the result."""
    for signal in (0.25, 0):
        gaps = []
        for seed in range(args.seeds):
            settings = [f"algo={args.algo}", f"env.signal={signal}", f"seed={seed}", f"env.market_seed={seed}"]
            record = train(out, f"edge-{signal}-{seed}", "env=portfolio", *settings)
            show(f"signal {signal}, seed {seed}", record)
            gaps.append(record["eval"]["sharpe"] - record["eval"]["equal_weight"]["sharpe"])
        low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
        print(f"Sharpe ratio above equal weights: {np.mean(gaps):+.2f} (95%: {low:+.2f} to {high:+.2f})")


def entropy(out: Path, args: argparse.Namespace) -> None:
    settings = ["algo=a2c", "algo.entropy_coef=0.055", f"total_steps={args.long_steps}"]
    record = train(out, "entropy", "env=portfolio", *settings)
    values = [(key, value) for row in record["rows"] for key, value in row.items()]
    show("entropy_coef 0.055", record)
    print(
        f"{record['status']} at {record['steps']:,} steps; "
        f"all metrics finite: {all(math.isfinite(value) for _, value in values)}; "
        f"skipped updates: {max(v for key, v in values if key.startswith('guards/skipped_updates')):g}; "
        f"largest std: {max(v for key, v in values if key.startswith('guards/std_max')):.2f}; "
        f"warned of: {[warning.get('agent') for warning in record['warnings']]}"
    )


def spread(out: Path, args: argparse.Namespace) -> None:
    from mpe2 import simple_spread_v4

    env, rng, totals = simple_spread_v4.parallel_env(), np.random.default_rng(0), np.zeros(200)
    for episode in range(len(totals)):
        env.reset(seed=episode)
        while env.agents:
            rewards = env.step({agent: int(rng.integers(5)) for agent in env.agents})[1]
            totals[episode] += np.mean(list(rewards.values()))
    print(f"simple_spread, random: {totals.mean():.1f} ± {stats.sem(totals):.1f} (standard error)")
    settings = ["env=pettingzoo", f"env.id={SPREAD}", f"algo={args.algo}", f"eval.final_episodes={len(totals)}"]
    record = train(out, "spread", *settings)
    mean, error = record["eval"]["mean_return"], record["eval"]["std_return"] / math.sqrt(len(totals))
    print(f"simple_spread, {args.algo}: {mean:.1f} ± {error:.1f}, in {record['cpu']:.0f} s CPU", flush=True)


def files(out: Path, args: argparse.Namespace) -> None:
    for path in sorted(PRICES.glob("*.csv")):
        show(path.stem, train(out, path.stem, "env=portfolio", f"algo={args.algo}", f"env.prices={path}"))


def loading(out: Path, args: argparse.Namespace) -> None:
    """Ten times the prices of the largest shared file."""
    source = pd.read_csv(PRICES / "wide_20_stocks.csv", index_col=0, parse_dates=True)
    wide = pd.concat([source.add_suffix(f"_{copy}") for copy in range(10)], axis=1)
    wide.to_csv(out / "wide.csv")
    wide.to_csv(out / "european.csv", sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="n/a")
    wide.stack().dropna().rename("close").rename_axis(["date", "symbol"]).to_csv(out / "long.csv")
    for name in ("wide.csv", "european.csv", "long.csv"):
        start = time.process_time()
        count = np.isfinite(read_prices(out / name).closes).sum()
        seconds, size = time.process_time() - start, (out / name).stat().st_size
        print(f"{name:<13} {size / 1e6:3.0f} MB, {count:,} prices: {seconds:.1f} s CPU", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (edge, entropy, spread, files, loading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--long-steps", type=int, default=500_000)
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        out = args.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        for name in args.parts or parts:
            if name in ("files", "loading") and not PRICES.is_dir():
                print(f"Skipping {name}: there is no {PRICES}.")
            else:
                parts[name](out, args)


if __name__ == "__main__":
    main()
