import csv
import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.domains.preference.files import read_game, reference_policy, write_probabilities
from rlrun.errors import UsageError
from tests.domains.preference import truth

HEADER = "prompt,chosen,rejected,count\n"
TABLE = HEADER + "q,café,tea,5\nq,tea,café,1\nq,tea,milk,2\n"
RECORDS = [
    {"prompt": "q", "chosen": "café", "rejected": "tea", "count": 5},
    {"prompt": "q", "chosen": "tea", "rejected": "café"},
    {"prompt": "q", "chosen": "tea", "rejected": "milk", "count": 2},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
# (5 + 1) / (6 + 2) and (2 + 1) / (2 + 2). Café and milk were never compared.
MATRIX = np.array([[0.5, 0.75, 0.5], [0.25, 0.5, 0.75], [0.5, 0.25, 0.5]])


def saved(folder, content, name="data.csv"):
    path = Path(folder) / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


FORMS = {
    "csv": TABLE,
    "jsonl": LINES,
    "json array": json.dumps(RECORDS, indent=2),
    "gzip": gzip.compress(LINES.encode()),
    "bom and crlf": ("\ufeff" + LINES).replace("\n", "\r\n"),
    "bare cr": TABLE.replace("\n", "\r"),
    "utf-16 tabs": TABLE.replace(",", "\t").encode("utf-16"),
    "windows-1252": TABLE.encode("cp1252"),
    "semicolons": "sep=;\n" + TABLE.replace(",", ";").replace("5", "5,0"),
    "title and blank rows": "Survey, week 2\n\n" + TABLE.replace("1\n", "1\n,,,\n\n"),
    "spaces after commas": TABLE.replace(",", ", "),
    "other columns": "ID,Rejected,Prompt,Chosen,COUNT\n1,tea,q,café,5\n2,café,q,tea,\n3,milk,q,tea,2",
    "repeated rows": "prompt,chosen,rejected\n" + "q,café,tea\n" * 5 + "q,tea,café\n" + "q,tea,milk\n" * 2,
    "two files joined": TABLE.replace("1\n", "1\n" + HEADER),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_hand_worked_preferences(tmp_path, form):
    game = read_game(saved(tmp_path, FORMS[form], "data"))
    assert (game.prompts, game.responses, game.warnings) == (["q"], ["café", "tea", "milk"], ())
    assert truth.matrices(game)[0] == pytest.approx(MATRIX)


def test_without_smoothing_a_count_of_zero_is_even(tmp_path):
    game = read_game(saved(tmp_path, TABLE + "r,a,b,0\n"), smoothing=0.0)
    first, second = truth.matrices(game)
    assert (first[0, 1], first[1, 2], second[0, 1]) == pytest.approx((5 / 6, 1.0, 0.5))


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (TABLE + "q,tea\n", 5, "no 'rejected'"),
        (TABLE + ",milk,tea,1\n", 5, "'prompt' is empty"),
        (TABLE + "q,a,b,-1\n", 5, "at least 0"),
        (TABLE + "q,a,b,nan\n", 5, "at least 0"),
        (TABLE + "q,a,b,1e999\n", 5, "at least 0"),
        (TABLE + "q,a,b,1e300\n", 5, "above the limit"),
        (TABLE + 'q,a,b,"1,000"\n', 5, "two ways"),
        (TABLE + "q,yes, please,no,1\n", 5, "double quotes"),
        (TABLE + 'q,"open,b,1\nq,a,b,1\n', 5, "quoting is broken"),
        (HEADER + '\nq,"two\nlines",b,1\nq,a,b,many\n', 5, "'many'"),
        (TABLE.encode() + b"q,\xff,b,1\n", 5, "UTF-8"),
        ("prompt,choosen,rejected\nq,a,b\n", 1, "Did you mean chosen"),
        ("prompt,chosen,rejected,chosen\nq,a,b,c\n", 1, "two columns"),
        (LINES + '\n{"prompt": "q",\n' + LINES, 5, "not valid JSON"),
        (LINES + '["q", "a", "b"]\n', 4, "JSON object"),
        (LINES + '{"prompt": "q", "chosen": ["a"], "rejected": "b"}', 4, "a list of messages"),
        (LINES + '{"prompt": NaN, "chosen": "a", "rejected": "b"}', 4, "not nan"),
        (LINES + '{"prompt": "q", "chosen": "a", "rejected": "b", "count": true}', 4, "at least 0"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, content, line, cause):
    with pytest.raises(UsageError, match=f"line {line}: .*{cause}"):
        read_game(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "cause"), [("\n", "is empty"), (HEADER, "no comparisons"), (b"PK\x03\x04", "workbook")]
)
def test_a_file_without_comparisons_is_refused(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read_game(saved(tmp_path, content))
    with pytest.raises(UsageError, match="Cannot read"):
        read_game(tmp_path / "missing.csv")


def test_likely_slips_are_kept_as_written_and_pointed_out(tmp_path):
    game = read_game(saved(tmp_path, "prompt,chosen,rejected,votes\nq,Tea,milk,3\nq,tea ,milk,4\n"))
    assert game.responses == ["Tea", "milk", "tea "]
    assert "'votes' of env.data is ignored" in game.warnings[0].message
    assert "'Tea' and 'tea '" in game.warnings[1].message


def test_text_stays_text(tmp_path):
    plain = ["007", "NA", "null", "1e3", 'a "b",\nc', "x" * 200_000, "'tis", "a\u2028b"]
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\tx", "'=1+1"]
    with (tmp_path / "data.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [("=A1", text, "other") for text in plain + formulas]
        csv.writer(file).writerows([("prompt", "chosen", "rejected"), *rows])
    game = read_game(tmp_path / "data.csv")
    path = write_probabilities(game, np.full(16, 1 / 16), tmp_path)
    with path.open(newline="", encoding="utf-8-sig") as file:
        written = [row for row in csv.DictReader(file) if row["response"] != "other"]
    assert [row["response"] for row in written] == plain + [f"'{text}" for text in formulas]
    assert {(row["prompt"], row["probability"]) for row in written} == {("'=A1", "0.0625")}
    exact = [json.loads(line) for line in (tmp_path / "probabilities.jsonl").read_text().splitlines()]
    assert [row["response"] for row in exact] == game.responses


TEXT = st.text("='\" ,;\r\n\tab-é{", min_size=1, max_size=4).filter(str.strip)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TEXT, st.lists(TEXT, min_size=2, max_size=5, unique=True))
def test_written_probabilities_read_back_as_a_reference(prompt, responses):
    lines = [json.dumps({"prompt": prompt, "chosen": responses[0], "rejected": r}) for r in responses[1:]]
    policy = np.arange(1, len(responses) + 1) / sum(range(len(responses) + 1))
    with tempfile.TemporaryDirectory() as folder:
        game = read_game(saved(folder, "\n".join(lines)))
        path = write_probabilities(game, policy, Path(folder))
        for written in (path, path.with_suffix(".jsonl")):
            assert np.exp(reference_policy(game, str(written))) == pytest.approx(policy)


def test_references(tmp_path):
    game = read_game(saved(tmp_path, TABLE))
    assert np.exp(reference_policy(game, "uniform")) == pytest.approx([1 / 3] * 3)
    assert np.exp(reference_policy(game, "wins")) == pytest.approx(np.array([6, 4, 1]) / 11)
    start = "prompt,response,probability\nq,café,0.5\nq,tea,0.5\n"
    for rest, cause in [
        ("", "'milk'"),
        ("q,milk,0\n", "line 4: .*above 0"),
        ("q,tea,1\n", "line 4: .*twice"),
    ]:
        with pytest.raises(UsageError, match=cause):
            reference_policy(game, str(saved(tmp_path, start + rest, "reference.csv")))
    with pytest.raises(UsageError, match="uniform, wins or a file"):
        reference_policy(game, "unifrom")


@pytest.mark.parametrize(("answered", "codes"), [(0, ["single_comparisons"]), (10, [])])
def test_one_comparison_for_each_prompt_is_said_to_restate_the_labels(tmp_path, answered, codes):
    rows = [f"q{i},a,b" for i in range(20)] + [f"q{i},b,c" for i in range(answered)]
    (tmp_path / "data.csv").write_text("\n".join(["prompt,chosen,rejected", *rows]))
    warnings = read_game(tmp_path / "data.csv").warnings
    assert [warning.code for warning in warnings if "env=text" in warning.hint] == codes
