"""Methods: which groups on different envs are the same one, and whether they had the same tuning."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import yaml

from rlrun.analysis.groups import Group, Ranking, StudyCell
from rlrun.analysis.settings import OPTIONS, Settings, differing, differing_options, grouped, short_labels, under
from rlrun.analysis.spelling import text
from rlrun.config.groups import CONF_DIR
from rlrun.config.trees import flatten

MAX_NAMES = 3


def method_names(groups: Sequence[Settings]) -> list[str]:
    """A name for each group, which differs from the others of its env and is shared by its counterparts elsewhere.

    Presets and tuning give one method other values on each env, so a key counts only if a method needs it to differ
    from another on the same env.
    """
    by_env = grouped(groups, lambda group: group.task.identity)
    if len(by_env) <= 1:
        return short_labels(groups)
    # An env may bring its model, but another algorithm is another method.
    varied = differing_options(groups, ["algo"]) + [name for env in by_env for name in differing_options(env)]
    options = sorted(set(varied), key=OPTIONS.index)
    parts = [{name: group.choices[name] for name in options if name in group.choices} for group in groups]
    for typed_only in (True, False):
        for family in grouped(range(len(groups)), lambda index: frozenset(parts[index].items())):
            envs = grouped((groups[index] for index in family), lambda group: group.task.identity)
            keys = dict.fromkeys(key for env in envs for key in differing(env))
            for index in family:
                values = groups[index].values
                counted = [key for key in keys if key in values and (not typed_only or under(key, groups[index].typed))]
                parts[index] |= {key: f"{key}={values[key]}" for key in counted}
    unnamed = "defaults" if any(parts) else groups[0].choices.get("algo", "defaults")
    return [" ".join(dict.fromkeys(own.values())) or unnamed for own in parts]


def unequal_presets(ranking: Ranking) -> list[str]:
    """Notes on the groups of one env of which only some have a shipped preset's settings, or its learning rate."""
    notes = []
    tuned = [group for group in ranking.groups if _has_preset(group)]
    if tuned and (others := [group for group in ranking.groups if not _preset(group.runs[0].preset)]):
        presets = ", ".join(dict.fromkeys(group.runs[0].preset for group in tuned))
        notes.append(
            f"Unequal tuning on {ranking.env}: a preset ({presets}) tunes {_names(tuned)}, and none of rlrun's tunes "
            f"{_names(others)}."
        )
    rated = [group for group in ranking.groups if _has_preset_rate(group)]
    unrated = [
        group
        for group in ranking.groups
        if _preset(group.runs[0].preset)
        and _preset_rate(group) is None
        and not under("optim.lr", group.runs[0].settings.typed)
    ]
    if rated and unrated:
        notes.append(
            f"Unequal tuning on {ranking.env}: a preset tunes the learning rate of {_names(rated)}, and not that of "
            f"{_names(unrated)}."
        )
    return notes


def unequal_searches(cells: Sequence[StudyCell]) -> list[str]:
    """A note for each env on which the methods of a study had different tuning budgets."""
    budgets: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in cells:
        runs = cell.tuning and cell.tuning.get("runs")
        budgets[cell.env][cell.method] = f"{runs} runs" if runs else "a search" if cell.tuning else "no search"
    return [
        f"Unequal tuning on {env}: {', '.join(f'{method} had {budget}' for method, budget in own.items())}."
        for env, own in budgets.items()
        if len(set(own.values())) > 1
    ]


def _has_preset(group: Group) -> bool:
    """Whether any value of its env's and algorithm's preset is in effect."""
    run = group.runs[0]
    in_effect = (run.settings.values.get(key) == text(value) for key, value in _preset(run.preset).items())
    return any(in_effect) or _has_preset_rate(group)


def _has_preset_rate(group: Group) -> bool:
    rate = _preset_rate(group)
    return rate is not None and group.runs[0].settings.values.get("optim.lr") == text(rate)


def _preset_rate(group: Group) -> float | None:
    run = group.runs[0]
    rate = _preset(run.preset).get(f"tuned_lr.{run.settings.values.get('optim.name')}")
    return None if rate is None else float(rate)  # YAML 1.1 reads 1e-3 as text


@functools.cache
def _preset(name: str) -> dict[str, Any]:
    """The dotted keys of a shipped preset and of those that it builds on. Empty if there is no such preset."""
    if name not in _shipped():
        return {}
    own = yaml.safe_load((CONF_DIR / "preset" / f"{name}.yaml").read_bytes())
    values: dict[str, Any] = {}
    for base in own.pop("defaults", []):
        values |= _preset(str(base).removeprefix("/preset/"))
    return values | flatten(own)


@functools.cache
def _shipped() -> set[str]:
    return {f"{path.parent.name}/{path.stem}" for path in CONF_DIR.glob("preset/*/*.yaml")}


def _names(groups: Sequence[Group]) -> str:
    names = "; ".join(group.name for group in groups[:MAX_NAMES])
    return names + (f" and {len(groups) - MAX_NAMES} more" if len(groups) > MAX_NAMES else "")
