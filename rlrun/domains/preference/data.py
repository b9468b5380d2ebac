"""The one reader of prompts and comparisons, in the layouts that preference data sets use."""

import ast
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.domains.preference.layouts import AUTO, PAIRS, UNRANKED, Layout, find_layout
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import Diagnostic
from rlrun.tables import HEADER_SEARCH_ROWS, JSON_SUFFIXES, TRUTH, Record, read_records, read_text, split_lines

PROMPT_FIELDS = ("prompt", "question", "instruction", "messages", "conversations", "input")
ANSWER_FIELDS = ("completion", "response", "answer", "output", "chosen")
CONVERSATION_FIELDS = ("messages", "conversations")
ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's names
LAST_TURN = "\n\nAssistant:"  # of a transcript in the style of Anthropic's hh-rlhf
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
CELL_OR_LINE = re.compile(r'"((?:[^"]|"")*+)"[ \t]*(?:\r\n?|\n|\Z)|[^\r\n]*(?:\r\n?|\n)|[^\r\n]+')
WRITTEN_MESSAGES = re.compile(r"""\s*\[\s*\{\s*(["'])(role|content|from|value)\1\s*:""")
QUOTED_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|\}\s*\{""")

Message = dict[str, str]  # role and content


class Prompt(str):
    """A prompt's text. A conversation reads as a transcript, and keeps its `messages`."""

    messages: Sequence[Message] = ()

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Prompt":
        """The prompt of a conversation."""
        alone = len(messages) == 1 and messages[0]["role"] == "user"
        prompt = cls(messages[0]["content"] if alone else transcript(messages))
        prompt.messages = messages
        return prompt

    def conversation(self) -> list[Message]:
        """Its messages. A plain text is one message of the user's."""
        return list(self.messages) or [{"role": "user", "content": str(self)}]


def digest(text: str) -> str:
    """What stands for a text in a checkpoint, which may be shared where the text may not."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def transcript(messages: Sequence[Message]) -> str:
    """A conversation as plain text, with a role before each turn."""
    return "\n\n".join(f"{message['role'].capitalize()}: {message['content']}" for message in messages)


@dataclass(frozen=True)
class Preference:
    """`chosen` was preferred to `rejected` `count` times, or tied with it so often."""

    prompt: Prompt
    chosen: str
    rejected: str
    count: float = 1.0
    tie: bool = False


@dataclass(frozen=True)
class PreferenceData:
    """The content of one file."""

    prompts: list[Prompt]  # each once, in the order of the file
    comparisons: list[Preference]  # without those of an answer with itself
    counts: dict[str, int]  # rows, ties and empty_answers
    warnings: list[Diagnostic]


def read_data(path: Path, prompts_alone: bool = False, count: str | None = AUTO) -> PreferenceData:
    """With `prompts_alone`, rows need no answers, and a file may have one prompt on each line. `count` is env.count."""
    headers: list[tuple[str, ...]] = list(PAIRS)
    if prompts_alone:  # a refusal asks for the first
        headers = [PROMPT_FIELDS[:1], *headers, *((name,) for name in PROMPT_FIELDS[1:])]
    rows = (prompts_alone and _prompt_lines(path)) or list(read_records(path, *headers))
    layout = find_layout(rows, count)
    if not rows:
        raise UsageError(f"{path} has no {'prompts' if prompts_alone else 'comparisons'}.")
    if layout is None and prompts_alone:
        _check_columns(rows)
        counts = {"rows": len(rows), "ties": 0, "empty_answers": 0}
        return PreferenceData(list(dict.fromkeys(map(_prompt_alone, rows))), [], counts, [])
    if layout is None and any(set(pair) <= rows[0].fields.keys() for pair in UNRANKED):
        raise UsageError(f"{path} does not say which answer is better. Add a 'winner', or 'votes_a' and 'votes_b'.")
    data = _read_comparisons(rows, layout or Layout())
    if not (data.prompts if prompts_alone else data.comparisons):
        raise UsageError(f"{path} has no {'prompts' if prompts_alone else 'comparisons of two different answers'}.")
    return data


def read_answers(path: Path, count: str | None = AUTO) -> list[tuple[Prompt, str]]:
    """Each distinct prompt and answer to imitate: a file's worked examples, or the winners of its comparisons."""
    examples = list(itertools.product(PROMPT_FIELDS, ANSWER_FIELDS))
    headers = [examples[0], *PAIRS, *examples, *((name,) for name in CONVERSATION_FIELDS)]
    rows = _prompt_lines(path) or list(read_records(path, *headers))
    names = {name for row in rows for name in row.fields}
    if not any(names.issuperset(pair) for pair in PAIRS):
        # KTO's files label an answer that is not to be imitated as false.
        good = [row for row in rows if TRUTH.get(str(row.fields.get("label")).strip().lower(), True)]
        return list(dict.fromkeys(map(_worked_example, good)))
    wins: Any = Counter()
    for row in read_data(path, count=count).comparisons:
        wins[row.prompt, row.chosen, row.rejected] += 0 if row.tie else row.count
    return list(dict.fromkeys((prompt, a) for (prompt, a, b), won in wins.items() if won > wins[prompt, b, a]))


def _worked_example(row: Record) -> tuple[Prompt, str]:
    """Of a conversation, the answer is the last message."""
    prompt = _given_prompt(row)
    name = next((name for name in (*ANSWER_FIELDS, *CONVERSATION_FIELDS) if row.fields.get(name) is not None), None)
    answer = _field(row, name) if name else prompt
    if isinstance(answer, list) and answer and answer[-1]["role"] == "assistant":
        prompt = answer[:-1] if prompt == answer else _continued(prompt, answer[:-1])
        answer = answer[-1]["content"]
    elif isinstance(answer, list) or name not in ANSWER_FIELDS:
        raise row.error(
            "there is no answer to learn. Give a 'completion' beside the prompt, 'messages' that end with the "
            "assistant's, or 'chosen' and 'rejected'."
        )
    if not prompt:
        raise row.error("the prompt is empty." if row.fields.keys() & PROMPT_FIELDS else "there is no 'prompt'.")
    return _with_system(row, prompt), answer


def _prompt_lines(path: Path) -> list[Record]:
    """The lines of a .txt file or of a table with one column, in which a comma is text. Nothing for other files."""
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if suffixes & JSON_SUFFIXES:
        return []
    text = read_text(path, "Save it as plain text, CSV or JSON Lines, in UTF-8.", exact=True)
    is_plain = ".txt" in suffixes
    filled = (line.strip() for line in split_lines(text) if line.strip())
    top = list(itertools.islice(filled, 1 if is_plain else HEADER_SEARCH_ROWS))
    if any(map(_is_header, top)) or (JSON_START.match(text) and text.rstrip()[-1] in "]}"):
        return []
    if header := next((line.strip('"') for line in top if line.strip('"').lower() in PROMPT_FIELDS), None):
        below = itertools.dropwhile(lambda cell: cell[1].strip() != header, _single_column(text))
        lines = [(number, cell) for number, cell in below if cell.strip() != header]
    else:
        lines = [(number, line.rstrip()) for number, line in enumerate(split_lines(text), 1)] if is_plain else []
    return [Record(path, number, {"prompt": line}) for number, line in lines if line.strip()]


def _single_column(text: str) -> Iterator[tuple[int, str]]:
    """Each cell with its line. One that is quoted as a whole may span lines, and any other is a line as it stands."""
    number = 1
    for found in CELL_OR_LINE.finditer(text):
        yield number, found[0].rstrip() if found[1] is None else found[1].replace('""', '"')
        number += len(list(split_lines(found[0])))


def _is_header(line: str) -> bool:
    """Whether it names several columns. A sentence may hold such a name too, but is punctuated or has long clauses."""
    names = {cell.strip(' "').lower() for cell in re.split(r"[,;|\t]", line)}
    has_prompt = not names.isdisjoint(PROMPT_FIELDS)
    has_answers = any(set(pair) <= names for pair in PAIRS)
    is_prose = len(names) == 1 or re.search(r"[,;|] |[.?!]$", line) or any(name.count(" ") > 1 for name in names)
    return (has_prompt and has_answers) or ((has_prompt or has_answers) and not is_prose)


def _check_columns(rows: Sequence[Record]) -> None:
    """Refuse a table of prompts in which one has passed for the header, or has been cut at a comma."""
    for row in rows:
        if list(row.fields)[1:] == [""] and str(row.fields[""]).strip():
            raise row.error("the prompt runs into a column without a name. Put it in double quotes.")
    row = rows[0]
    sentences = [name for name in row.fields if name.count(" ") > 1 and name.endswith((".", "?", "!"))]
    if sentences and "prompt" not in row.fields:
        raise UsageError(
            f"{row.path} has the sentence {sentences[0][:40]!r} in its header. "
            "Call the column of prompts 'prompt', or name a file with one prompt on each line .txt."
        )


def _read_comparisons(rows: Sequence[Record], layout: Layout) -> PreferenceData:
    prompts: dict[Prompt, None] = {}
    comparisons: list[Preference] = []
    lines: dict[str, list[int]] = {"rows": [], "ties": [], "empty_answers": []}
    for row in rows:
        prompt, first, second = _texts(row, layout.answers)
        votes = layout.votes(row, first, second)
        if not (first + second).strip() and sum(votes) > 1:
            continue  # a spreadsheet's total
        lines["rows"].append(row.line)
        if votes.ties:
            lines["ties"].append(row.line)
        if not first.strip() or not second.strip():
            lines["empty_answers"].append(row.line)
        if prompt:
            prompts.setdefault(prompt)
        if first == second:
            continue
        if votes.first or not any(votes):  # a pair without votes still names two responses
            comparisons.append(Preference(prompt, first, second, votes.first))
        if votes.second:
            comparisons.append(Preference(prompt, second, first, votes.second))
        if votes.ties:
            comparisons.append(Preference(prompt, first, second, votes.ties, tie=True))
    counts = {name: len(found) for name, found in lines.items()}
    return PreferenceData(list(prompts), comparisons, counts, list(_warnings(rows[0].path, lines, layout)))


def _prompt_alone(row: Record) -> Prompt:
    messages = _given_prompt(row)
    while isinstance(messages, list) and messages and messages[-1]["role"] == "assistant":
        messages = messages[:-1]  # a worked example, whose answer the policy is to write
    if not messages:
        if row.fields.keys().isdisjoint(PROMPT_FIELDS):
            row.text("prompt")  # which lists the fields that it has
        raise row.error("the prompt is empty.")
    return _with_system(row, messages)


def _texts(row: Record, answers: tuple[str, str]) -> tuple[Prompt, str, str]:
    """The row's prompt and its two answers."""
    prompt = _given_prompt(row)
    chosen, rejected = (_field(row, name) for name in answers)
    if isinstance(chosen, list) and isinstance(rejected, list):
        shared = _alike(chosen[:-1], rejected[:-1])
        prompt = _continued(prompt, chosen[:shared])
        chosen = chosen[shared:]
        rejected = rejected[shared:]
    elif isinstance(chosen, str) and isinstance(rejected, str) and not prompt:
        prompt = "" if chosen == rejected else _shared_start(chosen, rejected)
        chosen = chosen[len(prompt) :]
        rejected = rejected[len(prompt) :]
    first = _answer(chosen)
    second = _answer(rejected)
    if not prompt and first != second:
        lack = "'prompt' is empty" if "prompt" in row.fields else "there is no 'prompt'"
        near = "".join(did_you_mean(name, ["prompt"]) for name in row.fields if name != "prompt")
        both = " and ".join(map(repr, answers))
        raise row.error(f"{lack}, and {both} do not begin with the same words or messages.{near}")
    return _with_system(row, prompt) if prompt else Prompt(), first, second


def _continued(prompt: str | list[Message], shared: list[Message]) -> str | list[Message]:
    """The messages that both answers begin with restate the prompt, or, like a tool's call, follow it."""
    if not prompt or not shared or shared[0]["role"] != "assistant":
        return shared or prompt
    given = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    return shared if any(message["content"] == given[-1]["content"] for message in shared) else given + shared


def _given_prompt(row: Record) -> str | list[Message]:
    """Empty if the row has none."""
    name = next((name for name in PROMPT_FIELDS if row.fields.get(name) is not None), None)
    prompt = "" if name is None else _field(row, name)
    if name == "instruction" and isinstance(prompt, str) and row.fields.get("input"):  # Alpaca's layout
        prompt = f"{prompt}\n\n{row.text('input', empty=True)}"
    return "" if isinstance(prompt, str) and not prompt.strip() else prompt


def _with_system(row: Record, prompt: str | list[Message]) -> Prompt:
    messages = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    if row.fields.get("system") and messages[0]["role"] != "system":
        return Prompt.of([{"role": "system", "content": row.text("system", empty=True)}, *messages])
    return Prompt.of(prompt) if isinstance(prompt, list) else Prompt(prompt)


def _field(row: Record, name: str) -> str | list[Message]:
    value = row.fields.get(name)
    if isinstance(value, str) and WRITTEN_MESSAGES.match(value):
        value = _written_messages(value)
    if not isinstance(value, list | dict):
        return row.text(name, empty=True)
    return [_message(row, name, item) for item in (value if isinstance(value, list) else [value])]


def _written_messages(text: str) -> str | list[Any]:
    """A CSV cell holds messages as JSON, or as Python or NumPy prints a list. Anything else stays text."""
    with_commas = QUOTED_OR_GAP.sub(lambda found: found[1] or "}, {", text.strip())  # NumPy leaves them out
    for parse in (json.loads, ast.literal_eval):
        try:
            items = parse(with_commas)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list) and all(_has_role_and_content(item) for item in items):
            return items
    return text


