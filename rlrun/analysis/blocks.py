"""Arranging groups for `--by KEY`: each is one value of the key, in one block of equal other settings."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rlrun.analysis.settings import (
    CHOICES,
    HASH,
    OPTIONS,
    Settings,
    differing,
    differing_options,
    grouped,
    labels,
    under,
)
from rlrun.errors import UsageError, did_you_mean

# Returns under other values of these are never averaged: each gets its table.
_WHICH_ENV = ("env.kind", "env.id", "env.command")


@dataclass(frozen=True)
class Design:
    """The groups of one env. Each block has one group for each of `levels`, as an index into all groups."""

    env: str
    levels: list[str]
    blocks: dict[str, list[int]]
    incomplete: dict[int, str]  # the groups of other blocks, each with a level that its block lacks
    broken: list[list[int]]  # those other blocks that failed groups would have completed, laid out as `blocks`
    followers: list[str]  # keys that nobody set, and that change with the level


def known_key(key: str, groups: Sequence[Settings]) -> str:
    """`key` as the groups' settings spell it. Refuses one whose values they cannot compare."""
    key = key.removesuffix(".name") if key.removesuffix(".name") in CHOICES else key
    # A list is one setting, so env.wrappers.0.kwargs.size names env.wrappers.
    key = next((name for name in differing(groups) if key.startswith(f"{name}.")), key)
    if any(len(design.levels) > 1 and design.blocks for design in designs(groups, key)):
        return key
    swept = _swept(groups)
    if len({_level(group, key).identity for group in groups}) > 1:
        others = ", ".join(name for name in swept if not under(name, [key])) or "their env"
        raise UsageError(
            f"--by {key} needs each of its values run with the same other settings, but these runs also differ "
            f"in {others}. Sweep a full grid, name fewer folders, or leave out --by."
        )
    reason = "Seeds are the samples of every comparison" if key == "seed" else f"No two groups differ in {key}"
    differ = f"They differ in {', '.join(swept)}." if swept else "The finished runs differ in their seed alone."
    raise UsageError(f"Cannot compare --by {key}. {reason}.{did_you_mean(key, swept)} {differ}")


def useful_keys(groups: Sequence[Settings]) -> list[str]:
    """The keys for which `--by` would say more than a table of all groups does."""

    def says_more(design: Design) -> bool:
        tasks = {groups[index].task.identity for block in design.blocks.values() for index in block}
        return len(design.levels) > 1 and (len(design.blocks) > 1 or len(tasks) > 1)

    keys = [key for key in _swept(groups) if key != "env" and not under(key, _WHICH_ENV)]
    return [key for key in keys if any(map(says_more, designs(groups, key)))]


def designs(groups: Sequence[Settings], key: str, failed: Sequence[Settings] = ()) -> list[Design]:
    """One for each env. The `failed` groups have no result at all, and their indices follow those of `groups`."""

    def which_env(group: Settings) -> object:
        return () if key in ("env", *_WHICH_ENV) else tuple(group.values.get(name) for name in _WHICH_ENV)

    by_env = grouped(range(len(groups)), lambda index: which_env(groups[index]))
    envs = [" or ".join(dict.fromkeys(groups[i].choices.get("env", "env") for i in own)) for own in by_env]
    if len(set(envs)) < len(envs):
        envs = labels([_only(groups[own[0]], _WHICH_ENV, ["env"]) for own in by_env])
    found = []
    for env, own in zip(envs, by_env, strict=True):
        which = which_env(groups[own[0]])
        lost = {index: group for index, group in enumerate(failed, len(groups)) if which_env(group) == which}
        found.append(_design(env, {index: groups[index] for index in own}, lost, key))
    return found


