"""The layouts of preference files, which both envs read through one reader."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.domains.preference.data import _shared_start, read_answers, read_data
from rlrun.domains.preference.files import read_game
from rlrun.errors import UsageError
from tests.domains.preference import truth


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


def saved(folder, *rows, name="data.jsonl"):
    path = folder / name
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


ASKED = user("Sky?")
LAYOUTS = {
    "text": {"prompt": "Sky?", "chosen": "blue", "rejected": "black"},
    "question": {"system": "", "question": "Sky?", "chosen": "blue", "rejected": "black"},
    "input": {"input": "Sky?", "chosen": "blue", "rejected": "black"},
    "messages": {"prompt": [ASKED], "chosen": [bot("blue")], "rejected": [bot("black")]},
    "implicit messages": {"chosen": [ASKED, bot("blue")], "rejected": [ASKED, bot("black")]},
    "prompt and whole talks": {"prompt": "Sky?", "chosen": [ASKED, bot("blue")], "rejected": [ASKED, bot("black")]},
    "text prompt, messages": {"prompt": "Sky?", "chosen": [bot("blue")], "rejected": [bot("black")]},
    "sharegpt": {
        "conversations": [{"from": "human", "value": "Sky?"}],
        "chosen": {"from": "gpt", "value": "blue"},
        "rejected": {"from": "gpt", "value": "black"},
    },
    "parts": {"prompt": [user([{"type": "text", "text": "Sky?"}])], "chosen": "blue", "rejected": "black"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_comparison_and_the_same_game(tmp_path, layout):
    path = saved(tmp_path, LAYOUTS[layout])
    (row,) = read_data(path, prompts_alone=True).comparisons
    assert (row.prompt, row.chosen, row.rejected, row.prompt.conversation()) == ("Sky?", "blue", "black", [ASKED])
    game = read_game(path)
    assert (game.prompts, game.responses) == (["Sky?"], ["blue", "black"])


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [
        ("The sky is", " blue.", " black."),
        ("Sky?\n", "blue", "black"),
        ("It is", " blue", " bluer"),
        ("天空是", "蓝的", "黑的"),
        ("\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: Sky?\n\nAssistant:", " It is blue.", " It is black."),
    ],
)
def test_an_implicit_prompt_ends_before_the_word_or_turn_that_differs(tmp_path, prompt, chosen, rejected):
    (row,) = read_data(saved(tmp_path, {"chosen": prompt + chosen, "rejected": prompt + rejected})).comparisons
    assert (row.prompt, row.chosen, row.rejected) == (prompt, chosen, rejected)


@settings(max_examples=200)
@given(*[st.text("ab .\né", max_size=6)] * 3)
def test_an_implicit_prompt_is_a_start_of_both_and_splits_no_word(start, first, second):
    texts = start + first, start + second
    prompt = _shared_start(*texts)
    for text in texts:
        assert text.startswith(prompt)
        assert not prompt or not (prompt[-1] in "ab" and text[len(prompt) : len(prompt) + 1] in ("a", "b"))


def test_a_conversation_keeps_its_messages(tmp_path):
    talk = [{"role": "system", "content": "Be brief."}, ASKED, bot("Which?"), user("Ours.")]
    path = saved(tmp_path, {"chosen": [*talk, bot("blue")], "rejected": [*talk, bot("black")]})
    (prompt,) = read_data(path).prompts
    assert prompt.conversation() == talk
    assert prompt == "System: Be brief.\n\nUser: Sky?\n\nAssistant: Which?\n\nUser: Ours."


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.txt", ["Tell me, please ", "", "007", "Tell me, please"]),
        ("a.csv", ["prompt", '"Tell me, please"', "007"]),
        ("a.jsonl", [{"prompt": "Tell me, please"}, {"Prompt": "007", "id": 1}]),
        ("a.jsonl", [{"messages": [user("Tell me, please"), bot("No.")]}, {"prompt": [user("007")]}]),
    ],
)
def test_prompts_alone(tmp_path, name, rows):
    path = saved(tmp_path, *rows, name=name)
    data = read_data(path, prompts_alone=True)
    assert (data.prompts, data.comparisons) == (["Tell me, please", "007"], [])
    with pytest.raises(UsageError, match="chosen"):
        read_game(path)


LINES = [
    "Question, answer and reason: give all three for 2+2.",
    "Input; output",
    "Question,answer and reason for 2+2",
    "Which is it: picked, chosen, rejected, or lost?",
    '"Hello," she said. Go on',
    '{"a": 1} is what',
    "Tell me about the winter, please.",
]


@pytest.mark.parametrize("first", range(len(LINES)))
@pytest.mark.parametrize(
    ("name", "header"),
    [("a.txt", []), ("a.txt", ["Prompt"]), ("a.csv", ["question"]), ("a.csv", ["sep=,", "Survey", "", '"prompt"'])],
)
def test_each_line_is_a_prompt_whatever_its_punctuation(tmp_path, name, header, first):
    lines = LINES[first:] + LINES[:first]
    assert read_data(saved(tmp_path, *header, *lines, name=name), prompts_alone=True).prompts == lines


def test_a_column_that_a_spreadsheet_quoted_is_read_back(tmp_path):
    prompts = [*LINES, 'two\n"lines"']
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([text] for text in ["prompt", *prompts])
    assert read_data(tmp_path / "a.csv", prompts_alone=True).prompts == prompts


@pytest.mark.parametrize("rows", [["id\tprompt", "1\tq"], ["prompt, chosen, rejected", "q, a, b"], [{"prompt": "q"}]])
def test_a_table_may_be_called_txt(tmp_path, rows):
    assert read_data(saved(tmp_path, *rows, name="a.txt"), prompts_alone=True).prompts == ["q"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([LINES[0], LINES[-1]], "sentence .* in its header"),
        (["prompt,", LINES[-1]], "line 2: .*double quotes"),
        (["id,text", "1,q"], "must name prompt"),
    ],
)
def test_a_table_of_prompts_that_would_be_misread_is_refused(tmp_path, rows, cause):
    with pytest.raises(UsageError, match=cause):
        read_data(saved(tmp_path, *rows, name="a.csv"), prompts_alone=True)


def test_a_row_of_totals_is_no_prompt(tmp_path):
    path = saved(tmp_path, "prompt,chosen,rejected,votes", "q,a,b,3", "Total,,,3", name="a.csv")
    data = read_data(path, prompts_alone=True)
    assert (data.prompts, data.warnings) == (["q"], [])


def test_ties_and_empty_answers_are_counted_and_used(tmp_path):
    pair = {"prompt": "q", "chosen": "a", "rejected": "b"}
    ties = [pair | {"tie": True}, pair | {"score_chosen": 7, "score_rejected": 7.0}, pair | {"rejected": "a"}]
    path = saved(tmp_path, pair | {"tie": False}, *ties, pair | {"rejected": ""})
    assert read_data(path).counts == {"rows": 5, "ties": 3, "empty_answers": 1}
    game = read_game(path, smoothing=0.0)
    assert game.responses == ["a", "b", ""]
    assert truth.matrices(game)[0][0] == pytest.approx([0.5, 2 / 3, 1.0])
    assert [warning.code for warning in game.warnings] == ["ties", "empty_answers"]
    assert "3 of 5 rows of data.jsonl, first at line 2," in game.warnings[0].message


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"chosen": "blue", "rejected": "black"}, "no 'prompt'"),
        ({"promt": "q", "chosen": "a", "rejected": "b"}, "Did you mean prompt"),
        ({"prompt": "q", "chosen": "a"}, "no 'rejected'"),
        ({"prompt": "q", "chosen": None, "rejected": "b"}, "'chosen' is empty"),
        ({"prompt": [{"role": "user"}]}, "'role' and a text 'content'"),
        ({"text": "q"}, "no 'prompt'"),
        ({"prompt": " "}, "empty"),
        ({"prompt": [bot("a")]}, "empty"),
        ({"prompt": "q", "chosen": "a", "rejected": "b", "tie": "maybe"}, "true or false"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        fine = {"prompt": "fine"} | ({"chosen": "a", "rejected": "b"} if "chosen" in row else {})
        read_data(saved(tmp_path, fine, row), prompts_alone=True)


def test_a_stray_line_among_comparisons_is_not_taken_for_a_prompt(tmp_path):
    with pytest.raises(UsageError, match="line 3: there is no 'chosen'"):
        read_data(saved(tmp_path, "prompt,chosen,rejected", "q,a,b", "Total", name="a.csv"), prompts_alone=True)


def test_the_public_file_is_read_whole(shared_data):
    path = shared_data / "preferences" / "llmfao.jsonl.gz"
    assert read_data(path).counts["rows"] == 1245
    assert len(read_game(path).prompts) == 13


@pytest.mark.parametrize("written", [json.dumps, repr, lambda messages: str(np.array(messages))])
@pytest.mark.parametrize("answer", ["blue", 'It\'s "blue":\n} { é😀\\' * 9])
def test_messages_in_a_csv_file_are_messages(tmp_path, written, answer):
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("chosen", "rejected"), [written([ASKED, bot(text)]) for text in (answer, "no")]])
    (row,) = read_data(tmp_path / "a.csv").comparisons
    assert (row.prompt.messages, row.chosen, row.rejected) == ([ASKED], answer, "no")


@pytest.mark.parametrize("answer", ['[{"value": 1}]', '[{"role": "user", "content": "a"}] is a talk', "[{'role': "])
def test_text_that_only_begins_like_messages_stays_text(tmp_path, answer):
    (row,) = read_data(saved(tmp_path, {"prompt": "q", "chosen": answer, "rejected": "b"})).comparisons
    assert row.chosen == answer


@pytest.mark.parametrize("prompt", ["Sky?", [ASKED]])
def test_turns_that_both_answers_begin_with_do_not_replace_the_prompt(tmp_path, prompt):
    call = [bot("Let me look."), {"role": "tool", "content": "450 nm"}]
    for start, talk in [(call, [ASKED, *call]), ([bot("Hello."), ASKED],) * 2]:
        path = saved(tmp_path, {"prompt": prompt, "chosen": [*start, bot("blue")], "rejected": [*start, bot("black")]})
        (row,) = read_data(path).comparisons
        assert (row.prompt.messages, row.chosen) == (talk, "blue")


def test_true_and_false_may_be_in_a_spreadsheets_own_language(tmp_path):
    ties = saved(tmp_path, "prompt;chosen;rejected;tie", "q;a;b;WAHR", "q;a;c;FALSCH", name="a.csv")
    assert [row.tie for row in read_data(ties).comparisons] == [True, False]
    labelled = saved(tmp_path, "prompt;completion;label", "q;good;WAHR", "q;bad;FALSCH", name="b.csv")
    assert read_answers(labelled) == [("q", "good")]
