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
from rlrun.runs.migrations import migrate_config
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


VOTES = {
    **{
        name: f"prompt,chosen,rejected,{name}\np,A,B,100\np,B,A,1\np,B,A,1\np,B,A,1"
        for name in ("votes", "Weight", "n", "n_votes", "Vote count", "# of votes", "frequency", "wins", "times chosen")
    },
    **{
        columns: f"prompt,chosen,rejected,{columns}\np,A,B,100,3"
        for columns in ("votes_chosen,votes_rejected", "n_chosen,n_rejected", "wins,losses", "votes for,votes against")
    },
    "a total": "prompt,chosen,rejected,total votes,chosen_votes,rejected_votes\np,A,B,103,100,3",
    "ties": "prompt,response_a,response_b,a_wins,b_wins,ties\np,A,B,99,2,2",
    "the second leads": "Question,Option 1,Option 2,Votes for 1,Votes for 2\np,A,B,40,1\np,B,A,2,60",
    "winner and loser": "prompt,winner,loser,count\np,A,B,100\np,B,A,3",
    "a winner": "prompt,answer_a,answer_b,winner,n\np,A,B,model_a,90\np,B,A,A,9\np,A,B,b,2\np,A,B,tie (bothbad),2",
    "json": '{"prompt": "p", "response_a": "A", "response_b": "B", "votes_a": 100, "votes_b": 3}',
}


@pytest.mark.parametrize("layout", VOTES)
def test_votes_are_counted_in_every_layout(tmp_path, layout):
    game = read_game(saved(tmp_path, VOTES[layout], "votes"))
    assert game.responses == ["A", "B"]
    assert truth.matrices(game)[0][0, 1] == pytest.approx(101 / 105)


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("Stimmen", ["100", "1", "2"]),
        ("n", ["1", "2", "3"]),
        ("rater_count", ["100", "1", "2"]),
        ("user votes", ["100", "1", "2"]),
        ("importance_weight", ["0.9", "0.1", "0.2"]),
        ("count,weight", ["100,1", "1,2", "2,1"]),
        ("wins,total votes", ["100,101", "1,2", "2,2"]),
        ("losses", ["1", "5", "2"]),
    ],
)
def test_numbers_that_may_be_counts_are_refused_until_the_column_is_named(tmp_path, columns, cells):
    rows = [f"p,{pair},{cell}" for pair, cell in zip(("A,B", "B,A", "B,A"), cells, strict=True)]
    path = saved(tmp_path, "\n".join([f"prompt,chosen,rejected,{columns}", *rows]))
    with pytest.raises(UsageError, match=r"may be counts.*env\.count=null"):
        read_game(path)
    with pytest.raises(UsageError, match="no column"):
        read_game(path, count="vots")
    wins, *losses = (float(cell.split(",")[0]) for cell in cells)
    for count, chance in ((columns.split(",")[0], wins / (wins + sum(losses))), (None, 1 / 3)):
        assert truth.matrices(read_game(path, 0.0, count))[0][0, 1] == pytest.approx(chance)


def test_a_run_that_was_trained_without_its_votes_keeps_its_game_and_is_told(tmp_path):
    env = migrate_config({"env": {"kind": "preference", "data": "votes.csv"}}, format=2)["env"]
    game = read_game(saved(tmp_path, VOTES["votes"]), 0.0, env["count"])
    assert truth.matrices(game)[0][0, 1] == pytest.approx(1 / 4)
    assert [warning.code for warning in game.warnings] == ["count_ignored"]


def test_numbers_that_are_no_counts_are_left_alone(tmp_path):
    header = ",prompt,chosen,rejected,Nr,user_id,word_count,chosen_rating,safe,confidence"
    rows = ["0,p,A,B,1,77,9,5,1,0.5", "4,p,B,A,2,12,30,4,0,2.5", "9,p,B,A,3,40,7,2,1,1"]
    game = read_game(saved(tmp_path, "\n".join([header, *rows])), smoothing=0.0)
    assert truth.matrices(game)[0][0, 1] == pytest.approx(1 / 3)


@pytest.mark.parametrize(("rest", "cause"), [("\np,A,B", "which answer is better"), (",winner\np,A,B,1", "line 2")])
def test_two_answers_need_a_clear_verdict(tmp_path, rest, cause):
    with pytest.raises(UsageError, match=cause):
        read_game(saved(tmp_path, "prompt,response_a,response_b" + rest))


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
    (warning,) = game.warnings
    assert "'Tea' and 'tea '" in warning.message and "tea" not in str(warning.for_loggers()).lower()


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
