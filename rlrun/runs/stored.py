"""A stored run's config: reading it back, finding the files that it names, and what a resume may change."""

import dataclasses
import fnmatch
import functools
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlrun.config.compiled_envs import SHIPPED
from rlrun.config.objects import PLACE
from rlrun.config.overrides import apply_overrides, parse_single
from rlrun.config.schema import Config
from rlrun.config.secrets import REDACTED, refuse_unstored
from rlrun.config.sections.logger import switched_loggers
from rlrun.config.sections.pretrain import LOGS
from rlrun.config.trees import flatten
from rlrun.config.user_code import COMMAND, imports_for, split_reference, with_absolute_paths
from rlrun.config.validate import validate
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder
from rlrun.runs.provenance import content_hash
from rlrun.runs.trust import check_run, is_code

ALL_GROUPS = ("env", "model", "algo", "optim", "pretrain", "trainer", "eval", "logger")
# Keys that shape no stored state.
CHANGEABLE = (
    "total_steps",
    "trainer.accelerator trainer.precision trainer.threads trainer.backend trainer.max_time",
    "trainer.checkpoint_seconds trainer.log_every trainer.verbose trainer.env_set.* guards.* eval.* logger.* sweep.*",
    "optim.lr optim.schedule optim.warmup_iterations optim.decay_start optim.max_grad_norm",
    "trainer.deterministic trainer.stop_at trainer.keep_every env.log_info env.log_info.*",
    "algo.rollout_steps algo.max_episode_steps algo.minibatch_size algo.epochs algo.gamma algo.gae_lambda",
    "algo.clip_range algo.target_kl algo.entropy_coef algo.value_coef algo.normalize_advantages",
    "per_policy.*.optim.lr per_policy.*.algo.entropy_coef",
    "algo.learning_starts algo.updates_per_step algo.tau algo.target_entropy algo.n_steps algo.target_every",
    "algo.epsilon_start algo.epsilon_end algo.epsilon_steps",
    "algo.mixture algo.kl_coef env.vectorization env.timeout env.workers env.show_output",
    "model.batch_size model.revision",
)


def stored_config(
    folder: RunFolder,
    overrides: Sequence[str],
    notify: Callable[[str], None],
    needs: Sequence[str] = ALL_GROUPS,
) -> Config:
    """The run's config with `overrides` applied. The groups or keys in `needs` must have their files and secrets."""
    check_run(folder)
    stored = folder.read_config()
    for group in set(ALL_GROUPS) - set(needs):
        stored.get(group, {}).pop("kwargs", None)
    if "logger" in needs:
        needs = [*(name for name in needs if name != "logger"), *_logger_needs(stored, overrides)]
    given = {parse_single(line).key_or_group for line in overrides}
    unread = {LOGS, "pretrain.expert"} if "pretrain" in folder.record else set()
    for file in folder.record.get("files", []):
        if file["key"] not in given | unread and not ("code" in folder.record and is_code(file)):
            _find(file, stored, folder, notify, needed=_among(file["key"], needs))
    env = stored.get("env", {})
    stands_in = env.get("vectorization") == "compiled" and env.get("id") in SHIPPED
    raw, folder.secrets = apply_overrides(stored, overrides)
    if stands_in and "env.id" in given and "env.vectorization" not in given:
        raw["env"]["vectorization"] = "compiled" if str(raw["env"].get("id")) in SHIPPED else "sync"
    refuse_unstored({key: value for key, value in flatten(raw).items() if _among(key, needs)})
    config: Config = with_absolute_paths(validate(raw))
    for key in folder.secrets.changed_since(folder.record.get("hidden") or {}, dataclasses.asdict(config)):
        if _among(key, needs):
            notify(f"Warning: {key} has another value than when this run started, so results may differ.")
    return config


def _logger_needs(stored: dict[str, Any], overrides: Sequence[str]) -> list[str]:
    """The keys of the user's own loggers, unless the run goes on without those."""
    section = stored.get("logger", {})
    for override in map(parse_single, overrides):
        if override.key_or_group == "logger" and not isinstance(override.value(), dict):
            section = switched_loggers(override.value(), section)
    keys = [f"logger.{name}" for name in ("id", "kwargs", "others") if section.get(name)]
    return [] if section.get("kind") == "none" else keys


def _among(key: str, needs: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in needs)


