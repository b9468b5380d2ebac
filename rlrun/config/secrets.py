"""Keeping secrets, and values from the environment, out of everything that a run writes or prints."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from rlrun.config.credentials import Suspicion, is_plain_word, is_secret, names_a_file, secrets_inside, suspicion
from rlrun.config.schema import takes_any_text
from rlrun.config.signatures import Executable, signatures_of
from rlrun.config.trees import KeyPath, flatten, leaves, map_leaves
from rlrun.errors import UsageError

REDACTED = "<redacted>"
FROM_ENVIRONMENT = re.compile(r"\$\{\s*oc\.env:\s*(?P<variable>\w+)\s*(?:,\s*(?P<default>[^}]*))?\}")
# Replacing a shorter value wherever it occurs would garble unrelated text.
_MIN_ANYWHERE = 6


@dataclass(frozen=True)
class Secrets:
    """What must not be published, each with its stand-in: its `${oc.env:NAME}`, or else REDACTED."""

    stand_ins: Mapping[str, str] = field(default_factory=dict)  # by secret text, wherever that occurs
    settings: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by a setting's dotted key and value
    origins: Mapping[str, str] = field(default_factory=dict)  # for each secret text, where the config has it

    def __or__(self, other: "Secrets") -> "Secrets":
        stand_ins = {**other.stand_ins, **self.stand_ins}
        return Secrets(stand_ins, {**other.settings, **self.settings}, {**other.origins, **self.origins})

    def scrub(self, text: str) -> str:
        """The text without the secrets, also where they are escaped, quoted or percent-encoded."""
        for pattern, stand_in in self._patterns:
            text = pattern.sub(stand_in.replace("\\", r"\\"), text)
        if short := [secret for secret in self.stand_ins if len(secret) < _MIN_ANYWHERE]:
            spans = set(secrets_inside(text))
            if re.match(r"\+*[\w.-]+=[\[{]", text):  # an override with a list or a mapping, whose items may be such
                items = re.finditer(rf"""[\[,:] ?['"]?({"|".join(map(re.escape, short))})(?=['"]?[\]}},])""", text)
                spans |= {item.span(1) for item in items}
            for start, end in sorted(spans, reverse=True):
                text = text[:start] + self.stand_ins.get(text[start:end], text[start:end]) + text[end:]
        return text

    def scrub_file(self, path: Path) -> None:
        """Take the secrets out of a log, if it exists."""
        if self.stand_ins and path.is_file():
            text = path.read_bytes().decode(errors="surrogateescape")
            if (scrubbed := self.scrub(text)) != text:
                path.write_bytes(scrubbed.encode(errors="surrogateescape"))

    def hide(self, tree: Any) -> Any:
        """A copy of nested lists and mappings, such as a config, without the secrets."""
        return map_leaves(tree, self._hidden) if self.stand_ins or self.settings else tree

    def fingerprints(self, config: Mapping[str, Any]) -> dict[str, str]:
        """By dotted key, a code for each hidden value of a config, which is equal where the values are.

        It is keyed with the user's signing secret, so it tells nothing of the value. It reads SIGNER-VALUE.
        """
        public = flatten(self.hide(config))
        hidden = {key: value for key, value in flatten(config).items() if repr(public[key]) != repr(value)}
        items = [Executable("", ["hidden", *item]) for item in [(), *hidden.items()]] if hidden else []
        signer, *codes = signatures_of(items) or [os.urandom(8).hex() for _ in range(len(hidden) + 1)]
        return {key: f"{signer[:4]}-{code[:8]}" for key, code in zip(hidden, codes, strict=True)}

    def changed_since(self, recorded: Mapping[str, str], config: Mapping[str, Any]) -> list[str]:
        """The keys whose hidden value is not the one that `recorded` has the fingerprint of, as far as that tells."""
        now = self.fingerprints(config)
        return [key for key, code in recorded.items() if now.get(key, code) != code and now[key][:4] == code[:4]]

    def mask(self, state: Any) -> Any:
        """A checkpoint's content, with a filler of each secret's length in its place, so that pickles stay valid."""
        return _replaced(state, self._fillers())

    def unmask(self, state: Any) -> Any:
        """The inverse of `mask`, with the secrets as they were given this time."""
        return _replaced(state, {filler: secret for secret, filler in self._fillers().items()})

    @functools.cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], str]]:
        patterns = []
        for secret in sorted(self.stand_ins, key=len, reverse=True):
            spelled = "".join(map(_spellings, secret))
            if len(secret) >= _MIN_ANYWHERE:
                patterns.append((re.compile(spelled), self.stand_ins[secret]))
            elif len(secret) >= 4 and not is_plain_word(secret):
                patterns.append((re.compile(rf"(?<![^\W_]){spelled}(?![^\W_])"), self.stand_ins[secret]))
        return patterns

    def _hidden(self, path: KeyPath, value: Any) -> Any:
        key = ".".join(map(str, path))
        name = str(path[-1]) if path else ""  # a sweep's record has mappings by dotted key
        if stand_in := self.settings.get((key, str(value))) or self.settings.get((name, str(value))):
            return self.scrub(stand_in)
        return self.scrub(value) if isinstance(value, str) and takes_any_text(key) else value

    def _fillers(self) -> dict[str, str]:
        long = sorted((secret for secret in self.origins if len(secret) >= _MIN_ANYWHERE), key=len, reverse=True)
        return {secret: _filler(self.origins[secret], len(secret.encode())) for secret in long}


