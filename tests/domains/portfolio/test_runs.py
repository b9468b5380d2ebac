import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import rlrun
from rlrun.domains.portfolio.env import TradingEnv
from rlrun.domains.portfolio.market import Market, generate_prices
from rlrun.domains.portfolio.periods import split_days
from rlrun.domains.portfolio.prices import read_prices
from tests.conftest import ROOT
from tests.envs.multiagent.test_agents import record, rows, weights

SMALL = ["env=portfolio", "env.num_envs=2", "algo.rollout_steps=16", "env.episode_days=10", "total_steps=64"]
TINY = [*SMALL, "env.num_assets=2", "env.days=200"]


def write_prices(path, closes):
    dates = pd.bdate_range("2020-01-01", periods=len(closes), name="date")
    pd.DataFrame(closes, dates, ["AAA", "BRK.B"]).to_csv(path)
    return path


@pytest.mark.real_pictures
def test_the_report_agrees_with_the_loaded_policy_on_the_test_period(train, cli):
    run = train(*TINY, "eval.episodes=1")
    market = Market.of(generate_prices(2, 200, 0.25, 0))
    env, policy = TradingEnv(market, split_days(market.prices.dates)["test"], 0.001), rlrun.load_policy(run.dir)
    obs, total = env.reset()[0], 0.0
    while env.agents:
        obs, rewards, *_ = env.step(policy.act(obs))
        total += rewards["controller"]

    result, values = record(run)["eval"], pd.read_csv(run.dir / "equity.csv")
    assert result["mean_return"] == pytest.approx(total, abs=1e-6)
    assert result["total_return"] == pytest.approx(math.expm1(total), abs=1e-6)
    assert values["policy"].iloc[-1] == pytest.approx(1 + result["total_return"])
    assert values["equal_weight"].iloc[-1] == pytest.approx(1 + result["equal_weight"]["total_return"])
    assert values["date"].iloc[-1] == result["period"]["end"] == str(market.prices.dates[-1])
    assert result["validation_return"] == rows(run)[-1]["eval/return"] != result["mean_return"]
    assert "Equal weights" in (run.dir / "report.txt").read_text()
    assert (run.dir / "equity.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(cli("eval", run.dir, "--json", "--episodes", 2).stdout).items() >= result.items()
    assert cli("eval", run.dir, "--video", run.dir / "a.gif").returncode == 2


def test_a_sequential_runs_positions_by_day_give_its_equity(train):
    run = train(*TINY, "env.sequential=true", "env.cost=0", "algo.baseline=central_critic")
    allocated, held = (pd.read_csv(run.dir / f"{name}.csv", index_col="date") for name in ("weights", "positions"))
    prices = generate_prices(2, 200, 0.25, 0)
    closes = pd.DataFrame(prices.closes, prices.dates.astype(str), prices.tickers)
    earned = (held[closes.columns] * closes.pct_change().shift(-1).loc[held.index]).sum(axis=1)
    assert (1 + earned).prod() == pytest.approx(1 + record(run)["eval"]["total_return"], rel=1e-5)
    assert (held[closes.columns] <= allocated[closes.columns]).all(axis=None)
    np.testing.assert_allclose(allocated.sum(axis=1), 1, atol=1e-5)


def test_later_periods_reach_neither_training_nor_the_choice_of_checkpoint(train, tmp_path):
    closes = generate_prices(2, 101, 0.25, 0).closes
    runs = []
    for first_changed in (101, 86, 71):  # none, the test period, and the validation period too
        changed = closes.copy()
        changed[first_changed:] *= 1.3
        path = write_prices(tmp_path / f"{first_changed}.csv", changed)
        runs.append(train(*SMALL, f"env.prices={path}", "eval.episodes=1", "total_steps=128"))
        torch.testing.assert_close(weights(runs[-1]), weights(runs[0]), rtol=0, atol=0)
    validation = [record(run)["best"]["mean_return"] for run in runs]
    assert validation[0] == validation[1] != validation[2]
    assert record(runs[0])["eval"]["mean_return"] != record(runs[1])["eval"]["mean_return"]


@pytest.mark.parametrize("algo", ["a2c", "reinforce"])
def test_late_listings_and_gaps_train_and_are_reported(train, tmp_path, algo):
    closes = generate_prices(2, 100, 0.25, 0).closes
    closes[:90, 1] = closes[93:96, 0] = np.nan
    run = train(*SMALL, f"algo={algo}", f"env.prices={write_prices(tmp_path / 'p.csv', closes)}")
    irregular, untrained = record(run)["warnings"]
    assert run.status == "finished" and "return/BRK.B" in record(run)["eval"]
    assert "BRK.B (2020-05-06)" in irregular["message"] and "AAA (3 days" in irregular["message"]
    assert (untrained["code"], untrained["agent"]) == ("agent_untrained", "BRK.B")


def test_a_bad_price_ends_with_exit_code_2(cli, tmp_path):
    path = write_prices(tmp_path / "p.csv", [[1, 1]] * 20 + [[1, 0]])
    result = cli("env=portfolio", f"env.prices={path}", "logger=none", f"hydra.run.dir={tmp_path}/run")
    assert result.returncode == 2 and "row 22, BRK.B" in result.stderr and "Traceback" not in result.stderr


def test_resuming_with_async_copies_is_exact(train, cli):
    settings = [*TINY, "optim.schedule=constant", "env.policies=shared"]
    whole, half = train(*settings, "total_steps=128"), train(*settings)
    assert cli("resume", half.dir, "total_steps=128", "env.vectorization=async", "env.workers=1").returncode == 0
    torch.testing.assert_close(weights(half), weights(whole), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["wide_20_stocks", "long_format", "yahoo_one_ticker"])
def test_the_shared_price_files_train(train, shared_data, name):
    path = shared_data / "prices" / f"{name}.csv"
    dates = read_prices(path).dates
    periods = [f"env.validation_start={dates[-40]}", f"env.test_start={dates[-20]}"]
    run = train(*SMALL, f"env.prices={path}", *periods, "env.policies=shared", "eval.final_episodes=1")
    assert run.status == "finished" and math.isfinite(record(run)["eval"]["sharpe"])


def test_stds_that_run_away_are_bounded_and_the_losses_stay_finite(train):
    settings = ["algo=a2c", "algo.entropy_coef=5", "algo.rollout_steps=4", "optim.lr=0.1", "total_steps=600"]
    run = train(*TINY, *settings)
    assert run.status == "finished"
    assert all(math.isfinite(value) for row in rows(run) for value in row.values())
    exploding = {w["agent"] for w in record(run)["warnings"] if w["code"] == "entropy_exploding"}
    assert exploding == {"controller", "asset_0", "asset_1"}
    assert rows(run)[-1]["guards/std_max/controller"] < 8


def test_a_short_run_learns_a_strong_signal(train):
    settings = ["env.num_assets=3", "env.days=3000", "env.signal=0.6", "total_steps=6000"]
    result = record(train("env=portfolio", "algo=a2c", "optim.lr=3e-3", *settings))["eval"]
    assert result["sharpe"] > result["equal_weight"]["sharpe"] + 1.5


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_default_run_beats_equal_weights_only_with_the_signal(train, algo):
    planted, absent = (record(train("env=portfolio", f"algo={algo}", f"env.signal={s}")) for s in (0.25, 0))
    assert not planted["warnings"]
    assert planted["eval"]["total_return"] > planted["eval"]["equal_weight"]["total_return"]
    assert absent["eval"]["sharpe"] < absent["eval"]["equal_weight"]["sharpe"]


def test_a_run_names_its_assets_and_a_period_that_is_short(cli, tmp_path):
    path, run = write_prices(tmp_path / "p.csv", generate_prices(2, 48, 0.25, 0).closes), tmp_path / "run"
    trained = cli(*SMALL, f"env.prices={path}", "logger=none", f"hydra.run.dir={run}")
    assert "Read 2 assets, 2020-01-01 to 2020-03-06: AAA, BRK.B." in trained.stderr
    assert "too short for an annualised Sharpe ratio: with 7 returns" in trained.stdout + trained.stderr
    assert "Test period, 2020-02-27" in cli("eval", run).stdout
    assert "Test period, 2020-03-02" in cli("eval", run, "env.test_start=2020-03-02").stdout
    earlier = cli("eval", run, "env.test_start=2020-02-03")
    assert earlier.returncode == 2 and "trained or selected on, 2020-01-02 to 2020-02-26" in earlier.stderr
    assert json.loads((run / "run.json").read_text())["rank_by"] == "validation"


def test_days_that_the_weights_have_seen_are_never_scored(train, cli, tmp_path):
    closes = generate_prices(2, 101, 0.25, 0).closes
    path = write_prices(tmp_path / "p.csv", closes)
    own = [*SMALL, f"env.prices={path}", "eval.episodes=1"]
    first = train(*own)
    loose = shutil.copy(first.dir / "checkpoints" / "best.ckpt", tmp_path)
    for source in (first.dir, loose):
        with pytest.raises(rlrun.UsageError, match=r"test period, 2020-03-02 .* env\.test_start=2020-04-30"):
            train(*own, f"init_from={source}", "env.test_start=2020-03-02")
    with pytest.raises(rlrun.UsageError, match=r"validation period, 2020-02-03 .* env\.validation_start=2020-04-09"):
        train(*own, f"init_from={loose}", "env.validation_start=2020-02-03", "env.test_start=2020-04-30")

    # A run on a market of its own passes on what its source had seen.
    second = train(*TINY, "env.policies=shared")
    third = train(*own, "env.policies=shared", f"init_from={second.dir}")
    assert cli("eval", third.dir, "env.prices=null", "env.num_assets=2", "env.days=200").returncode == 0
    assert cli("eval", third.dir, "env.prices=null", "env.num_assets=2", "env.days=100").returncode == 2

    write_prices(path, closes[:80])
    resumed = cli("resume", first.dir, "total_steps=128")
    assert resumed.returncode == 2 and "Give prices that go on after 2020-04-29" in resumed.stderr
    write_prices(path, closes)
    assert cli("resume", first.dir, "total_steps=128").returncode == 0


@pytest.mark.parametrize("format", [1, 2])
def test_a_run_of_an_earlier_format_has_seen_its_days_too(train, cli, tmp_path, format):
    project = ROOT / "tests" / "runs" / "stored" / f"format{format}_project"
    same = [*SMALL, f"env.prices={project}/prices.csv", "env.policies=shared", "model.hidden_sizes=[4]"]
    with pytest.raises(rlrun.UsageError, match=r"env\.validation_start=2020-04-22 env\.test_start=2020-05-16"):
        train(*same, f"init_from={project}/portfolio", "env.test_start=2020-05-01")
    with pytest.raises(rlrun.UsageError, match="does not say which days"):
        train(*same, f"init_from={shutil.copy(project / 'portfolio/checkpoints/best.ckpt', tmp_path)}")
    run = shutil.copytree(project / "portfolio", tmp_path / "portfolio")
    before = json.loads((run / "run.json").read_text())
    pd.read_csv(project / "prices.csv")[:100].to_csv(tmp_path / "short.csv", index=False)
    assert cli("resume", run, f"env.prices={tmp_path}/short.csv", "total_steps=256").returncode == 2
    assert json.loads((run / "run.json").read_text())["eval"] == before["eval"]


@pytest.mark.real_pictures
def test_odd_tickers_stay_text_and_stopped_prices_are_in_the_result(cli, tmp_path):
    tickers = ["=1+2", "cash", "date", "\x1b[2Jred"]
    closes = generate_prices(4, 200, 0.25, 0).closes
    closes[180:, 0] = closes[197:, 1] = np.nan
    pd.DataFrame(closes, pd.bdate_range("2020-01-01", periods=200, name="Date"), tickers).to_csv(tmp_path / "p.csv")
    run = tmp_path / "run"
    done = cli(*SMALL, f"env.prices={tmp_path}/p.csv", "env.policies=shared", "logger=none", f"hydra.run.dir={run}")
    assert done.returncode == 0 and "\x1b" not in done.stdout + done.stderr + (run / "report.txt").read_text()
    held = pd.read_csv(run / "positions.csv", index_col="date")
    assert list(held) == ["\\x1b[2Jred", "'=1+2", "cash_asset", "date_asset", "cash"]

    result = json.loads(cli("eval", run, "--json").stdout)
    sold, valued = result["stopped_prices"]
    assert sold == {
        "asset": "=1+2",
        "last_price": "2020-09-08",
        "held": pytest.approx(held["'=1+2"]["2020-09-08"], abs=1e-6),
    }
    assert (valued["asset"], valued["last_price"]) == ("cash", "2020-10-01")
    assert "sold at its last price" in result["notes"][-1] and result["notes"][-1] in done.stdout
