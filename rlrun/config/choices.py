"""Which option of each group a run gets: by `algo=a2c`, and also by `algo.name`, `optim.kind` or `model._target_`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from rlrun.config import pinned
from rlrun.config.groups import GROUPS, REQUIRED, SUFFIXES, options
from rlrun.config.hydra_keys import OPEN, PARAMS, RUN_DIR
from rlrun.config.keys import rules
from rlrun.config.loader import Loaded
from rlrun.config.registry import domains
from rlrun.config.schema import KINDS
from rlrun.config.sections.logger import chosen_loggers
from rlrun.config.trees import Tree, merged, select
from rlrun.errors import UsageError, did_you_mean

# A section's class is always called later, with rlrun's leading arguments and plain values.
_IMPLIED = ("_partial_", "_convert_")


def for_hydra(override: Override, folders: Sequence[Path]) -> str | None:
    """The line that Hydra gets, for an override that chooses files or sets Hydra's own keys. None for a value."""
    name = override.key_or_group
    value = override.value()
    line = str(override.input_line)
    if name.startswith(PARAMS) and value is not None:
        return ""  # set afterwards, since Hydra cannot add to a search space that is null
    if name == RUN_DIR and not override.is_delete():
        return ""  # set afterwards, so that runs which differ only in their folders share one load
    if name.startswith(OPEN) and not override.is_delete():
        return "++" + line.lstrip("+")
    if name.startswith(("hydra.", "hydra/")) or name == "hydra" or override.package:
        return line
    if isinstance(value, dict):
        return None
    if name in REQUIRED and (override.is_delete() or value is None):
        raise UsageError(f"{name} cannot be null. Choose from: {', '.join(options(name, folders))}.")
    if name == "logger" and isinstance(value, list):
        chosen = [f"'{_option(name, option, folders)}'" for option in chosen_loggers(value)]
        return f"logger={chosen[0]}" if len(chosen) == 1 else f"logger=[{','.join(chosen)}]"
    if name in GROUPS and not override.is_delete():
        if value is None and name == "experiment":
            return ""
        return f"{name}='{_option(name, 'none' if value is None else str(value), folders)}'"
    is_group = name in (*GROUPS, "preset") or any(pinned.is_dir(folder / name) for folder in folders)
    return line if is_group else None


def implied(lines: Sequence[str], keys: Collection[str]) -> list[str]:
    """The choices that follow from others. `keys` are all that the user set."""
    if "experiment" in keys:
        return []
    choices = []
    if "env.id" in keys or "env._target_" in keys:
        choices += ["env=gym"] if "model" in keys and "env" not in keys else []  # a model's default env yields
    for kind, env in KINDS["env"].items():
        if f"env='{kind}'" in lines and "algo" not in keys and (algo := getattr(env, "default_algo", "")):
            choices.append(f"algo={algo}")
    models = {f"env='{env}'": model for domain in domains() for env, model in domain.default_models.items()}
    if "model" not in keys:
        choices += [f"model={models[line]}" for line in lines if line in models][-1:]
    return choices


def wanted_option(group: str, values: Tree, loaded: Loaded, known: Callable[[], list[str]]) -> tuple[str, str] | None:
    """The (key, option) by which the user's `values` ask for another option than the loaded one."""
    chosen = loaded.choices.get(group)
    section = values.get(group)
    if not isinstance(section, Mapping):
        return None
    # An option's own file may call it what it likes.
    asked = {
        key: section[key]
        for key in ("name", "kind", "_target_")
        if section.get(key) and section[key] != option_value(group, key, loaded)
    }
    name = asked.get("name") if group in REQUIRED else None
    kind = asked.get("kind")
    if name and name != chosen:
        if name in known():
            return f"{group}.name={name}", name
        if not _names_own_code(group, section, loaded):
            raise UsageError(
                f"{group}.name={name} would only relabel {group}={chosen}, and there is no such option."
                f"{did_you_mean(str(name), known())} Options: {', '.join(known())}."
            )
    if kind and chosen in KINDS[group] and kind != chosen and kind in known():
        return f"{group}.kind={kind}", kind
    unnamed = default_kind(group) if option_value(group, "_target_", loaded) else next(iter(KINDS[group]))
    kind = section.get("kind") or unnamed
    if "_target_" in asked and not takes_target(group, kind) and chosen != default_kind(group):
        return f"{group}._target_", default_kind(group)
    return None


def option_value(group: str, key: str, loaded: Loaded) -> Any:
    """What the user's own files in the group's folder give a key of its section."""
    found = (select(layer.values, f"{group}.{key}") for layer in loaded.layers if layer.name.startswith(f"{group}/"))
    return next((value for value in reversed(list(found)) if value is not None), None)


def takes_target(group: str, kind: str) -> bool:
    """Whether a section of this kind has the `id` and `kwargs` that a `_target_` becomes."""
    return kind in KINDS[group] and {"id", "kwargs"} <= rules(KINDS[group][kind]).keys()


def default_kind(group: str) -> str:
    """The kind that a `_target_` makes of a section which names none."""
    return "custom" if "custom" in KINDS[group] else next(iter(KINDS[group]))


def from_target(group: str, section: Tree, id_is_argument: bool) -> Tree:
    """Keys that the section's kind has stay rlrun's, and the others are the target's arguments."""
    target = section["_target_"]
    kind = section.get("kind") or default_kind(group)
    if not isinstance(target, str) or not target:
        raise UsageError(f"{group}._target_ must name a class or a function, as package.module.Name, not {target!r}.")
    if not takes_target(group, kind):
        kinds = " or ".join(f"{group}={name}" for name in KINDS[group] if takes_target(group, name))
        raise UsageError(f"{group}._target_ does not apply to {group}={kind}." + f" Use {kinds}." * bool(kinds))
    ours = rules(KINDS[group][kind]).keys() - {"id"}
    arguments = {
        name: value
        for name, value in section.items()
        if name not in (*ours, "_target_", *_IMPLIED) and (name, value) != ("_recursive_", True)
    }
    if target in ("gymnasium.make", "gymnasium:make") and "id" in arguments:
        target = arguments.pop("id")
    elif not id_is_argument:
        arguments.pop("id", None)
    kept = {name: value for name, value in section.items() if name in ours}
    return kept | {"kind": kind, "id": target, "kwargs": merged(arguments, section.get("kwargs") or {})}


def _names_own_code(group: str, section: Mapping[str, Any], loaded: Loaded) -> bool:
    """Whether the section runs a class or an id of the user's, which is theirs to name."""
    generic = loaded.choices.get(group) in KINDS[group]
    default_id = getattr(KINDS[group].get(str(section.get("kind"))), "id", "")
    own = section.get("_target_") or section.get("command") or section.get("id", default_id) != default_id
    return generic and bool(own)


def _option(group: str, option: str, folders: Sequence[Path]) -> str:
    valid = options(group, folders)
    for suffix in SUFFIXES:
        option = option.removesuffix(suffix)
    if option in valid:
        return option
    hint = did_you_mean(option, valid)
    if group == "env" and (":" in option or "-v" in option):
        hint = f" For a Gymnasium id or your own file, write env.id={option}."
    raise UsageError(f"There is no {group}={option}.{hint} Options: {', '.join(valid)}.")