def find_secrets(
    resolved: Mapping[str, Any],
    written: Mapping[str, Any],
    arguments: Iterable[str] = (),
    stored: Mapping[str, Any] | None = None,
) -> Secrets:
    """The secrets of a config, and of the `arguments` that gave it.

    `written` is the same config with its references to the environment unresolved. `stored` is the run's config that
    it was made from: what is hidden there stays a secret, whatever it looks like.
    """
    values = dict(leaves(resolved))
    templates = dict(leaves(written))
    templates = {path: text for path, text in templates.items() if FROM_ENVIRONMENT.search(str(text))}
    public = [os.getcwd(), *(str(value) for path, value in values.items() if path not in templates)]
    stand_ins: dict[str, str] = {}
    earlier = dict(leaves(stored or {}))
    settings: dict[tuple[str, str], str] = {}
    for path, value in (values | dict.fromkeys(templates.keys() - values.keys())).items():
        key = ".".join(map(str, path))
        names = _names(path, values)
        text = str(templates.get(path, value))
        if path not in templates and REDACTED not in text and is_secret(names, value):
            literal = [text]
        else:
            literal = [*_inside(text, names[-1]), *_secret_defaults(text, names)]
        if not literal and path not in templates and type(value) in (str, int):
            literal = filled_in(str(earlier.get(path)), text)
        found = dict.fromkeys(literal, REDACTED) | _from_environment(text, names, public)
        stand_ins = found | {secret: old for secret, old in stand_ins.items() if old != REDACTED or secret not in found}
        # A number or a choice of rlrun's own is no secret, and a resumed run must keep it.
        if literal or (path in templates and takes_any_text(key)):
            settings[key, str(value)] = _without(text, literal)
    origins = _origins(stand_ins, values)
    for argument in arguments:
        for secret in [*_inside(argument), *_secret_defaults(argument, argument.partition("=")[0].split("."))]:
            stand_ins.setdefault(secret, REDACTED)
    secrets = Secrets(stand_ins, settings, origins)
    for guard in _guards:
        guard.secrets |= secrets
    return secrets


def filled_in(stored: str, text: str) -> list[str]:
    """What `text` has in the places where `stored` has REDACTED, if the two are otherwise equal."""
    match = REDACTED in stored and re.fullmatch("(.+)".join(map(re.escape, stored.split(REDACTED))), text, re.DOTALL)
    return [secret for secret in match.groups() if REDACTED not in secret] if match else []


def keeping_environment(tree: Any, only_unset: bool = False) -> Any:
    """A config in which the interpolations that read the environment are escaped, so that resolving leaves them."""
    return map_leaves(tree, lambda _, value: _escaped(value, only_unset) if isinstance(value, str) else value)


def _escaped(text: str, only_unset: bool) -> str:
    reads = [match for match in FROM_ENVIRONMENT.finditer(text) if not only_unset or _is_unset(match)]
    opened: list[int] = []
    kept = set()
    for brace in re.finditer(r"(?<!\\)\$\{|\{|\}", text) if reads else ():
        if brace[0] == "}":
            opened = opened[:-1]
        else:
            opened.append(brace.start())
            if any(match.start() == brace.start() for match in reads):
                kept |= {start for start in opened if text[start] == "$"}
    return "".join("\\" * (place in kept) + character for place, character in enumerate(text))


def refuse_unstored(settings: Mapping[str, Any], optional: tuple[str, ...] = ("trainer.env_set.",)) -> None:
    """Raise if a stored setting lacks its secret, or refers to a variable that is not set.

    Keys are dotted. Those that begin with one of `optional` may get their values from the environment later.
    """
    values = {key: str(value) for key, value in settings.items() if not key.startswith(optional)}
    if lacking := [key for key, value in values.items() if REDACTED in value]:
        key, *others = lacking
        also = f" The same goes for {', '.join(others)}." if others else ""
        raise UsageError(
            f"{key} holds a secret, which the run did not store. Give it again as {key}=VALUE; "
            f"as '{key}=${{oc.env:NAME}}' it is read from the environment each time.{also}"
        )
    for key, value in values.items():
        if match := next(filter(_is_unset, FROM_ENVIRONMENT.finditer(value)), None):
            name = match["variable"]
            raise UsageError(
                f"{key} is read from the variable {name}, which is not set. Export {name}, or give {key}=VALUE."
            )


@dataclass
class _Guard:
    secrets: Secrets


_guards: list[_Guard] = []


