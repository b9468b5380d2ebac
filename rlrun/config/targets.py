"""Hydra's `_target_` in a section, as rlrun's `id` and `kwargs`."""

from rlrun.config.keys import rules
from rlrun.config.schema import KINDS
from rlrun.config.trees import Tree, merged
from rlrun.errors import UsageError

# A section's class is always called later, with rlrun's leading arguments and plain values.
_IMPLIED = ("_partial_", "_convert_")


def takes_target(group: str, kind: str) -> bool:
    return kind in KINDS[group] and {"id", "kwargs"} <= rules(KINDS[group][kind]).keys()


def default_kind(group: str) -> str:
    """The kind that a `_target_` makes of a section which names none."""
    return "custom" if "custom" in KINDS[group] else next(iter(KINDS[group]))


def from_target(group: str, section: Tree, id_is_argument: bool) -> Tree:
    """Keys that the section's kind has stay rlrun's, and the others are the target's arguments."""
    target, kind = section["_target_"], section.get("kind") or default_kind(group)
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
