"""Hydra's defaults lists: completing a project's own, and honouring the overrides in its options' files."""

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
    listed = _listed(primary)
    entries = [entry for entry in listed if not entry.is_override]
    overrides = [entry.written for entry in listed if entry.is_override]
    if not any(entry.file == "_self_" for entry in entries):
        entries.append(_entry("_self_"))
    present = {entry.group: entry.option for entry in _choices(entries, folders, set()) if not entry.is_override}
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


def later_overrides(primary: Tree | None, typed: Tree, folders: Sequence[Path]) -> dict[str, Any]:
    """By group, what the chosen options' files put in place of a later group's option, unless that was chosen too.

    Hydra reads a defaults list from its end, so `override /model` in an algorithm's file comes too late for it.
    It lets the entry pass if the command line has the same group.
    """
    shipped = _entries(CONF_DIR / "config.yaml")
    listed = list(_choices(_listed(primary), folders, set()))
    chosen = {entry.group: entry.option for entry in (*shipped, *listed)} | typed
    entries = [*_of_option("experiment", chosen["experiment"], folders), *listed]
    firm = {entry.group: entry.option for entry in entries if entry.is_override} | typed
    chosen |= firm
    order = [entry.group for entry in shipped if entry.group in KINDS]
    found = {}
    for place, group in enumerate(order):
        for entry in _of_option(str(group), chosen[group], folders):
            if entry.is_override and entry.group in order[place + 1 :] and entry.group not in firm:
                found[str(entry.group)] = chosen[entry.group] = entry.option
    return found


def with_global_overrides(content: Any) -> Any:
    """In a file without `# @package _global_`, Hydra would take `override /model` for a group within that file's."""
    if not any(entry.is_override for entry in _listed(content)):
        return content
    placed = [
        {f"override /{entry.group}@_global_.{entry.group}": entry.option}
        if entry.is_override and entry.group in GROUPS and f"override /{entry.group}" in written
        else written
        for written, entry in zip(content["defaults"], _listed(content), strict=True)
    ]
    return content | {"defaults": placed}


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
    if group.lstrip("/") in GROUPS:
        group = group.lstrip("/")
        written = written if package else {" ".join([*keywords, group]): option}
    is_in_place = package in ("", group, "_global_", f"_global_.{group}")
    return _Entry(written, None, group if is_in_place else None, option, "override" in keywords)


def _listed(content: Any) -> list[_Entry]:
    listed = content.get("defaults") if isinstance(content, dict) else None
    return list(map(_entry, listed)) if isinstance(listed, list) else []


def _entries(file: Path | None) -> list[_Entry]:
    return _listed(read_config(file)) if file else []


def _of_option(group: str, option: Any, folders: Sequence[Path]) -> Iterator[_Entry]:
    return _choices(_entries(find_file(f"{group}/{option}", folders)) if option else [], folders, set())


def _choices(entries: Sequence[_Entry], folders: Sequence[Path], seen: set[str]) -> Iterator[_Entry]:
    """The entries that choose an option, also in the files that they include."""
    for entry in entries:
        if entry.group:
            yield entry
        elif entry.file and entry.file not in ("_self_", *seen):
            seen.add(entry.file)
            yield from _choices(_entries(find_file(entry.file, folders)), folders, seen)


def _is_users(entry: _Entry, folders: Sequence[Path]) -> bool:
    file = find_file(f"{entry.group}/{entry.option}", folders) if entry.group else None
    return bool(file and not file.is_relative_to(CONF_DIR))