@contextlib.contextmanager
def keeping_secret(secrets: Secrets) -> Iterator[None]:
    """Keep `secrets`, and those found meanwhile, out of what the block prints and out of the errors that leave it."""
    guard = _Guard(secrets)
    _guards.append(guard)
    stdout: Any = sys.stdout and _ScrubbedStream(sys.stdout, guard)
    stderr: Any = sys.stderr and _ScrubbedStream(sys.stderr, guard)
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            yield
    except Exception as error:
        told = "".join(traceback.format_exception(error)) if guard.secrets.stand_ins else ""
        if guard.secrets.scrub(told) == told:
            raise
        if isinstance(error, UsageError):
            raise UsageError(guard.secrets.scrub(str(error))) from None
        raise RuntimeError(f"This error named a secret, which is left out:\n{guard.secrets.scrub(told)}") from None
    finally:
        _guards.remove(guard)


class _ScrubbedStream:
    def __init__(self, stream: TextIO, guard: _Guard) -> None:
        self._stream = stream
        self._guard = guard

    def write(self, text: str) -> int:
        self._stream.write(self._guard.secrets.scrub(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _origins(secrets: Collection[str], values: Mapping[KeyPath, Any]) -> dict[str, str]:
    """Where a config first has each secret, which is the same when its run is resumed."""
    origins: dict[str, str] = {}
    for path, value in values.items():
        inside = sorted((secret for secret in secrets if secret in str(value)), key=str(value).index)
        for number, secret in enumerate(inside):
            origins.setdefault(secret, f"{'.'.join(map(str, path))} {number}")
    return origins


def _names(path: KeyPath, values: Mapping[KeyPath, Any]) -> list[str]:
    """What a value is called. In a list, that may be the item before it: `--token`, or a header's name."""
    names = [part for part in path if isinstance(part, str)]
    if isinstance(position := path[-1], int):
        before = values.get((*path[:-1], position - 1))
        is_pair = position == 1 and (*path[:-1], 2) not in values and len(path) > 1 and isinstance(path[-2], int)
        if isinstance(before, str) and "=" not in before and (before.startswith("--") or is_pair):
            names.append(before)
    return names or ["item"]


def _inside(text: str, called: str = "") -> list[str]:
    """The secrets that are spelled out within a text. A reference hides itself."""
    references = [match.span() for match in re.finditer(r"\$\{[^}]*\}?|" + REDACTED, text)]
    spans = secrets_inside(text, called)
    return [text[start:end] for start, end in spans if not any(a < end and start < b for a, b in references)]


def _secret_defaults(text: str, names: list[str]) -> Iterator[str]:
    for match in FROM_ENVIRONMENT.finditer(text):
        default = (match["default"] or "").strip("'\" ")
        if "${" not in default and REDACTED not in default:
            is_whole = is_secret(names, default) or is_secret([match["variable"]], default)
            yield from [default] if is_whole else _inside(default, names[-1])


def _from_environment(text: str, names: list[str], public: list[str]) -> dict[str, str]:
    """The variables' values that are hidden wherever they occur. A word, a number or a folder would garble the logs."""
    found = {}
    for match in FROM_ENVIRONMENT.finditer(text):
        variable = match["variable"]
        value = os.environ.get(variable, "")
        is_whole = match[0] == text
        is_named = is_secret([variable], value) or (is_whole and suspicion(names) == Suspicion.CERTAIN)
        is_harmless = is_plain_word(value) or any(value in other for other in public)
        # The name of a run's env or model is in its title, and in its folder's name.
        is_free = len(names) > 2 or names[0] not in ("env", "model", "logger") or names[-1] == "command"
        if value and not names_a_file(value) and (is_named or (is_free and not is_harmless)):
            found[value] = f"${{oc.env:{variable}}}"
        found |= {secret: REDACTED for secret in _inside(value, names[-1]) if secret != value}
    return found


def _is_unset(reference: re.Match[str]) -> bool:
    return reference["default"] is None and reference["variable"] not in os.environ


def _without(text: str, secrets: list[str]) -> str:
    if not secrets:
        return text
    longest_first = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])", REDACTED, text)


def _spellings(character: str) -> str:
    """A pattern for one character of a secret, as Python, JSON, Hydra, a shell or a URL may write it."""
    if character.isascii() and character.isalnum():
        return character
    percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    others = {"'": "'\"'\"'", " ": r"\+", "\n": r"\\n"}.get(character, rf"\\u{ord(character):04x}")
    return rf"(?:{others}|\\*{re.escape(character)}|(?i:{percent}))"


def _filler(origin: str, length: int) -> str:
    return ("*" + hashlib.shake_128(origin.encode()).hexdigest(length))[:length]


def _replaced(state: Any, replacements: Mapping[str, str]) -> Any:
    def replace(path: KeyPath, value: Any) -> Any:
        if path[-1:] == ("pickle",) and hasattr(value, "tobytes"):  # a large pickle is stored as an array
            array = value.copy()
            memoryview(array)[:] = replace((), value.tobytes())
            return array
        for old, new in replacements.items() if isinstance(value, str | bytes) else ():
            value = value.replace(old, new) if isinstance(value, str) else value.replace(old.encode(), new.encode())
        return value

    return map_leaves(state, replace) if replacements else state
