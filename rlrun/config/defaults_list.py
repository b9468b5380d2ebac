"""Completing the defaults list of a project's own primary config with the groups that it leaves out."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlrun.config.groups import CONF_DIR, GROUPS, REQUIRED
from rlrun.config.schema import KINDS
from rlrun.config.trees import Tree
from rlrun.config.yaml_files import find_file, read_config


class _Entry(NamedTuple):
    written: Any  # as Hydra is to read it
    file: str | None = None  # a plain file that it includes, or _self_
    group: str | None = None  # unless its option is sent to another place in the config
    option: Any = None
    is_override: bool = False


def completed(primary: Tree, folders: Sequence[Path], chosen: Collection[str]) -> Tree:
    """What is added comes before the user's own values, which so win. `chosen` are the overrides' keys."""
    if not isinstance(primary.get("defaults"), list):
        return primary
    listed = list(map(_entry, primary["defaults"]))
    entries = [entry for entry in listed if not entry.is_override]
    overrides = [entry.written for entry in listed if entry.is_override]
    if not any(entry.file == "_self_" for entry in entries):
        entries.append(_entry("_self_"))
    present = dict(_choices(entries, folders, {"_self_"}))
    env = present.get("env")
    includes = sum(bool(entry.file) for entry in entries) > 1
    if env and not (includes or present.get("experiment") or "experiment" in chosen):
        overrides.insert(0, {"override env": env})  # a model's default env yields
    shipped = {entry.group: entry for entry in _entries(CONF_DIR / "config.yaml") if entry.group}
    if algo := getattr(KINDS["env"].get(str(env)), "default_algo", None):
        shipped["algo"] = _entry({"algo": algo})
    order = list(shipped)
    for group in (group for group in order if group not in present):
        earlier = order[: order.index(group)]
        place = max((i + 1 for i, entry in enumerate(entries) if entry.group in earlier), default=0)
        place = min(place, *(i for i, entry in enumerate(entries) if entry.file))
        if group == "experiment":
            place = len(entries)
        elif group == "preset":
            place = min([place, *(i for i, entry in enumerate(entries) if _is_users(entry, folders))])
            # A list that names every group is whole, and an algorithm after the preset would undo half of it.
            if present.keys() >= set(REQUIRED) or all(entry.group != "algo" for entry in entries[:place]):
                continue
        entries.insert(place, shipped[group])
    return primary | {"defaults": [*(entry.written for entry in entries), *overrides]}


def _entry(written: Any) -> _Entry:
    """`env/acrobot` and `/env: acrobot` become `env: acrobot`. What is malformed is left for Hydra to refuse."""
    if isinstance(written, str):
        group, _, option = written.lstrip("/").partition("/")
        if group in GROUPS and option and "@" not in written:
            return _Entry({group: option}, None, group, option)
        return _Entry(written, written.partition("@")[0].lstrip("/"))
    if not isinstance(written, dict) or len(written) != 1:
        return _Entry(written)
    ((key, option),) = written.items()
    *keywords, name = str(key).split(" ")
    group, _, package = name.partition("@")
    if not package and group.lstrip("/") in GROUPS:
        group = group.lstrip("/")
        written = {" ".join([*keywords, group]): option}
    return _Entry(written, None, group if package in ("", group, "_global_") else None, option, "override" in keywords)


def _entries(file: Path) -> list[_Entry]:
    content = read_config(file)
    listed = content.get("defaults") if isinstance(content, dict) else None
    return list(map(_entry, listed)) if isinstance(listed, list) else []


def _choices(entries: Sequence[_Entry], folders: Sequence[Path], seen: set[str]) -> Iterator[tuple[str, Any]]:
    """Each (group, option) that the entries choose, also through the files that they include."""
    for entry in entries:
        if entry.group and not entry.is_override:
            yield entry.group, entry.option
        elif entry.file and entry.file not in seen:
            seen.add(entry.file)
            if file := find_file(entry.file, folders):
                yield from _choices(_entries(file), folders, seen)


def _is_users(entry: _Entry, folders: Sequence[Path]) -> bool:
    file = find_file(f"{entry.group}/{entry.option}", folders) if entry.group else None
    return bool(file and not file.is_relative_to(CONF_DIR))
