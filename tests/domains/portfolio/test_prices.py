import datetime
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.domains.portfolio.prices import read_prices
from rlrun.errors import UsageError

CLEAN = """date,AAA,BBB
2024-01-11,1234.5,20
2024-01-12,1240,20.25
2024-01-15,1250.75,19.5
"""
DATES = np.array(["2024-01-11", "2024-01-12", "2024-01-15"], dtype="datetime64[D]")
CLOSES = [[1234.5, 20], [1240, 20.25], [1250.75, 19.5]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="prices.csv", **keys):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prices(path, **keys)

    return read


def dated(*dates):
    text = CLEAN
    for old, new in zip(DATES.astype(str), dates, strict=True):
        text = text.replace(old, new)
    return text


def rows(header, pattern):
    lines = [pattern.format(d=date, a=a, b=b) for date, (a, b) in zip(DATES, CLOSES, strict=True)]
    return "\n".join([header, *lines])


SAME = {
    "clean": CLEAN,
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace(";12", ";1.2"),
    "quoted decimal commas": rows("date,AAA,BBB", '{d},"{a}","{b}"').replace(".", ","),
    "currency": rows("date,AAA,BBB", '{d},"${a:,}",{b} €'),
    "titles": "Closing prices, 2024\nDate:,2024-02-01\nAssets,2\n\n" + CLEAN,
    "cp1252 title": ("Clôture\n" + CLEAN).encode("cp1252"),
    "units row": CLEAN.replace("BBB\n", "BBB\n,USD,USD\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "footer": CLEAN + "Total,3725.25,59.75\nSource: an exchange, 2024\n2024 by its owners,,\n",
    "newest first": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
    "two copies": CLEAN + CLEAN,
    "columns reordered": rows("BBB,AAA,Date", "{b},{a},{d}"),
    "row numbers": rows(",date,AAA,BBB", "7,{d},{a},{b}"),
    "unnamed dates": rows(",AAA,BBB", "{d},{a},{b}"),
    "remarks over two lines": rows("date,AAA,BBB,remark", '{d},{a},{b},"so\nso"'),
    "stray quotes": rows("date,AAA,BBB,remark", '{d},{a},{b},"so'),
    "day first": dated("11/01/2024", "12/01/2024", "15/01/2024"),
    "month first": dated("1/11/24", "1/12/24", "1/15/24"),
    "points": dated("11.01.24", "12.01.24", "15.01.24"),
    "month names": dated("11-Jan-24", '"January 12th, 2024"', "15. January 2024"),
    "short years": dated("11 Jan 24", "Jan 12 24", "15Jan2024"),
    "weekdays": dated("Thu Jan 11 16:00:00 EST 2024", '"Friday, 12/01/2024"', "Mon 15/01/2024"),
    "marked as text": dated("'2024-01-11", "'2024-01-12'", "20240115T160000Z"),
    "compact": dated("20240111", "20240112", "20240115"),
    "serial": dated("45302", "45303", "45306"),
    "unix": dated("1704931200", "1705017600", "1705276800000"),
    "zones": dated("2024-01-11 00:00:00+09:00", "2024-01-12T23:00:00-05:00", "2024/01/15 4:00 PM"),
    "long": rows("Symbol,Date,Close,Adj Close", "BBB,{d},9,{b}\nAAA,{d},9,{a}"),
    "long, own names": rows("when,what,quote", "{d},AAA,{a}\n{d},BBB,{b}"),
    "long, one without adjusted": rows("date,ticker,close,adjusted", "{d},AAA,9,{a}\n{d},BBB,{b},"),
    "yfinance": rows("Price,Close,Close,Low,Low\nTicker,AAA,BBB,AAA,BBB\nDate,,,,", "{d},{a},{b},0,0"),
    "yfinance by ticker": rows("Ticker,AAA,,BBB,\nPrice,Low,Close,Low,Close\nDate,,,,", "{d},1,{a},1,{b}"),
    "yfinance, index reset": rows("Date,Close,Close,Low,Low\n,AAA,BBB,AAA,BBB", "{d},{a},{b},1,1"),
    "yfinance, one field": rows("Ticker,AAA,BBB\nDate,,", "{d},{a},{b}"),
    "named row numbers": rows("index,date,AAA,BBB", "7.0,{d},{a},{b}"),
    "joined names": rows("Date,AAA.Close,AAA.Volume,Close_BBB", "{d},{a},5,{b}"),
}


@pytest.mark.parametrize("name", SAME)
def test_other_spellings_give_the_clean_result(read, name):
    prices = read(SAME[name])
    assert prices.tickers == ("AAA", "BBB")
    np.testing.assert_array_equal(prices.dates, DATES)
    np.testing.assert_array_equal(prices.closes, CLOSES)


def test_a_folder_holds_a_file_per_ticker(tmp_path):
    (tmp_path / "AAA.csv").write_text(rows("Date,Open,Close,Adj Close,Volume", "{d},1,2,{a},0"))
    (tmp_path / "BBB.CSV").write_text(rows("Date;Price", "{d};{b}").replace(".", ","))
    (tmp_path / "._AAA.csv").write_bytes(b"\0\5")
    (tmp_path / "README.txt").write_text("Downloaded in 2024.")
    prices = read_prices(tmp_path)
    assert prices.tickers == ("AAA", "BBB")
    np.testing.assert_array_equal(prices.closes, CLOSES)


@pytest.mark.parametrize("header", ["LOW,OPEN", "NA,PRICE", "600519,7203", "^GSPC,BRK.B", "Index,ROW", "NAV,SYM"])
def test_tickers_may_look_like_something_else(read, header):
    assert read(CLEAN.replace("AAA,BBB", header)).tickers == tuple(header.split(","))


def test_one_ticker_from_yfinance_keeps_its_name(read):
    prices = read(rows("Price,Close,High\nTicker,AAA,AAA\nDate,,", "{d},{a},1"))
    assert prices.tickers == ("AAA",)


REFUSED = {
    "zero": (CLEAN.replace("20.25", "0"), r"row 3, BBB: the price 0 is at or below zero"),
    "negative under a title": ("Title\n\n" + CLEAN.replace("19.5", "-19.5"), r"row 6, BBB: .* below zero"),
    "infinite": (CLEAN.replace("19.5", "inf"), "row 4, BBB: .* not finite"),
    "word": (CLEAN.replace("19.5", "about 19"), "row 4, BBB: 'about 19' is not a price"),
    "conflict": (CLEAN + "2024-01-12,1240,21\n", "row 5: conflicting .* BBB on 2024-01-12 is 21 .* row 3"),
    "ambiguous": (dated("01/02/2024", "02/02/2024", "05/02/2024"), "row 2: .* ambiguous.*env.date_order=dmy"),
    "year first or last": (dated("24-01-11", "24-01-12", "24-01-15"), "ambiguous.*env.date_order=ymd"),
    "two orders": (dated("13/01/2024", "14/01/2024", "01/15/2024"), "row 4: .* does not fit the order dmy"),
    "no such day": (dated("2024-02-30", "2024-01-12", "2024-01-15"), "row 2: '2024-02-30' is not a date"),
    "a German month": (dated("11. Okt 2024", "12. Okt 2024", "15. Okt 2024"), "row 2: .* English name for the month"),
    "no year": (dated("11 Jan", "12 Jan", "15 Jan"), "row 2: '11 Jan' is not a date"),
    "undated": (dated("2024-01-11", "", "2024-01-15"), "row 3: prices without a date"),
    "first row undated": (dated("soon", "2024-01-12", "2024-01-15"), "row 2: prices without a date"),
    "too many cells": (CLEAN.replace("20.25", "20,25"), "row 3: 4 cells under a header of 3"),
    "thousands or decimals": ("date;A\n2024-01-11;999\n2024-01-12;1,001\n", "row 3: .*env.decimal"),
    "no header": (CLEAN.split("\n", 1)[1], "no header"),
    "no dates": ("A,B\n1,2\n3,4\n", "no column of dates"),
    "no closes": (rows("Date,Open,High,Low,Volume", "{d},1,1,1,1"), "no column of closing prices"),
    "no ticker": (rows("date,symbol,close", "{d},A,{a}\n{d},,{b}"), "row 3: a price without a ticker"),
    "header only": ("date,AAA\n", "no rows of prices"),
    "empty": ("", "no rows of prices"),
    "workbook": (b"PK\x03\x04", "Save the prices as CSV"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_files_are_refused_with_the_row(read, name):
    content, message = REFUSED[name]
    with pytest.raises(UsageError, match=message):
        read(content)


def test_keys_settle_what_is_ambiguous(read):
    text = "date;A\n01/02/2024;999\n02/03/2024;1,001\n"
    european = read(text, date_order="dmy", decimal="comma")
    american = read(text, date_order="mdy", decimal="point")
    assert (str(european.dates[1]), european.closes[1, 0]) == ("2024-03-02", 1.001)
    assert (str(american.dates[1]), american.closes[1, 0]) == ("2024-02-03", 1001)


def test_a_missing_file_gets_the_nearest_name(read, tmp_path):
    read(CLEAN)
    with pytest.raises(UsageError, match=r"Did you mean prices\.csv"):
        read_prices(tmp_path / "price.csv")


def test_oddities_are_reported(read):
    prices = read("date,LATE,GAP,ENDS,SPLIT\n2024-01-11,,1,1,8\n2024-01-12,1,null,1,8\n2024-01-15,1,1,#N/A,2\n")
    late, gap, ends, split = prices.notes
    assert "LATE (2024-01-12)" in late
    assert "GAP (1 day, first 2024-01-12)" in gap
    assert "ENDS (2024-01-12)" in ends
    assert "SPLIT (×0.25 on 2024-01-15)" in split


def test_a_day_without_any_price_is_left_out_and_reported(read):
    prices = read("Date,Open,Close\n2024-01-11,1,1\n2024-01-12,null,null\n2024-01-15,1,1\n")
    assert prices.closes.shape == (2, 1)
    assert prices.notes == ("Gaps in every asset, left out: 1 day, first 2024-01-12.",)


def test_shared_files_match_pandas(shared_data):
    folder = shared_data / "prices"
    wide = pd.read_csv(folder / "wide_20_stocks.csv", index_col=0).sort_index(axis=1)
    long = pd.read_csv(folder / "long_format.csv").pivot(index="date", columns="symbol", values="adjusted")
    yahoo = pd.read_csv(folder / "yahoo_one_ticker.csv", index_col=0)[["Adj Close"]]
    for name, frame in {"wide_20_stocks": wide, "long_format": long, "yahoo_one_ticker": yahoo}.items():
        prices = read_prices(folder / f"{name}.csv")
        np.testing.assert_allclose(prices.closes, frame.to_numpy(), rtol=1e-12)
        assert list(prices.dates.astype(str)) == list(frame.index)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    cents=st.lists(st.integers(1, 10**9), min_size=32, max_size=32),
    start=st.dates(datetime.date(1975, 1, 1), datetime.date(2024, 1, 1)),
    form=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%Y%m%d"]),
    separator=st.sampled_from(";\t|"),
    marks=st.sampled_from([(",", "."), (".", ","), ("\u00a0", ","), ("'", "."), ("", ",")]),
    order=st.permutations(range(32)),
)
def test_any_locale_reads_back(tmp_path_factory, cents, start, form, separator, marks, order):
    days = [start + datetime.timedelta(days=index) for index in range(32)]
    local = str.maketrans(dict(zip(",.", marks, strict=True)))
    lines = [f"{days[i]:{form}}{separator}{f'{cents[i] / 100:,.2f}'.translate(local)}" for i in order]
    path = tmp_path_factory.getbasetemp() / "locale.csv"
    path.write_text("\n".join([f"Date{separator}A", *lines]), encoding="utf-8")
    prices = read_prices(path)
    assert prices.dates.tolist() == days
    np.testing.assert_array_equal(prices.closes[:, 0], np.array(cents) / 100)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(name=st.sampled_from(["clean", "long", "yfinance", "titles"]), data=st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, name, data):
    text = SAME[name]
    for _ in range(3):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = text[:at] + data.draw(st.text(',;"\n.-/09e²a ', max_size=3)) + text[at + cut :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text, encoding="utf-8")
    try:
        prices = read_prices(path)
    except UsageError as error:
        assert "damaged.csv" in str(error)
    else:
        assert np.nanmin(prices.closes) > 0
