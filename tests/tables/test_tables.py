import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrun.errors import UsageError
from rlrun.tables import decimal_mark, read_records, read_text, split_table, to_number, write_csv


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "cp1252") for word in ("Köln", "à", "Þór", "20 €", "São João", "Straße")),
        *((word, "cp1252") for word in ("Bodø", "A Coruña", "Forlì", "(£m)", "«\xa0été\xa0»", "Fuß…,Köln", "µg/m³")),
        *(("Köln 東京", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        ("\x1b[32mKöln", "utf-8"),
    ],
)
def test_one_word_among_many_numbers_is_decoded(tmp_path, word, encoding):
    text = "name,x,y\n" + "a,1.5,2.5\n" * 8000 + f"{word},1,2\n"
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv", exact=True) == text


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Москва", "cp1251"),
        ("Łódź", "cp1250"),
        ("トヨタ", "cp932"),
        ("서울", "cp949"),
        ("Αθήνα", "cp1253"),
        ("A", "utf-16-le"),
    ],
)
def test_another_encoding_is_refused(tmp_path, words, encoding):
    (tmp_path / "a.csv").write_text("name,x,y\n" + f"{words},1.5,20\n" * 40, encoding)
    with pytest.raises(UsageError, match="UTF-8"):
        read_text(tmp_path / "a.csv")


def test_a_code_page_that_passes_for_windows_1252_is_shown_once(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("name,x,y\nGyőr,1,2\n", "cp1250")
    for _ in range(2):
        read_text(tmp_path / "a.csv")
    assert capsys.readouterr().err.count("read as Windows-1252, which gives Gyõr") == 1


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("1,5;2,5\n", ["1,5", "2,5"]),
        ("1,5 2,5\n", ["1,5", "2,5"]),
        ("New York City, 1, 2\n", ["New York City", "1", "2"]),
        ("Jan 31, 2024\t6,5 €\n", ["Jan 31, 2024", "6,5 €"]),
        ("31 Jan 2024,4\n", ["31 Jan 2024", "4"]),
        ("1,2,a|b\n", ["1", "2", "a|b"]),
        ('"a; b" | 1 | 2\n', ["a; b", "1", "2"]),
        ("  1   2\n", ["1", "2"]),
        ("0,1.5," * 999 + "7\n", ["0", "1.5"] * 999 + ["7"]),
    ],
    ids=range(9),
)
def test_delimiters(tmp_path, text, cells):
    table = split_table(tmp_path / "a.csv", "A title, of 2024\n\n" + text * 3)
    assert table.rows[1:] == [(line, cells) for line in (3, 4, 5)]


@pytest.mark.parametrize(
    ("cell", "point", "comma"),
    [
        ("1.200", 1.2, 1200),
        ("1,234.5", 1234.5, None),
        ("1 234,5 €", None, 1234.5),
        ("(1'234)", -1234, -1234),
        ("12,34,567", 1234567, None),
        ("−1.500e3", -1500, None),
        *((cell, None, None) for cell in ("", "1 2", "1_0", "1.2.3", "nan", "5 kg")),
    ],
)
def test_numbers(cell, point, comma):
    assert (to_number(cell, "."), to_number(cell, ",")) == (point, comma)


@pytest.mark.parametrize(
    ("cells", "delimiter", "mark"),
    [
        ("1.200 0,5", ";", ","),
        ("1,200 0.5", ";", "."),
        ("1.200 3.400", ";", "."),
        ("1.250 0 3", ",", "."),
        ("1.125 980", ",", "."),
        ("1.200 980", ",", None),
        ("1.125 980", "\t", None),
        ("1.125 3", ";", None),
        ("1,200 3,400", ";", None),
    ],
)
def test_the_decimal_mark_is_shown_or_asked_for(cells, delimiter, mark):
    arguments = [cells.split()], delimiter, "cell {}".format, "Say which."
    if mark:
        assert decimal_mark(*arguments) == mark
    else:
        with pytest.raises(UsageError, match=r"cell 0: .* ambiguous.* Say which"):
            decimal_mark(*arguments)


def test_a_single_field_keeps_its_exact_text(tmp_path):
    (tmp_path / "a.csv").write_text('Prompt\n Once upon a time; then\n"Yes, 007"\n')
    records = read_records(tmp_path / "a.csv", ["prompt"])
    assert [(row.line, row.text("prompt")) for row in records] == [(2, " Once upon a time; then"), (3, "Yes, 007")]


def test_the_limit_is_on_the_unpacked_size(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1,2\n" * 500_000))
    with pytest.raises(UsageError, match="larger than the limit of 1 MB"):
        read_text(tmp_path / "a.gz", max_bytes=10**6)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8), min_size=1, max_size=4))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, cells):
    path = write_csv(tmp_path_factory.getbasetemp() / "a.csv", ["text", "number"], [[cell, -1.5] for cell in cells])
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    for cell, (text, number) in zip(cells, rows, strict=True):
        assert text in (cell, f"'{cell}") and not text.lstrip().startswith(tuple("=+-@")) and number == "-1.5"
