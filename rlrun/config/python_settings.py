"""The mapping of settings and the objects that `rlrun.train` takes, as the plain settings of a YAML file."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.config.objects import PLACE, as_part, as_reference, as_value, override_for
from rlrun.config.schema import DECLARED, Config
from rlrun.config.user_code import COMMAND, references
from rlrun.errors import UsageError

# The keys that name a part, or a list of them.
_PARTS = {key: hint for key, kinds in DECLARED.items() for hint, rule in kinds if rule.path and key != COMMAND}
_PARTS = {key: hint for key, hint in _PARTS.items() if hint in (Any, list[Any])} | {"eval.env.wrappers": list[Any]}
_BUILT = ("env", "model", "algo", "optim", "logger")  # groups whose `id` may be a class or a factory


def plain_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. Keys may be dotted or nested."""
    plain: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        group = key.removesuffix(".id")
        if key in _PARTS:
            alone = _PARTS[key] == list[Any] and not isinstance(value, Sequence | None)
            plain[key] = as_part([value] if alone else value)
        elif group in _BUILT and not isinstance(value, str | Mapping | list | None):
            plain[f"{group}.id"] = _factory(group, value)
            if group != "env":
                plain[group] = "custom"
        elif isinstance(value, Mapping) and value and ("." not in key or key == "eval.env"):
            plain |= plain_settings(value, f"{key}.")
        else:
            plain[key] = as_value(value)
    return plain


def _factory(group: str, value: Any) -> str:
    is_built = not isinstance(value, type) and any(hasattr(value, name) for name in ("reset", "state_dict"))
    if is_built or not callable(value):
        raise UsageError(
            f"{group} is a {type(value).__name__} that is already built. rlrun builds several, so give its class "
            f"or a function that makes one, with any arguments under {group}.kwargs."
        )
    return as_reference(value)


def objects_notice(config: Config) -> list[str]:
    """What another process will need in place of the objects of this one."""
    names: dict[str, list[str]] = {}
    for key, text in references(config):
        if text.startswith(f"{PLACE}:"):
            names.setdefault(key, []).append(text.partition(":")[2])
    if not names:
        return []
    to_evaluate = [key for key in names if key.startswith(("env.", "eval.", "model.", "algo.id"))]
    needs = {"resume": list(names), "eval": to_evaluate}
    return [
        "This run uses Python objects, which its folder cannot hold. In another process, with them saved in a file,",
        *(
            f"  rlrun {command} needs {' '.join(override_for(key, names[key]) for key in keys) or 'nothing more'}"
            for command, keys in needs.items()
        ),
    ]
