"""Turning a plain mapping into a Config. pydantic checks each value, and this module words what it finds."""

import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from rlrun.config.keys import Rule, rules, types_of
from rlrun.config.schema import KINDS, SECTIONS, Config
from rlrun.config.trees import flatten
from rlrun.errors import UsageError, did_you_mean, nearest

MAX_ITEMS = 1_000
MAX_WHOLE = 2**64 - 1  # of a whole number without a limit of its own, such as a seed
# What a value must be, by the first word of pydantic's error type.
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "finite",
    "bool": "true or false",
    "string": "text",
    "list": "a list, as in '{key}=[{value}]'",
    "dict": "a mapping, as in {key}.NAME=VALUE",
}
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
    "max_episode_steps": "env.kwargs.max_episode_steps",
}


def validate(raw: Mapping[str, Any]) -> Config:
    """The config that `raw` describes, with defaults for what it leaves out. Raises UsageError for a mistake."""
    classes = _section_classes(raw)
    values = dict(raw)
    for name, cls in classes.items():
        given = dict(raw.get(name) or {})
        if name in KINDS:
            given["kind"] = _kind(name, given)
        values[name] = _build(cls, given, f"{name}.", classes)
    config: Config = _build(Config, values, "", classes)
    for section in config.sections:
        section.check_pairing(config)
    return config


def defaults(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The schema's default of every key that applies to the kinds chosen in `raw`."""
    sections = {name: cls() for name, cls in _section_classes(raw).items()}
    return dataclasses.asdict(Config(**sections))


def _section_classes(raw: Mapping[str, Any]) -> dict[str, Any]:
    for name, cls in SECTIONS.items():
        if not isinstance(raw.get(name), Mapping | None):
            example = next(key for key in rules(cls) if key not in ("name", "kind"))
            raise UsageError(f"{name} is a section, not a value. Set one of its keys, such as {name}.{example}.")
    return SECTIONS | {group: kinds[_kind(group, raw.get(group) or {})] for group, kinds in KINDS.items()}


def _kind(group: str, section: Mapping[str, Any]) -> str:
    kind = section.get("kind") or next(iter(KINDS[group]))
    if not isinstance(kind, str) or kind not in KINDS[group]:
        raise UsageError(f"{group}.kind must be one of {', '.join(KINDS[group])}, not {kind!r}.")
    return kind


def _build(cls: Any, given: Mapping[str, Any], prefix: str, classes: Mapping[str, Any]) -> Any:
    hints = types_of(cls)
    declared = rules(cls)
    values = dict(given)
    for name, value in given.items():
        if name in declared:
            values[name] = _checked(value, hints[name], declared[name], prefix + name)
        elif prefix or name not in classes:
            known = [*classes, *rules(Config), "experiment"]
            known += [f"{group}.{key}" for group, section in classes.items() for key in rules(section)]
            raise UsageError(_unknown_key(prefix + next(iter(flatten({name: value}))), given.get("name"), known))
    section = cls(**values)
    section.check()
    return section


def _checked(value: Any, hint: Any, rule: Rule, key: str) -> Any:
    try:
        return _adapter(hint, dataclasses.replace(rule, doc="")).validate_python(value, strict=True)
    except ValidationError as error:
        # Each member of a union has its error, and that of the member whose type fits says most.
        found = max(error.errors(), key=lambda one: (len(one["loc"]), not one["type"].endswith("_type")))
    kind = found["type"]
    given = found["input"]
    if kind == "too_long":
        raise UsageError(f"{key} has {len(given):,} items, and the limit is {MAX_ITEMS:,}.")
    if kind == "less_than_equal" and given > MAX_WHOLE:
        raise UsageError(f"{key} must be {rule.valid_values() if rule.high else f'at most {MAX_WHOLE:,}'}.")
    item = given if isinstance(given, str | int | float) else "a,b"
    expected = _EXPECTED.get(kind.partition("_")[0], "").format(key=key, value=item) or rule.valid_values()
    advice = did_you_mean(given, rule.choices) if isinstance(given, str) else ""
    if given in ("None", "none") and type(None) in typing.get_args(hint):
        advice = f" For no value, write {key}=null."
    raise UsageError(f"{key} must be {expected}, not {'null' if given is None else repr(given)}.{advice}")


@functools.cache
def _adapter(hint: Any, rule: Rule) -> TypeAdapter[Any]:
    return TypeAdapter(_constrained(hint, rule))


def _constrained(hint: Any, rule: Rule) -> Any:
    """A key's type with its rule, as pydantic reads them. In a list, the rule binds each item."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is types.UnionType:
        return functools.reduce(operator.or_, (_constrained(argument, rule) for argument in arguments))
    if origin is list:
        return Annotated[types.GenericAlias(list, _constrained(arguments[0], rule)), Field(max_length=MAX_ITEMS)]
    if origin is dict:
        return Annotated[dict[Any, Any], BeforeValidator(lambda value: {} if value is None else value)]
    if hint is str:
        text = Literal[rule.choices] if rule.choices else str
        return Annotated[text, BeforeValidator(functools.partial(_as_text, choices=rule.choices))]
    high = MAX_WHOLE if rule.high is None and hint is int else rule.high
    limits = Field(ge=rule.low, le=high, gt=rule.above, lt=rule.below)
    if hint is int:
        return Annotated[int, limits, BeforeValidator(_as_whole)]
    return Annotated[float, Field(allow_inf_nan=False), limits] if hint is float else hint


def _as_whole(value: Any) -> Any:
    """total_steps=1e6 arrives as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_text(value: Any, choices: tuple[str, ...]) -> Any:
    """trainer.precision=32 arrives as a number, and `null` stands for the choice `none`."""
    if value is None and "none" in choices:
        return "none"
    return str(value) if type(value) in (int, float) else value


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
        (ALIASES.get(last) if group == "env" else None)
        or (same_name[0] if same_name else None)
        or ALIASES.get(last)
        or (sibling and f"{group}.{sibling}")
        or (None if siblings else nearest(path, known))
    )
    if match:
        return f"Unknown key {path}. Did you mean {match}?"
    if "kwargs" in siblings:
        return f"Unknown key {path}. Your own arguments go under {group}.kwargs, as in {group}.kwargs.{rest}."
    return f"Unknown key {path}. Valid here: {', '.join(siblings or [k for k in known if '.' not in k])}."