def _design(env: str, groups: dict[int, Settings], failed: dict[int, Settings], key: str) -> Design:
    everyone = list(groups.values())
    levels = _names({index: _level(group, key) for index, group in groups.items()}, key)
    chosen = [name for name in _chosen(everyone) if not _is_part_of(name, key, everyone)]
    if key == "algo":  # it may bring its own model, also through an experiment; one that is swept returns below
        chosen = [name for name in chosen if not under(name.removesuffix(HASH), ["model", "experiment"])]
    if key not in ("env", "experiment", *_WHICH_ENV):
        own = [key, "env.score"]  # that of an earlier format's run follows from its wrappers
        chosen += [name for name in differing([group.task for group in everyone]) if not under(name, own)]
    # What still differs within a level and block was set in some other way, as by a config file.
    cells = grouped(everyone, lambda group: (_level(group, key).identity, _only(group, chosen, chosen).identity))
    for same in cells:
        chosen += [name for name in differing_options(same) + differing(same) if not _is_part_of(name, key, everyone)]
    blocks: dict[str, dict[str, int]] = defaultdict(dict)
    for index, name in _names({index: _only(group, chosen, chosen) for index, group in groups.items()}, "").items():
        blocks[name][levels[index]] = index

    names = list(dict.fromkeys(levels.values()))
    complete = {name: [block[level] for level in names] for name, block in blocks.items() if len(block) == len(names)}
    incomplete = {
        index: next(level for level in names if level not in block)
        for name, block in blocks.items()
        if name not in complete
        for index in block.values()
    }

    def cell(level: Settings, block: Settings) -> object:
        return _level(level, key).identity, _only(block, chosen, chosen).identity

    indices = {cell(group, group): index for index, group in (failed | groups).items()}
    examples = {level: groups[index] for index, level in levels.items()}
    broken = []
    for name, block in blocks.items():
        wanted = [cell(examples[level], groups[min(block.values())]) for level in names]
        if name not in complete and all(place in indices for place in wanted):
            broken.append([indices[place] for place in wanted])
    changing = (name for block in complete.values() for name in differing([groups[index] for index in block]))
    followers = [name for name in dict.fromkeys(changing) if not _is_part_of(name, key, everyone)]
    return Design(env, names, complete, incomplete, broken, followers)


def _level(group: Settings, key: str) -> Settings:
    if key in OPTIONS:
        return _only(group, [], [key])
    return _only(group, [name for name in group.values if under(name.removesuffix(HASH), [key])], [])


def _only(group: Settings, keys: Collection[str], options: Collection[str]) -> Settings:
    """Some keys and options of a group. The options count towards its identity."""
    values = {name: text for name, text in group.values.items() if name in keys}
    choices = {name: text for name, text in group.choices.items() if name in options}
    return Settings(values | {f"{name}=": text for name, text in choices.items()}, choices, frozenset(values))


def _names(parts: dict[int, Settings], key: str) -> dict[int, str]:
    """A label for each of `parts`, equal for equal ones. One without a value is named after `key`."""
    distinct = {part.identity: part for part in parts.values()}
    if len(distinct) == 1:
        part = next(iter(distinct.values()))
        found = [" ".join(part.choices.values() or [f"{name}={text}" for name, text in part.values.items()])]
    else:
        found = labels(list(distinct.values()))
    unset = f"{key} unset" if key else "defaults"
    named = {own: unset if name in ("", "defaults") else name for own, name in zip(distinct, found, strict=True)}
    return {index: named[part.identity] for index, part in parts.items()}


def _chosen(groups: Sequence[Settings]) -> list[str]:
    """The options and keys that differ and that a command line set, but for the env's option.

    Any other option was brought by one of these, as by an experiment.
    """
    typed = frozenset().union(*(group.typed for group in groups))
    picked = frozenset(["experiment"]).union(*(group.picked for group in groups))
    options = [name for name in differing_options(groups) if name in picked]
    return options + [name for name in differing(groups) if under(name, typed)]


def _is_part_of(name: str, key: str, groups: Sequence[Settings]) -> bool:
    if key in OPTIONS:
        own = {f"{key}.{part}" for part in ("name", "kind", "id")}
        return name == key or name in own or (key == "env" and name in _WHICH_ENV)
    # model=custom goes by its model.id.
    names_option = any(group.choices.get(name, "").startswith(f"{key}=") for group in groups)
    return names_option or under(name.removesuffix(HASH), [key])


def _swept(groups: Sequence[Settings]) -> list[str]:
    """What sets the groups apart, leaving out keys that follow from the rest."""
    keys = differing_options(groups, ["env"]) + _chosen(groups)
    families = grouped(groups, lambda group: _only(group, keys, keys).identity)
    for family in families:
        keys += [name.removesuffix(HASH) for name in differing_options(family) + differing(family)]
    return list(dict.fromkeys(keys))