def _has_role_and_content(item: Any) -> bool:
    return isinstance(item, dict) and (item.keys() >= {"role", "content"} or item.keys() >= {"from", "value"})


def _message(row: Record, name: str, item: Any) -> Message:
    role = content = None
    if isinstance(item, Mapping):
        role = item.get("role", item.get("from"))
        content = item.get("content", item.get("value"))
    if isinstance(content, list) and all(
        isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content
    ):
        content = "".join(part["text"] for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        raise row.error(f"{name!r} must be text, or a list of messages that each have a 'role' and a text 'content'.")
    return {"role": ROLES.get(role.lower(), role.lower()), "content": content}


def _answer(answer: str | list[Message]) -> str:
    """Where two conversations part before their last turn, the answer is all that follows."""
    if isinstance(answer, str):
        return answer
    return "\n\n".join(filter(None, [answer[0]["content"], transcript(answer[1:])])) if answer else ""


def _shared_start(first: str, second: str) -> str:
    """What both begin with, up to the last turn of a transcript or else the last whole word."""
    shared = first[: _alike(first, second)]
    if LAST_TURN in shared:
        return shared[: shared.rindex(LAST_TURN) + len(LAST_TURN)]
    splits_word = any(re.match(r"\w\w", text[len(shared) - 1 :], re.ASCII) for text in (first, second))
    if shared and splits_word:
        shared = shared[: len(shared) - len(re.split(r"\W", shared)[-1])]
    return shared.rstrip(" ") if shared.strip() else ""


def _alike(first: Sequence[Any], second: Sequence[Any]) -> int:
    """How many items both begin with."""
    differing = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _warnings(path: Path, lines: Mapping[str, list[int]], layout: Layout) -> Iterator[Diagnostic]:
    def some(kind: str) -> str:
        found = lines[kind]
        return f"{len(found):,} of {len(lines['rows']):,} rows of {path.name}, first at line {found[0]:,},"

    if layout.ignored:
        message = f"env.count=count leaves out the column {layout.ignored[0]!r}, so each row counts once."
        yield Diagnostic("count_ignored", message, "Train with env.count=auto.", "env", "env.count")
    if lines["ties"]:
        message = f"{some('ties')} are ties. Each counts half for either answer, or not at all if the two are the same."
        yield Diagnostic("ties", message, "Nothing, if they are meant.", "env", "env.data")
    if lines["empty_answers"]:
        message = f"{some('empty_answers')} have an empty answer, which is compared like any other."
        yield Diagnostic("empty_answers", message, "If the text was lost, remove those rows.", "env", "env.data")
