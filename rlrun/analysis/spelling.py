"""One spelling for a stored config, whichever release wrote it, whatever its seed and wherever it now lies."""

import contextlib
import functools
import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rlrun.config.schema import KINDS
from rlrun.config.trees import flatten
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder
from rlrun.runs.migrations import migrate_config

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Their defaults differ between releases, which must not split equal runs.
_UNUSED_BY_PROBLEMS: tuple[str, ...] = (
    "model.init_log_std",
    "model.max_action_range",
    "algo.rollout_steps",
    "algo.noise_beta",
)
_SEED = re.compile(r"\$\{(\.*|[\w.]+:)seed\b")


def stored_config(folder: RunFolder) -> dict[str, Any]:
    """`folder.read_config()`, with lists that must not be changed: YAML is slow, so a shared entry is parsed once."""
    try:
        stored = (folder.path / "config.yaml").read_text(encoding="utf-8")
        config: dict[str, Any] = {}
        for section in filter(None, re.split(r"\n(?=\w)", stored)):
            config |= {name: dict(own) if type(own) is dict else own for name, own in _section(section).items()}
        if config:
            return migrate_config(config, folder.record["format"], folder.record["warnings"])
    except (OSError, ValueError, AttributeError, yaml.YAMLError):
        pass  # it is damaged, or its entries do not stand alone, as with an alias
    return folder.read_config()


def spelled(config: Mapping[str, Any], record: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Dotted keys and their values as text, from the contents of a run's config.yaml and run.json."""
    # A key that is tied to the seed is one more seed. Format 1 tells of ties only in its command line.
    seeded = dict(record.get("seeded") or {})
    flat = flatten(config if seeded else _with_ties(config, str(record.get("command")))) | seeded
    sections = {key[: dot.start()] for key in flat for dot in re.finditer(r"\.", key)}
    kinds = tuple((group, str(flat.get(f"{group}.kind") or "")) for group in KINDS if group != "logger")
    # A key that a release did not have yet had its default.
    flat |= {key: value for key, value in _defaults(kinds).items() if key not in flat and key not in sections}
    # Runs of the first release are read as having 0, which for a problem that declares none is the default.
    if (
        flat.get("env.kind") == "problem"
        and flat.get("model.coordinates", 0) is None
        and record.get("coordinates") == 0
    ):
        flat["model.coordinates"] = 0
    if flat.get("env.ignore") == ["*"]:  # as earlier releases read files, which changes no instance
        flat["env.ignore"] = []
    inert = _UNUSED_BY_PROBLEMS if flat.get("env.kind") == "problem" else ()
    if "critic" not in str(flat.get("algo.baseline")):
        inert += ("algo.normalize_values",)
    values = {key: text(value) for key, value in flat.items() if value != {} and key not in inert}
    for key, fingerprint in (record.get("hidden") or {}).items():
        if key in values:  # runs that differ only in a hidden value are not seeds of one method
            values[key] += f"#{fingerprint}"
    for file in record.get("files") or []:
        if "relative" in file and file["key"] in values and not os.path.exists(file["path"]):
            place = os.path.normpath(folder.absolute() / file["relative"])
            if os.path.exists(place):  # it moved with the run
                values[file["key"]] = values[file["key"]].replace(file["path"], place)
    return values


def is_seeded(value: str) -> bool:
    """Whether a value interpolates the seed, as `${seed}` does."""
    return bool(_SEED.search(value))


def text(value: Any) -> str:
    """The value as an override would give it. 1 and 1.0 are one value."""
    if isinstance(value, list):
        return "[" + ",".join(map(text, value)) + "]"
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{name}:{text(item)}" for name, item in value.items())) + "}"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


@functools.lru_cache(maxsize=4096)
def _section(source: str) -> dict[str, Any]:
    head, *entries = re.split(r"\n(?=  \w)", source)
    if entries and re.fullmatch(r"\w+:", head):
        return {head[:-1]: {name: value for entry in entries for name, value in _parsed(entry).items()}}
    return _parsed(source)


@functools.lru_cache(maxsize=4096)
def _parsed(source: str) -> dict[str, Any]:
    entry: dict[str, Any] = yaml.load(source + "\n", _LOADER)
    return entry


@functools.cache
def _defaults(kinds: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    from rlrun.config.validate import defaults  # `rlrun ls` need not wait for pydantic

    try:
        flat = flatten(defaults({group: {"kind": kind} for group, kind in kinds}))
    except UsageError:  # a kind that this install lacks
        flat = {key: value for key, value in flatten(defaults({})).items() if key.partition(".")[0] not in KINDS}
    return {key: value for key, value in flat.items() if not key.endswith((".name", ".kind"))}


def _with_ties(config: Mapping[str, Any], command: str) -> Mapping[str, Any]:
    """The config with `${seed}` where the command line had it."""
    if not is_seeded(command):
        return config
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from rlrun.config.overrides import parse_single

    lines = {word.lstrip("+-").partition("=")[0]: word.lstrip("+-") for word in shlex.split(command)}
    with contextlib.suppress(UsageError, OmegaConfBaseException):
        tree = OmegaConf.create(dict(config))
        for key, line in lines.items():
            if is_seeded(line) and key.partition(".")[0] in config:
                OmegaConf.update(tree, key, parse_single(line).value(), force_add=True)
        config = OmegaConf.to_container(tree)  # type: ignore[assignment]
    return config