def _find(
    file: dict[str, Any],
    stored: dict[str, Any],
    folder: RunFolder,
    notify: Callable[[str], None],
    needed: bool,
) -> None:
    """Point `stored` to where a file is now: a file of data, or one of code that the run has no copy of."""
    key = file["key"]
    recorded = Path(file["path"])
    *sections, name = key.split(".")
    section = functools.reduce(dict.__getitem__, sections, stored)
    is_module = "import_root" in file
    nearby = [] if is_module else [folder.path / file["relative"], Path(recorded.name)]
    # Another file of the same name stands in only if it has the same content.
    moved = (path.resolve() for path in nearby if path.exists() and content_hash(path) == file["sha256"])
    path = recorded if recorded.exists() else next(moved, None)
    if path is None:
        value = section[name]
        if needed and not (is_module and _is_importable(key, value)):
            named = isinstance(value, str) and (is_module or ".py:" in value)
            suffix = f":{split_reference(value)[1]}" if named else ""
            raise UsageError(
                f"This run needs {recorded}, which is missing. "
                f"Point to it with {shlex.quote(f'{key}=NEW/PLACE/{recorded.name}{suffix}')}, "
                "on the command line or in load_policy's `overrides`."
            )
    elif content_hash(path) != file["sha256"]:
        notify(f"Warning: {path} has changed since this run used it, so results may differ.")
    elif path != recorded and key == COMMAND and section[name] != str(recorded):
        section[name] = _pointed(shlex.split(str(section[name])), str(recorded), str(path), to_code=False)
    elif path != recorded and recorded.is_absolute():
        section[name] = _pointed(section[name], str(recorded), str(path), is_code(file))


def _pointed(value: Any, old: str, new: str, to_code: bool) -> Any:
    """`value` with the path `new` where it has `old`."""
    if isinstance(value, dict):
        return {name: _pointed(item, old, new, to_code) for name, item in value.items()}
    if isinstance(value, list):
        return [_pointed(item, old, new, to_code) for item in value]
    if isinstance(value, str) and (split_reference(value)[0] if to_code else value) == old:
        return new + value.removeprefix(old)
    return value


def _is_importable(key: str, reference: Any) -> bool:
    """Whether the module may be found elsewhere. If it is not, building the run will say so."""
    modules = imports_for(key, reference) if isinstance(reference, str) else []
    tops = [module.partition(".")[0] for module in modules]
    return all(top in sys.modules or PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top) for top in tops)


def resume_changes(folder: RunFolder, config: Config, overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """What `overrides` and edits of config.yaml change, as {key: {"from": ..., "to": ...}}. Refuses what cannot."""
    given = [parse_single(line).key_or_group for line in overrides]
    old = flatten(folder.read_config(as_used=True))
    new = flatten(dataclasses.asdict(config))
    entries = folder.record.get("files", [])
    files = {file["key"] for file in entries if file["key"] != COMMAND or file["path"] == old.get(COMMAND)}
    edited = flatten(folder.read_config())
    given += [key for key in old | edited if old.get(key) != edited.get(key)]
    changeable = " ".join(CHANGEABLE).split()
    if not folder.record.get("steps") and "pretrain" not in folder.record:  # so any pretraining begins again
        changeable.append("pretrain.*")
    changes: dict[str, dict[str, Any]] = {}
    for key in new | old:
        before = old.get(key)
        value = new.get(key)
        asked = any(key == name or key.startswith(f"{name}.") for name in given)
        secret = REDACTED in str(before) or "${oc.env:" in str(before)
        if not asked or secret or value == before or {} in (before, value):
            continue
        moved = _named(before) == _named(value) if key in files else _only_paths_moved(before, value)
        moved = moved or f"{PLACE}:" in str(before)  # a Python object, now saved in a file
        if not (moved or any(fnmatch.fnmatch(key, pattern) for pattern in changeable)):
            earlier = "its default" if before is None else before
            raise UsageError(
                folder.secrets.scrub(f"{key} cannot change from {earlier} to {value} on resume. ")
                + f"For a new run that starts from these weights, train with init_from={shlex.quote(str(folder))}."
            )
        changes[key] = {"from": before, "to": value}
    steps = folder.record.get("steps", 0)
    if "total_steps" in changes and config.total_steps < min(steps, changes["total_steps"]["from"]):
        raise UsageError(
            f"total_steps cannot change from {changes['total_steps']['from']} to {config.total_steps}: "
            f"the run has already taken {steps:,} steps."
        )
    return changes


def _named(value: Any) -> str:
    """The class in PLACE:Name. A file may move, but another class is another experiment."""
    name = split_reference(value)[1] if isinstance(value, str) else ""
    return "" if "/" in name else name


def _only_paths_moved(before: Any, value: Any) -> bool:
    """Whether two texts, such as commands, differ only in the folders of files that have left their old place."""
    if not isinstance(before, str) or not isinstance(value, str):
        return False
    try:
        words = list(zip(shlex.split(before), shlex.split(value), strict=True))
    except ValueError:
        return False
    changed = [(Path(old), Path(new)) for old, new in words if old != new]
    return bool(changed) and all(
        old.is_absolute() and old.name == new.name and not os.path.exists(old) and os.path.exists(new)
        for old, new in changed
    )
