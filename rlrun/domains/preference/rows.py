"""The one reader of prompts and comparisons, in the layouts that preference data sets use."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError, did_you_mean
from rlrun.guards import records
from rlrun.tables import Record, read_records, to_number

MAX_COUNT = 1e15
COUNT_SYNONYMS = {"counts", "cnt", "n", "num", "weight", "votes", "times", "frequency"}
PROMPT_FIELDS = ("prompt", "question", "instruction", "messages", "conversations", "input")
ANSWER_FIELDS = ("chosen", "rejected")
ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's names
LAST_TURN = "\n\nAssistant:"  # of a transcript in the style of Anthropic's hh-rlhf
YES, NO = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")
WRITTEN_MESSAGES = re.compile(r"""\s*\[\s*\{\s*(["'])(role|content|from|value)\1\s*:""")
QUOTED_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|\}\s*\{""")

Message = dict[str, str]  # role and content


class Prompt(str):
    """A prompt's text. A conversation reads as a transcript, and keeps its `messages`."""

    messages: Sequence[Message] = ()

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Prompt":
        alone = len(messages) == 1 and messages[0]["role"] == "user"
        prompt = cls(messages[0]["content"] if alone else transcript(messages))
        prompt.messages = messages
        return prompt

    def conversation(self) -> list[Message]:
        return list(self.messages) or [{"role": "user", "content": str(self)}]


def transcript(messages: Sequence[Message]) -> str:
    return "\n\n".join(f"{message['role'].capitalize()}: {message['content']}" for message in messages)


@dataclass(frozen=True)
class Comparison:
    prompt: Prompt
    chosen: str
    rejected: str
    count: float = 1.0
    tie: bool = False


@dataclass(frozen=True)
class Data:
    prompts: list[Prompt]  # each once, in the order of the file
    comparisons: list[Comparison]  # without those of an answer with itself
    counts: dict[str, int]  # rows, ties and empty_answers
    warnings: list[records.Record]


def read_data(path: Path, prompts_alone: bool = False) -> Data:
    """With `prompts_alone`, rows need no answers, and a .txt file may have one prompt on each line."""
    headers = [ANSWER_FIELDS, *((name,) for name in PROMPT_FIELDS if prompts_alone)]
    prompts: dict[Prompt, None] = {}
    comparisons: list[Comparison] = []
    lines: dict[str, list[int]] = {"rows": [], "ties": [], "empty_answers": []}
    names: set[str] = set()
    for row in read_records(path, *headers, each_line="prompt" if prompts_alone else None):
        names.update(row.fields)
        lines["rows"].append(row.line)
        if prompts_alone and names.isdisjoint(ANSWER_FIELDS):  # among comparisons, a bare prompt is a broken row
            prompts.setdefault(_prompt_alone(row))
            continue
        comparison = _comparison(row)
        lines["ties"] += [row.line] * comparison.tie
        lines["empty_answers"] += [row.line] * (not comparison.chosen.strip() or not comparison.rejected.strip())
        if comparison.prompt:
            prompts.setdefault(comparison.prompt)
        if comparison.chosen != comparison.rejected:
            comparisons.append(comparison)
    if not (prompts if prompts_alone else comparisons):
        ties = " of two different answers" * bool(lines["ties"])
        raise UsageError(f"{path} has no {'prompts' if prompts_alone else f'comparisons{ties}'}.")
    counts = {name: len(found) for name, found in lines.items()}
    return Data(list(prompts), comparisons, counts, list(_warnings(path, lines, names if comparisons else set())))


def _prompt_alone(row: Record) -> Prompt:
    messages = _given_prompt(row)
    while isinstance(messages, list) and messages and messages[-1]["role"] == "assistant":
        messages = messages[:-1]  # a worked example, whose answer the policy is to write
    if not messages:
        if row.fields.keys().isdisjoint(PROMPT_FIELDS):
            row.text("prompt")  # which lists the fields that it has
        raise row.error("the prompt is empty.")
    return _with_system(row, messages)


def _comparison(row: Record) -> Comparison:
    prompt = _given_prompt(row)
    chosen, rejected = (_field(row, name) for name in ANSWER_FIELDS)
    if isinstance(chosen, list) and isinstance(rejected, list):
        shared = _alike(chosen[:-1], rejected[:-1])
        prompt = _continued(prompt, chosen[:shared])
        chosen, rejected = chosen[shared:], rejected[shared:]
    elif isinstance(chosen, str) and isinstance(rejected, str) and not prompt:
        prompt = "" if chosen == rejected else _shared_start(chosen, rejected)
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    first, second = _answer(chosen), _answer(rejected)
    if not prompt and first != second:
        lack = "'prompt' is empty" if "prompt" in row.fields else "there is no 'prompt'"
        near = "".join(did_you_mean(name, ["prompt"]) for name in row.fields if name != "prompt")
        raise row.error(f"{lack}, and 'chosen' and 'rejected' do not begin with the same words or messages.{near}")
    count = row.number("count", default=1.0)
    if count > MAX_COUNT:
        raise row.error(f"'count' is {count:g}, above the limit of {MAX_COUNT:g}.")
    tie = _is_tie(row) or first == second
    return Comparison(_with_system(row, prompt) if prompt else Prompt(), first, second, count, tie)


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
    for parse in (json.loads, _python_literal):
        try:
            items = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list) and all(_has_role_and_content(item) for item in items):
            return items
    return text


def _python_literal(text: str) -> Any:
    """NumPy leaves out the commas between items."""
    return ast.literal_eval(QUOTED_OR_GAP.sub(lambda found: found[1] or "}, {", text.strip()))


def _has_role_and_content(item: Any) -> bool:
    return isinstance(item, dict) and (item.keys() >= {"role", "content"} or item.keys() >= {"from", "value"})


def _message(row: Record, name: str, item: Any) -> Message:
    role = content = None
    if isinstance(item, Mapping):
        role, content = item.get("role", item.get("from")), item.get("content", item.get("value"))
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


def _is_tie(row: Record) -> bool:
    flag = str(row.fields.get("tie") or "").strip().lower()
    if flag not in YES + NO:
        raise row.error(f"'tie' must be true or false, not {flag[:40]!r}.")
    scores = [to_number(str(row.fields.get(f"score_{name}", ""))) for name in ANSWER_FIELDS]
    return flag in YES or (scores[0] is not None and scores[0] == scores[1])


def _warnings(path: Path, lines: Mapping[str, list[int]], names: set[str]) -> Iterator[records.Record]:
    def some(kind: str) -> str:
        found = lines[kind]
        return f"{len(found):,} of {len(lines['rows']):,} rows of {path.name}, first at line {found[0]:,},"

    if "count" not in names and (synonyms := sorted(names & COUNT_SYNONYMS)):
        message = f"the field {synonyms[0]!r} of env.data is ignored, so each row counts once."
        yield records.Record("count_ignored", message, "If it holds counts, name it 'count'.", "env", "env.data")
    if lines["ties"]:
        message = f"{some('ties')} are ties. Each counts half for either answer, or not at all if the two are the same."
        yield records.Record("ties", message, "Nothing, if they are meant.", "env", "env.data")
    if lines["empty_answers"]:
        message = f"{some('empty_answers')} have an empty answer, which is compared like any other."
        yield records.Record("empty_answers", message, "If the text was lost, remove those rows.", "env", "env.data")
