"""Which settings split runs into groups, which of them make an env, and a short label for each group."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self, TypeVar

from rlrun.analysis.spelling import is_seeded, spelled, text

CHOICES = ("env", "model", "algo", "optim")
OPTIONS = (*CHOICES, "experiment")
HASH = "@sha256"  # after a key that names a file: an edited env or model is another one
CODE = "code:"  # before the name of a module that the run imported
BASELINE = "eval.baseline"
SHOWN = 8  # digits of a hash
T = TypeVar("T")
# Where, how often and on how many cores a run was recorded has no bearing on its result.
_IGNORED = (
    "seed",
    "logger",
    "sweep",
    "hydra",
    "env.timeout",
    "env.workers",
    "env.show_output",
    "trainer.threads",
    "trainer.max_time",
    "trainer.checkpoint_seconds",
    "trainer.log_every",
    "trainer.keep_every",
    "trainer.verbose",
    BASELINE,
)
# Keys under env that say how a task is learned or played, and leave the task and its rewards as they are.
_NOT_THE_TASK = (
    "env.num_envs",
    "env.vectorization",
    "env.num_starts",
    "env.decode",
    "env.policies",
    "env.episode_days",
)


@dataclass(frozen=True)
class Settings:
    """`values` has dotted keys and text. `choices`, `typed` and `picked` only shape labels and blocks."""

    values: Mapping[str, str]
    choices: Mapping[str, str]
    typed: frozenset[str] = frozenset()  # the keys that the command line set
    code: Mapping[str, str] = field(default_factory=dict)  # the fingerprint of each of the user's modules
    named: Mapping[str, str] = field(default_factory=dict)  # those that a key names, by that key
    picked: frozenset[str] = frozenset()  # the groups whose option the command line chose

    @classmethod
    def of(cls, config: Mapping[str, Any], record: Mapping[str, Any], folder: Path) -> Self:
        """From the contents of a run's config.yaml and run.json."""
        values = {key: value for key, value in spelled(config, record, folder).items() if not under(key, _IGNORED)}
        if values.get("trainer.stop_at", "null") == "null":
            # These then pick best.ckpt and nothing else.
            values = {key: value for key, value in values.items() if key not in ("eval.metric", "eval.mode")}
            if values.get("trainer.callbacks", "[]") == "[]":  # nothing then acts on the evaluations in between
                values.pop("eval.every", None)
        typed = typed_keys(record)
        # A preset's compiled env steps as Gymnasium's does, on which the same command may have trained before.
        if values.get("env.vectorization") == "compiled" and "env.vectorization" not in typed:
            values["env.vectorization"] = "sync"
        code = dict(record.get("code") or {})
        named = {}
        # The file that a key tied to the seed names is one more seed, too.
        for file in record.get("files") or []:
            if file["key"] != BASELINE and not is_seeded(values.get(file["key"], "")):
                key = file["key"] + HASH
                values[key] = values.get(key, "") + file["sha256"][:SHOWN]
                if copies := [name for name in code if PurePath(file.get("path", "")).as_posix().endswith(f"/{name}")]:
                    named[file["key"]] = max(copies, key=len)
        earlier = _earlier_values(record, constant_rate=values.get("optim.schedule") == "constant")
        values |= earlier
        choices = record.get("choices") or {}
        names = {}
        for group in CHOICES:
            name = values.get(f"{group}.name") or choices.get(group) or values.get(f"{group}.kind")
            generic = name in (None, "custom") or (group == "env" and name in ("gym", "problem", "pettingzoo"))
            if generic and (reference := values.get(f"{group}.id")):
                names[group] = f"{group}.id={PurePath(reference).name if '.py:' in reference else reference}"
            elif name:
                names[group] = f"{group}={name}"
        values.pop("env.name", None)  # env=cartpole and env.id=CartPole-v1 are one env
        if choices.get("experiment"):
            names["experiment"] = f"experiment={choices['experiment']}"
        return cls(values, names, typed.difference(CHOICES).union(earlier), code, named, typed.intersection(CHOICES))

    def stopped_at(self, max_time: float | None) -> "Settings":
        """These settings, for a run that its time limit cut short."""
        return replace(
            self, values={**self.values, "timed_out_at": text(max_time)}, typed=self.typed | {"timed_out_at"}
        )

    @property
    def identity(self) -> frozenset[tuple[str, str]]:
        """Equal for the runs of one group."""
        return frozenset(self.values.items())

    @functools.cached_property
    def task(self) -> "Settings":
        """The part that decides what a return means. Only groups that agree in it can be ranked."""
        values = {
            key: value
            for key, value in self.values.items()
            if under(key, ("env", "eval.env", "eval.max_episode_steps")) and not under(key, _NOT_THE_TASK)
        }
        return Settings(values, {"env": self.choices["env"]} if "env" in self.choices else {})


