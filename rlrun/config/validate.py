"""Turning a plain mapping into a Config, with a short message for whatever is wrong."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any

from rlrun.config.keys import Rule, rules
from rlrun.config.pairings import check_pairings
from rlrun.config.schema import KINDS, Config
from rlrun.config.trees import flatten
from rlrun.errors import UsageError, did_you_mean, nearest

MAX_ITEMS = 1_000
MAX_WHOLE = 2**64 - 1  # of a whole number without a limit of its own, such as a seed
TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
# What other libraries call our keys.
ALIASES = {
    "optimizer": "optim",
    "algorithm": "algo",
    "policy": "model",
    "environment": "env",
    "learning_rate": "optim.lr",
    "n_steps": "algo.rollout_steps",
    "batch_size": "algo.minibatch_size",
    "n_epochs": "algo.epochs",
    "ent_coef": "algo.entropy_coef",
    "vf_coef": "algo.value_coef",
    "n_envs": "env.num_envs",
    "net_arch": "model.hidden_sizes",
    "total_timesteps": "total_steps",
    "max_steps": "total_steps",
}


def validate(raw: Mapping[str, Any]) -> Config:
    classes = _section_classes(raw)
    known = [*classes, *rules(Config), "experiment"]
    known += [f"{name}.{key}" for name, cls in classes.items() for key in rules(cls)]
    values = dict(raw)
    for name, cls in classes.items():
        given = dict(raw.get(name) or {})
        if name in KINDS:
            given["kind"] = given.get("kind") or next(iter(KINDS[name]))
        values[name] = _build(cls, given, f"{name}.", known)
    config: Config = _build(Config, values, "", known)
    check_pairings(config)
    return config


def defaults(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The schema's default of every key that applies to the kinds chosen in `raw`."""
    sections = {name: cls() for name, cls in _section_classes(raw).items()}
    return dataclasses.asdict(Config(**sections))


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def _section_classes(raw: Mapping[str, Any]) -> dict[str, Any]:
    hints = _hints(Config)
    return {name: _section_class(name, raw.get(name), hints[name]) for name in hints if name not in rules(Config)}


def _section_class(name: str, given: Any, declared: Any) -> Any:
    if given is not None and not isinstance(given, Mapping):
        example = next(key for key in rules(declared) if key not in ("name", "kind"))
        raise UsageError(f"{name} is a section, not a value. Set one of its keys, such as {name}.{example}.")
    if name not in KINDS:
        return declared
    kind = (given or {}).get("kind") or next(iter(KINDS[name]))
    if not isinstance(kind, str) or kind not in KINDS[name]:
        raise UsageError(f"{name}.kind must be one of {', '.join(KINDS[name])}, not {kind!r}.")
    return KINDS[name][kind]


def _build(cls: Any, given: Mapping[str, Any], prefix: str, known: list[str]) -> Any:
    hints, declared = _hints(cls), rules(cls)
    names = {field.name for field in dataclasses.fields(cls)}
    values = {}
    for name, value in given.items():
        if name not in names:
            leaf = next(iter(flatten({name: value})))
            raise UsageError(_unknown_key(prefix + leaf, given.get("name"), known))
        values[name] = _convert(value, hints[name], declared[name], prefix + name) if name in declared else value
    section = cls(**values)
    section.check()
    return section


def _unknown_key(path: str, option: str | None, known: list[str]) -> str:
    group, _, rest = path.partition(".")
    name = rest.partition(".")[0]
    owners = [kind for kind, cls in KINDS.get(group, {}).items() if name in rules(cls)]
    if owners:
        options = " or ".join(f"{group}={'tsp, cvrp' if kind == 'problem' else kind}" for kind in owners)
        return f"{path} does not apply to {group}={option}. It is a key of {options}."
    last = path.rpartition(".")[2]
    same_name = [key for key in known if key.rpartition(".")[2] == last]
    siblings = [key.partition(".")[2] for key in known if rest and key.startswith(f"{group}.")]
    sibling = nearest(name, siblings)
    match = (
        (same_name[0] if same_name else None)
        or ALIASES.get(last)
        or (sibling and f"{group}.{sibling}")
        or (None if siblings else nearest(path, known))
    )
    if match:
        return f"Unknown key {path}. Did you mean {match}?"
    if "kwargs" in siblings:
        return f"Unknown key {path}. Your own arguments go under {group}.kwargs, as in {group}.kwargs.{rest}."
    return f"Unknown key {path}. Valid here: {', '.join(siblings or [k for k in known if '.' not in k])}."


def _convert(value: Any, hint: Any, rule: Rule, path: str) -> Any:
    if hint is Any:
        return value
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        lists = [arg for arg in args if typing.get_origin(arg) is list and isinstance(value, list)]
        return None if value is None and types.NoneType in args else _convert(value, (lists or args)[0], rule, path)
    if origin is dict:
        if value is not None and not isinstance(value, Mapping):
            raise UsageError(f"{path} must be a mapping, as in {path}.NAME=VALUE, not {value!r}.")
        return dict(value or {})
    if origin is list:
        if not isinstance(value, list):
            raise UsageError(f"{path} must be a list, as in '{path}=[{value}]', not {value!r}.")
        if len(value) > MAX_ITEMS:
            raise UsageError(f"{path} has {len(value):,} items, and the limit is {MAX_ITEMS:,}.")
        return [_convert(item, args[0], rule, path) for item in value]
    return _scalar(value, hint, rule, path)


def _scalar(value: Any, hint: Any, rule: Rule, path: str) -> Any:
    if value is None and "none" in rule.choices:
        value = "none"
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if number and hint in (int, float) and MAX_WHOLE < abs(value) < math.inf and (hint is int or type(value) is int):
        limits = rule.valid_values() if rule.high else f"at most {MAX_WHOLE:,}"
        raise UsageError(f"{path} must be {limits}.")
    if number and not math.isfinite(value):
        raise UsageError(f"{path} must be finite, not {value}.")
    # total_steps=1e6 arrives as a float, and logger.project=2026 as a number.
    if number and (hint in (float, str) or (hint is int and value == int(value))):
        value = hint(value)
    if type(value) is not hint:
        expected = rule.valid_values() if rule.choices else TYPE_NAMES[hint]
        raise UsageError(f"{path} must be {expected}, not {'null' if value is None else repr(value)}.")
    if rule.choices and value not in rule.choices:
        raise UsageError(f"{path} must be {rule.valid_values()}, not {value!r}.{did_you_mean(value, rule.choices)}")
    if hint in (int, float) and not rule.admits(value):
        raise UsageError(f"{path} must be {rule.valid_values()}, not {value}.")
    return value
