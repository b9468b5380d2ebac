import numpy as np
import pandas as pd
import pytest

from rlrun.domains.portfolio.market import generate_prices
from rlrun.domains.portfolio.prices import read_prices
from rlrun.domains.portfolio.prices.layouts import find_bar
from rlrun.errors import UsageError


def bars(days=60, seed=0):
    """Open, high, low and close [days, 4] of a walk with 20 steps a day."""
    walk = 50 * np.exp(np.cumsum(np.random.default_rng(seed).normal(0, 0.003, days * 20))).reshape(days, 20)
    return np.stack([walk[:, 0], walk.max(axis=1), walk.min(axis=1), walk[:, -1]], axis=1).round(2)


@pytest.fixture
def read(tmp_path):
    def read(names, values, **dialect):
        dates = pd.bdate_range("2021-01-04", periods=len(values), name="Date")
        pd.DataFrame(values, dates, names.split(",")).to_csv(tmp_path / "one.csv", **dialect)
        return read_prices(tmp_path / "one.csv")

    return read


@pytest.mark.parametrize(
    ("names", "ticker"),
    [
        ("XYZ.Open,XYZ.High,XYZ.Low,XYZ.Close", "XYZ"),
        ("open_XYZ,high_XYZ,low_XYZ,close_XYZ", "XYZ"),
        ("1. open,2. high,3. low,4. close", "one"),
        ("Open,High,Low,Price", "one"),
    ],
)
def test_a_named_close_gives_one_asset(read, names, ticker):
    prices = read(names, bars())
    assert prices.tickers == (ticker,)
    np.testing.assert_array_equal(prices.closes[:, 0], bars()[:, 3])


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("Eröffn.,Hoch,Tief,Zuletzt", bars()),
        ("a,b,c", bars()[::-1, 1:]),
        ("o,h,l,c,v", np.c_[bars(), np.arange(60) * 1000]),
        ("A1,A2,A3,A4,B1,B2,B3,B4", np.c_[bars(), bars(seed=1)]),
        ("p,q,r", bars()[:, 3:] * [0.99, 1, 1.01]),
    ],
    ids=range(5),
)
def test_fields_under_any_other_names_are_refused(read, names, values):
    with pytest.raises(UsageError, match=r"move like one asset's.*Name the closing price Close"):
        read(names, values, sep=";", decimal=",")


def test_the_fix_for_separate_assets_works(read):
    assert read("A.Close,B.Close,C.Close,D.Close", bars()).tickers == tuple("ABCD")


@pytest.mark.parametrize("names", ["LOW,NAV", "OPEN,PRICE", "LAST,LOW,OPEN,VOL", "HIGH,LOW,OPEN"])
def test_tickers_that_are_names_of_fields(read, names):
    count = names.count(",") + 1
    closes = generate_prices(count, 60, 0, 0).closes * 2.0 ** np.arange(count)
    assert read(names, closes).tickers == tuple(names.split(","))


def test_bars_are_found_and_assets_that_start_level_are_not():
    for seed in range(30):
        assert find_bar(bars(40, seed))
        assert not find_bar(generate_prices(14, 60, 0.25, seed).closes)


def two_columns(tmp_path, first, second):
    days = np.datetime64("2021-01-01") + np.arange(len(first))
    rows = (f"{day},{a:.2f},{b:.2f}\n" for day, a, b in zip(days, first, second, strict=True))
    (tmp_path / "a.csv").write_text("date,A,B\n" + "".join(rows))
    return read_prices(tmp_path / "a.csv").tickers


@pytest.mark.parametrize("seed", range(5))
def test_an_open_or_a_volume_beside_a_close_is_refused_and_a_twin_share_is_not(tmp_path, seed):
    rng = np.random.default_rng(seed)
    close, other = 100 * np.exp(rng.normal(0, 0.01, (2, 60)).cumsum(axis=1))
    with pytest.raises(UsageError, match="A, B move like one asset's open and close"):
        two_columns(tmp_path, np.r_[100, close[:-1]] * rng.lognormal(0, 0.004, 60), close)
    with pytest.raises(UsageError, match="B moves like a volume"):
        two_columns(tmp_path, close, rng.lognormal(14, 0.3, 60).round())
    for second in (other, close * rng.lognormal(0, 0.002, 60), (500 * other).round()):
        assert two_columns(tmp_path, close, second) == ("A", "B")