class Versions:
    """Turns code into settings, for the files that differ among `runs`.

    Other files would only lengthen the labels, or split seeds of which some imported a module late.
    """

    def __init__(self, runs: Sequence[Settings]) -> None:
        fingerprints = defaultdict(set)
        hashes = defaultdict(list)
        for run in runs:
            for name, fingerprint in run.code.items():
                fingerprints[_module(name)].add(fingerprint)
            for key, name in run.named.items():
                hashes[name, run.code[name]].append(run.values[key + HASH])
        self._changed = {name for run in runs for name in run.code if len(fingerprints[_module(name)]) > 1}
        # Formats 1 and 2 have only the hash of a named file's bytes, so one such hash stands for each version.
        self._same_code = {own: min(equal) for equal in hashes.values() for own in equal}

    def separate(self, run: Settings) -> Settings:
        """The run's settings, equal to another's only if its code is the same but for comments and formatting."""
        values = {
            key: self._same_code.get(value, value) if key.endswith(HASH) else value for key, value in run.values.items()
        }
        for name in sorted((self._changed & run.code.keys()) - set(run.named.values())):
            values[CODE + name] = run.code[name][:SHOWN]
        return replace(run, values=values)

    def notes(self) -> list[str]:
        """Which files differ, if any do."""
        if not self._changed:
            return []
        return [
            f"These runs had different versions of {', '.join(sorted(self._changed))}, and are grouped apart. "
            "Each has its own in RUN/code/. Where the rewards changed, the returns do not compare."
        ]


def grouped(items: Iterable[T], kind: Callable[[T], object]) -> list[list[T]]:
    """The items of each kind, in the order in which the kinds first come."""
    found = defaultdict(list)
    for item in items:
        found[kind(item)].append(item)
    return list(found.values())


def differing_options(groups: Sequence[Settings], options: Sequence[str] = OPTIONS[1:]) -> list[str]:
    """Those of the config groups, by default all but `env`, whose option is not the same in all `groups`."""
    return [name for name in options if len({group.choices.get(name) for group in groups}) > 1]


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
    options = differing_options(groups, OPTIONS)
    heads = [tuple(group.choices[name] for name in options if name in group.choices) for group in groups]
    families = defaultdict(list)
    for head, group in zip(heads, groups, strict=True):
        families[head].append(group)
    within = {head: set(differing(family)) for head, family in families.items()}
    anywhere = differing(groups)

    result = []
    for head, group in zip(heads, groups, strict=True):
        in_head = {part.partition("=")[0] for part in head}
        typed = {key for key in group.values if under(key, group.typed)} - in_head
        shown = within[head] | typed.intersection(anywhere) | {key for key in anywhere if key.startswith(CODE)}
        # A hash is needed only where the name of its file does not tell the groups apart.
        keys = [key for key in anywhere if key in shown and not _hash_is_implied(key, families[head])]
        parts = [f"{key}={group.values[key]}" for key in keys if key in group.values]
        # In full, a key says more than the short form of it in the head.
        kept = [part for part in head if part.partition("=")[0] not in keys]
        result.append(" ".join(kept + parts) or "defaults")
    return result


def short_labels(groups: Sequence[Settings]) -> list[str]:
    """Labels for reading: the long decimals that a search draws are rounded, if they still differ then."""
    exact = labels(groups)
    pattern = r"(?<==)-?\d+\.\d{7,}(e-?\d+)?(?!\S)"
    rounded = [re.sub(pattern, lambda match: f"{float(match[0]):.4g}", label) for label in exact]
    return rounded if len(set(rounded)) == len(exact) else exact


def under(key: str, prefixes: Collection[str]) -> bool:
    """Whether a dotted key is one of `prefixes`, or lies beneath one."""
    return key in prefixes or ("." in key and under(key.rpartition(".")[0], prefixes))


def _module(file: str) -> str:
    """`rules.py` and `rules/__init__.py` are versions of one module."""
    return file.removesuffix(".py").removesuffix("/__init__")


def _hash_is_implied(key: str, family: Sequence[Settings]) -> bool:
    if not key.endswith(HASH):
        return False
    pairs = {(group.values.get(key.removesuffix(HASH)), group.values.get(key)) for group in family}
    return len(pairs) == len(dict(pairs))


def _earlier_values(record: Mapping[str, Any], constant_rate: bool) -> dict[str, str]:
    """The settings under which a resumed run took its first steps, where they are not its last ones."""
    harmless = (*_IGNORED, "eval", "guards", "trainer.accelerator", "trainer.backend", "env.vectorization")
    earlier = defaultdict(list)
    for resume in record.get("resumes") or []:
        for key, change in resume["changes"].items() if resume["step"] else ():
            # An extended run has followed another learning-rate schedule than one planned at its length.
            if not under(key, harmless) and not (key == "total_steps" and constant_rate):
                earlier[f"before_resume.{key}"].append(text(change["from"]))
        for name, fingerprint in (resume.get("code") or {}).items() if resume["step"] else ():
            earlier[f"before_resume.{CODE}{name}"].append(fingerprint[:SHOWN])
    return {key: ",".join(values) for key, values in earlier.items()}


def typed_keys(record: Mapping[str, Any]) -> frozenset[str]:
    """The keys and groups to which the run's command line gave values of their own."""
    parts = (word.strip("'+-").partition("=") for word in str(record.get("command")).split())
    return frozenset(key for key, equals, value in parts if equals and not value.startswith("${"))
