"""Which settings split runs into groups, which of them make an env, and a short label for each group."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self

CHOICES = ("env", "model", "algo", "optim")
UNSET = "unset"
# Where, how often and on how many cores a run was recorded has no bearing on its result.
_IGNORED = (
    "seed",
    "logger",
    "sweep",
    "hydra",
    "env.timeout",
    "trainer.threads",
    "trainer.max_time",
    "trainer.checkpoint_seconds",
    "trainer.log_every",
)
# Keys under env that say how a task is learned or played, and leave the task and its rewards as they are.
_NOT_THE_TASK = ("env.num_envs", "env.vectorization", "env.num_starts", "env.decode", "env.policies")


@dataclass(frozen=True)
class Settings:
    """`values` has dotted keys and text. `choices` and `typed` (the overridden keys) only shape labels."""

    values: Mapping[str, str]
    choices: Mapping[str, str]
    typed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, config: Mapping[str, Any], choices: Mapping[str, Any], typed: Iterable[str] = ()) -> Self:
        values = {key: text for key, text in _flatten(config) if not _under(key, _IGNORED)}
        names = {}
        for group in CHOICES:
            # Two options with the same values are the same settings, whatever they are called.
            name = values.pop(f"{group}.name", None) or choices.get(group) or values.get(f"{group}.kind")
            generic = name in (None, "custom") or (
                group == "env" and name in ("gym", "problem", "pettingzoo")
            )
            if generic and (reference := values.get(f"{group}.id")):
                names[group] = f"{group}.id={PurePath(reference).name if '.py:' in reference else reference}"
            elif name:
                names[group] = f"{group}={name}"
        if choices.get("experiment"):
            names["experiment"] = f"experiment={choices['experiment']}"
        return cls(values, names, frozenset(typed))

    @property
    def identity(self) -> frozenset[tuple[str, str]]:
        return frozenset(self.values.items())

    def task(self) -> "Settings":
        """The part that decides what a return means. Only groups that agree in it can be ranked."""
        values = {
            key: text
            for key, text in self.values.items()
            if _under(key, ("env", "eval.max_episode_steps")) and not _under(key, _NOT_THE_TASK)
        }
        return Settings(values, {"env": self.choices["env"]} if "env" in self.choices else {})


def differing(groups: Sequence[Settings]) -> list[str]:
    """The keys whose value is not the same in all `groups`."""
    keys = dict.fromkeys(key for group in groups for key in group.values)
    return [key for key in keys if len({group.values.get(key) for group in groups}) > 1]


def labels(groups: Sequence[Settings]) -> list[str]:
    """A different label for each of the different `groups`.

    It names the config options that differ. A key is added if it differs between groups of the same options,
    or if the user set it; one that merely follows from an option is left out.
    """
    if len(groups) == 1:
        return [" ".join(groups[0].choices.values()) or "all runs"]
    options = [name for name in (*CHOICES, "experiment") if len({g.choices.get(name) for g in groups}) > 1]
    heads = [tuple(group.choices[name] for name in options if name in group.choices) for group in groups]
    families = defaultdict(list)
    for head, group in zip(heads, groups, strict=True):
        families[head].append(group)
    within = {head: set(differing(family)) for head, family in families.items()}
    anywhere = differing(groups)

    result = []
    for head, group in zip(heads, groups, strict=True):
        keys = [
            key
            for key in anywhere
            if key in within[head]
            or (key in group.values and _under(key, group.typed) and not key.endswith(".id"))
        ]
        parts = [f"{key}={group.values.get(key, UNSET)}" for key in keys]
        # In full, a key says more than the short form of it in the head.
        result.append(
            " ".join([part for part in head if part.partition("=")[0] not in keys] + parts) or "defaults"
        )
    return result


def _under(key: str, prefixes: Collection[str]) -> bool:
    return any(key == prefix or key.startswith(prefix + ".") for prefix in prefixes)


def _flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterable[tuple[str, str]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _text(value)


def _text(value: Any) -> str:
    """The value as an override would give it. 1 and 1.0 are one value."""
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{name}:{_text(item)}" for name, item in value.items())) + "}"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
