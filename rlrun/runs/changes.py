"""Which settings may change when a run is resumed. Imports no torch."""

import dataclasses
import fnmatch
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlrun.config.objects import PLACE
from rlrun.config.overrides import parse_single
from rlrun.config.schema import Config
from rlrun.config.secrets import REDACTED
from rlrun.config.trees import flatten
from rlrun.config.user_code import COMMAND, split_reference
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder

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


def resume_changes(folder: RunFolder, config: Config, overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """What `overrides` and edits of config.yaml change, as {key: {"from": ..., "to": ...}}. Refuses what cannot."""
    given = [parse_single(line).key_or_group for line in overrides]
    old = flatten(folder.read_config(as_used=True))
    new = flatten(dataclasses.asdict(config))
    entries = folder.record.get("files", [])
    files = {file["key"] for file in entries if file["key"] != COMMAND or file["path"] == old.get(COMMAND)}
    edited = flatten(folder.read_config())
    given += [key for key in old | edited if old.get(key) != edited.get(key)]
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
        if not (moved or any(fnmatch.fnmatch(key, pattern) for line in CHANGEABLE for pattern in line.split())):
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
