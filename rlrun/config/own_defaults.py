"""Completing the defaults list of a project's own primary config with the groups that it leaves out."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from hydra.core.default_element import ConfigDefault, GroupDefault
from omegaconf import OmegaConf

from rlrun.config.groups import CONF_DIR, GROUPS, REQUIRED
from rlrun.config.schema import KINDS


def complete(listed: Sequence[Any], repository: Any, chosen: Collection[str]) -> list[Any]:
    """What is added comes before the user's own values, which so win. `chosen` are the overrides' keys."""
    entries = [_as_choice(entry) for entry in listed if not entry.is_override()]
    overrides = [entry for entry in listed if entry.is_override()]
    if not any(entry.is_self() for entry in entries):
        entries.append(ConfigDefault(path="_self_"))
    present = {entry.group: entry.value for entry in _choices(entries, repository, set())}
    env = present.get("env")
    if env and not present.get("experiment") and "experiment" not in chosen and len(_plain_files(entries)) == 1:
        overrides.insert(0, GroupDefault(group="env", value=env, override=True))  # a model's default env yields
    shipped = _shipped_choices()
    shipped["algo"] = getattr(KINDS["env"].get(str(env)), "default_algo", None) or shipped["algo"]
    order = list(shipped)
    for group in (group for group in order if group not in present):
        earlier = order[: order.index(group)]
        place = max((i + 1 for i, entry in enumerate(entries) if _group(entry) in earlier), default=0)
        place = min(place, *_plain_files(entries))
        if group == "experiment":
            place = len(entries)
        elif group == "preset":
            place = min([place, *(i for i, entry in enumerate(entries) if _is_own(entry, repository))])
            # A list that names every group is whole, and an algorithm after the preset would undo half of it.
            if present.keys() >= set(REQUIRED) or "algo" not in map(_group, entries[:place]):
                continue
        entries.insert(place, GroupDefault(group=group, value=shipped[group], optional=group == "preset"))
    return [*entries, *overrides]


def _shipped_choices() -> dict[str, Any]:
    tree: Any = OmegaConf.to_container(OmegaConf.load(CONF_DIR / "config.yaml"))
    entries = (entry for entry in tree["defaults"] if isinstance(entry, dict))
    return {name.split()[-1]: option for entry in entries for name, option in entry.items()}


def _as_choice(entry: Any) -> Any:
    """`env/acrobot` as `env: acrobot`, and `/env` as `env`."""
    if isinstance(entry, ConfigDefault) and entry.package is None:
        group, _, option = str(entry.path).lstrip("/").partition("/")
        if group in GROUPS and option:
            return GroupDefault(group=group, value=option, optional=entry.optional)
    elif isinstance(entry, GroupDefault) and entry.package is None and str(entry.group).lstrip("/") in GROUPS:
        return GroupDefault(group=str(entry.group).lstrip("/"), value=entry.value, optional=entry.optional)
    return entry


def _choices(entries: Sequence[Any], repository: Any, seen: set[str]) -> Iterator[Any]:
    """The groups that the entries choose from, also through the files that they include."""
    for entry in map(_as_choice, entries):
        if isinstance(entry, GroupDefault):
            if not entry.is_override() and _group(entry):
                yield entry
        elif not entry.is_self() and entry.path not in seen:
            seen.add(entry.path)
            if included := repository.load_config(entry.path.lstrip("/")):
                yield from _choices(included.defaults_list or [], repository, seen)


def _group(entry: Any) -> str | None:
    """None for a plain file, and for an option that is sent to another place in the config."""
    at_home = isinstance(entry, GroupDefault) and entry.package in (None, entry.group, "_global_")
    return entry.group if at_home else None


def _plain_files(entries: Sequence[Any]) -> list[int]:
    return [place for place, entry in enumerate(entries) if isinstance(entry, ConfigDefault)]


def _is_own(entry: Any, repository: Any) -> bool:
    found = _group(entry) and repository.load_config(f"{entry.group}/{entry.value}")
    return bool(found and not found.path.startswith(str(CONF_DIR)))
