"""Declaring a config key: its default, meaning and valid values in one place."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from rlrun.config.schema import Config


@dataclass(frozen=True)
class Rule:
    """A key's meaning and its valid values.

    `low` and `high` are inclusive, `above` and `below` exclusive. For a list they bind each item.
    """

    doc: str
    low: float | None = None
    high: float | None = None
    above: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    path: bool = False  # the value may name a user's file, as FILE or FILE.py:Name
    folder: bool = False  # with `path`: or a folder

    def valid_values(self) -> str:
        """The rule in words, as in `between 0 and 1`."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.low is not None and self.high is not None:
            return f"between {self.low:,} and {self.high:,}"
        bounds = {"at least": self.low, "above": self.above, "at most": self.high, "below": self.below}
        return " and ".join(f"{word} {bound:,}" for word, bound in bounds.items() if bound is not None)


def key(default: Any, doc: str, **limits: Any) -> Any:
    """A dataclass field with a Rule; `limits` are Rule's fields."""
    metadata = {"rule": Rule(doc, **limits)}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def rules(section: Any) -> dict[str, Rule]:
    """The keys of a section, given as a class or an instance."""
    return {f.name: f.metadata["rule"] for f in dataclasses.fields(section) if "rule" in f.metadata}


@functools.cache
def types_of(section: type) -> dict[str, Any]:
    """The annotation of each of a section's fields."""
    return typing.get_type_hints(section)


@dataclass(frozen=True)
class Need:
    """The least memory that a part of one rank takes."""

    what: str  # a sentence's subject, which names the keys that decide the size
    size: int  # in bytes


# The whole config, for annotations. It is made of the sections, so they cannot import it at run time.
Sections: TypeAlias = "Config"


@dataclass(frozen=True)
class Section:
    """A group of keys. A subclass declares each with `key`, and overrides the checks that it needs."""

    def check(self) -> None:
        """Raise UsageError for values that are valid alone but not together."""

    def check_pairing(self, config: Sections) -> None:
        """Raise UsageError if this section cannot work with the others of `config`."""

    def hints(self, config: Sections) -> list[str]:
        """Sentences on choices in `config` that work with this section, but badly."""
        return []

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        """Each (keys, reason) for keys that `config` leaves without effect, as in ("a.b a.c", "with a.d=false")."""
        yield from ()

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        """What this section's sizes take, as far as the config tells."""
        yield from ()


@dataclass(frozen=True)
class Option(Section):
    """A section that a config group fills."""

    name: str = key("", "The chosen option of the config group; set by rlrun.")
    kind: str = key("", "Which set of keys applies; set by the option's YAML file.")
