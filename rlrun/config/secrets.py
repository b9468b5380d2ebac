"""Keeping passwords and tokens out of everything that a run writes."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

REDACTED = "<redacted>"
_NAME = (
    r"(?:password|passwd|passphrase|secret|token|credentials?|authorization|auth|bearer|cookie"
    r"|(?:db|user|admin|login)[_-]?(?:pass|pwd)"
    r"|(?:api|access|secret|private|licen[sc]e|wandb|auth|session|service|subscription)[_-]?key)"
)
_SECRET_NAME = re.compile(
    rf"(?:^|[_.-]|(?-i:(?<=[a-z])(?=[A-Z])))(?:{_NAME}|api_keys|secrets|passwords)(?:[_-]?(?:\d+|value|string))?$",
    re.IGNORECASE,
)
# A URL's password, or `--token abc` and `api_key=abc` inside a longer value.
_EMBEDDED = re.compile(rf"://[^/\s:@]*:([^/\s@]+)@|{_NAME}=([^\s&'\",]+)|--[\w-]*{_NAME} ([^\s'\"]+)", re.IGNORECASE)
_FROM_ENVIRONMENT = re.compile(r"\$\{oc\.env:(\w+)[^}]*\}")
# Replacing a shorter value wherever it occurs would garble unrelated text.
_MIN_SCRUBBED = 6


@dataclass(frozen=True)
class Secrets:
    """Each secret value with what is stored in its place: its `${oc.env:NAME}`, or else REDACTED."""

    stand_ins: Mapping[str, str] = field(default_factory=dict)

    def scrub(self, text: str) -> str:
        for value in sorted(self.stand_ins, key=len, reverse=True):
            if len(value) >= _MIN_SCRUBBED:
                text = text.replace(value, self.stand_ins[value])
            else:
                pattern = rf"({_NAME}[=:] ?['\"]?){re.escape(value)}"
                text = re.sub(pattern, rf"\g<1>{REDACTED}", text, flags=re.IGNORECASE)
        return text

    def hide(self, tree: Any, name: str = "") -> Any:
        """A copy of nested lists and mappings without the secrets."""
        if not self.stand_ins:
            return tree
        if isinstance(tree, Mapping):
            return {key: self.hide(value, _inherited(name, key)) for key, value in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.hide(item, name) for item in tree]
        if _SECRET_NAME.search(name) and str(tree) in self.stand_ins:
            return self.stand_ins[str(tree)]
        return self.scrub(tree) if isinstance(tree, str) else tree


def find_secrets(resolved: Mapping[str, Any], unresolved: Mapping[str, Any]) -> Secrets:
    """Values under secret-sounding keys or from secret-sounding environment variables."""
    stand_ins = {}
    for name, value in _leaves(resolved):
        # A short number, as in pad_token=0, is a setting.
        number = type(value) is int and ("passw" in name.lower() or len(str(value)) >= _MIN_SCRUBBED)
        if _SECRET_NAME.search(name) and (isinstance(value, str) or number):
            stand_ins[str(value)] = REDACTED
        elif isinstance(value, str):
            stand_ins.update({"".join(groups): REDACTED for groups in _EMBEDDED.findall(value)})
    for _, value in _leaves(unresolved):
        for match in _FROM_ENVIRONMENT.finditer(str(value)):
            content = os.environ.get(match[1], "")
            if content in stand_ins or _SECRET_NAME.search(match[1]) or match[1].upper().endswith("_KEY"):
                stand_ins[content] = f"${{oc.env:{match[1]}}}"
    return Secrets({value: text for value, text in stand_ins.items() if value not in ("", "None", REDACTED)})


def _inherited(parent: str, key: Any) -> str:
    """The name that judges a value: all that lies under `credentials` is secret, whatever it is called."""
    return parent if _SECRET_NAME.search(parent) and not _SECRET_NAME.search(str(key)) else str(key)


def _leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from _leaves(value, _inherited(name, key))
    elif isinstance(tree, list):
        # In an argument list, a value is named by the flag before it.
        for before, item in zip([None, *tree], tree, strict=False):
            yield from _leaves(item, before if isinstance(before, str) and before.startswith("--") else name)
    else:
        yield name, tree
