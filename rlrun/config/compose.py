"""Composing a config from conf/, the user's config folders and overrides."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.choices import option_value
from rlrun.config.compiled_envs import settle_env, stays_compiled
from rlrun.config.draft import Draft, Drafter
from rlrun.config.groups import GROUPS, REQUIRED, options
from rlrun.config.hydra_keys import DEFAULT_RUN_DIR, check_hydra_keys, logger_names
from rlrun.config.schema import KINDS, Config, unused_settings
from rlrun.config.secrets import Secrets, find_secrets, keeping_environment, refuse_unstored
from rlrun.config.sections.logger import wandb_defaults
from rlrun.config.targets import default_kind, from_target
from rlrun.config.trees import Tree, assign, map_leaves, merged, remove, select, texts
from rlrun.config.validate import defaults, flatten, validate
from rlrun.config.variables import is_used, references, references_in, unknown_keys
from rlrun.errors import UsageError, did_you_mean

_RUN_DIR = {"hydra.runtime.output_dir", "hydra.run.dir"}


@dataclass(frozen=True)
class Composed:
    config: Config
    choices: dict[str, str] = field(default_factory=dict)  # the option of each config group
    run_dir: Path | None = None  # hydra.run.dir, if the user set it
    secrets: Secrets = field(default_factory=Secrets)
    notices: list[str] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)  # the user's helper variables, as written
    seeded: dict[str, Any] = field(default_factory=dict)  # the keys that depend on the seed, with `${seed}` for it


def compose(overrides: Sequence[str], config_dirs: Sequence[Path] = (), primary: Path | None = None) -> Composed:
    """`primary` is a file of settings, or one that replaces conf/config.yaml, such as a run's config.yaml."""
    drafter = Drafter(config_dirs, primary)
    return finish(drafter, drafter.draft(overrides))


def finish(drafter: Drafter, draft: Draft) -> Composed:
    """Resolve and validate a draft."""
    choices = {g: option for g, option in draft.hydra["runtime"]["choices"].items() if g in GROUPS and option}
    in_files = _in_files(draft)
    is_stored = drafter.file.is_stored_run
    given = {key: value for key, value in in_files.items() if not is_stored or key.startswith("hydra.")} | draft.typed
    own_hydra = [value for key, value in given.items() if key.startswith("hydra.")]
    used = references(texts([draft.values, own_hydra]))
    check_hydra(draft)
    values, base = _with_defaults(draft)
    variables = _variables(draft, values, base, used, drafter.folders)
    with_hydra = any(key.startswith("hydra.") for key in given.keys() - {"hydra.mode"} | used)
    _take_job_settings(values, draft)
    has_dir = draft.hydra["run"]["dir"] != DEFAULT_RUN_DIR or bool(used & _RUN_DIR)
    with draft.tree(values, with_hydra) as tree:
        run_dir = _run_dir(tree) if has_dir else None
        raw = written = _resolved(tree, values, variables)
        is_seeded = any(key.lstrip(".") == "seed" for key in used)
        unseeded = _unseeded(tree, values, variables) if is_seeded else {}
    if "oc.env" in repr(values):
        kept = map_leaves(values, lambda _, value: keeping_environment(value) if isinstance(value, str) else value)
        with draft.tree(kept, with_hydra) as tree:
            if has_dir:
                _run_dir(tree)
            written = _resolved(tree, values, variables)
            unseeded = _unseeded(tree, values, variables) if is_seeded else {}
    for sections, group in itertools.product([raw, written, unseeded], KINDS):
        if isinstance(sections.get(group), dict) and "_target_" in sections[group]:
            sections[group] = _from_target(group, sections[group], draft, given)
    unlisted = {"variables": variables, "hydra": {key: given[key] for key in given if key.startswith("hydra.")}}
    secrets = find_secrets(raw | unlisted, written | unlisted, draft.hydra["overrides"]["task"])
    for key, value in flatten(raw).items() if is_stored else ():
        if not key.startswith("trainer.env_set."):  # the environment may bring those
            refuse_unstored(key, value)
    unseeded = secrets.hide(unseeded)
    seeded = {key: value for key, value in flatten(unseeded).items() if key != "seed" and "${seed}" in str(value)}
    config = validate(raw)
    notices = [*drafter.notices, *_overruled(draft), *_idle_variables(draft, variables, used)]
    asked = {key for key, value in given.items() if key in draft.typed or value != select(base, key)}
    if draft.hydra["mode"] == "RUN":  # a sweep's job, for which the sweep has used these
        asked = {key for key in asked if not key.startswith("sweep.")}
    is_kept = is_stored and stays_compiled(in_files.get("env.id"), draft.typed)
    config, gave_way = settle_env(config, asked | ({"env.vectorization"} if is_kept else set()))
    notices += [*gave_way, *unused_settings(config, asked)]
    if (key := f"tuned_lr.{config.optim.name}") in draft.typed and "optim.lr" in draft.typed:
        notices.append(f"{key} has no effect, since optim.lr is set.")
    return Composed(config, choices, run_dir, secrets, notices, variables, seeded)


def _unseeded(tree: DictConfig, values: Tree, variables: dict[str, Any]) -> Tree:
    """The values, resolved but for the seed."""
    tree.seed = r"\${seed}"
    try:
        return _resolved(tree, values, variables)
    except OmegaConfBaseException:  # some resolver needs a number
        return {}


def check_hydra(draft: Draft, swept: Sequence[str] = ()) -> None:
    """Refuse the keys under `hydra` that would be ignored. `swept` are overrides that the draft is without."""
    given = _in_files(draft) | draft.typed
    # A sweep's job does not see the sweep's own keys, and what those refer to.
    used = None if draft.hydra["mode"] == "RUN" else references(texts([draft.values, given, list(swept)]))
    check_hydra_keys(given, draft.hydra, used)


def _with_defaults(draft: Draft) -> tuple[Tree, Tree]:
    """The values over the schema's defaults, so that ${seed} and its like resolve; and those defaults alone."""
    values = merged({}, draft.values)
    for group in KINDS:
        if isinstance(section := values.get(group), dict) and "_target_" in section:
            section["kind"] = section.get("kind") or default_kind(group)
    base = defaults(values)
    base["logger"] |= wandb_defaults()
    for group in REQUIRED:
        base[group]["name"] = draft.hydra["runtime"]["choices"].get(group) or ""
    rate = str(select(values, "optim.lr"))
    if rate.startswith("${tuned_lr.") and select(values, rate[2:-1]) is None:  # the user's algorithm tunes none
        remove(values, "optim.lr")
    # An empty section in a file, as in `optim:`, changes nothing.
    return merged(base, {name: v for name, v in values.items() if v is not None or name not in KINDS}), base


def _in_files(draft: Draft) -> dict[str, Any]:
    return {key: value for layer in draft.loaded.layers for key, value in flatten(layer.values).items()}


def _variables(draft: Draft, values: Tree, base: Tree, used: set[str], folders: Sequence[Path]) -> dict[str, Any]:
    """The helper variables. Any other unknown key is left for validation to refuse, as the typo that it may be."""
    unknown = [
        key
        for key in unknown_keys(values, base | {"tuned_lr": {}})
        if "." not in key or "_target_" not in values[key.partition(".")[0]]
    ]
    used = used - base.keys()  # a reference to a whole section makes no variable of a typo in it
    if not all(is_used(key, used) for key in unknown):
        used = (used | references_in(folders)) - base.keys()
    variables = {key: select(values, key) for key in unknown if is_used(key, used)}
    for layer in draft.loaded.layers:
        group = layer.name.partition("/")[0]
        if group in ("preset", "experiment") and group in unknown and group not in variables and group in layer.values:
            raise UsageError(f"{layer.file} needs `# @package _global_` as its first line.")
    in_files = flatten(draft.loaded.values)
    for key in draft.typed:
        if is_used(key, variables) and key not in in_files and not is_used(key, used):
            raise UsageError(f"Unknown key {key}.{did_you_mean(key, in_files)}")
    rates = values.get("tuned_lr") or {}
    if not isinstance(rates, dict):
        raise UsageError(f"tuned_lr maps optimizers to rates. For one rate, set optim.lr={rates}.")
    for name in rates.keys() - KINDS["optim"].keys():
        if name not in (known := options("optim", folders)) and not is_used(f"tuned_lr.{name}", used):
            raise UsageError(f"tuned_lr.{name} names no optimizer.{did_you_mean(str(name), known)}")
    return variables


def _resolved(tree: DictConfig, values: Tree, variables: dict[str, Any]) -> Tree:
    """Without the variables, which need a value only where they are used."""

    def plain(node: Any, name: Any) -> Any:
        value = node[name]
        return (
            OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value
        )

    raw = {}
    for name, value in values.items():
        if any(key.startswith(f"{name}.") for key in variables):
            raw[name] = {key: plain(tree[name], key) for key in value if f"{name}.{key}" not in variables}
        elif name not in (*variables, "tuned_lr"):
            raw[str(name)] = plain(tree, name)
    return raw


def _run_dir(tree: DictConfig) -> Path:
    if not (folder := str(tree.hydra.run.dir or "")):
        raise UsageError("hydra.run.dir is empty. Name a folder, or leave it out for a new one under outputs/.")
    run_dir = Path(folder).expanduser()
    tree.hydra.runtime.output_dir = str(run_dir.absolute()).replace("${", r"\${")
    return run_dir


def _take_job_settings(raw: Tree, draft: Draft) -> None:
    """Hydra's job settings become keys of the run, which so has them when it is resumed."""
    job = draft.hydra["job"]
    if job["env_set"]:
        assign(raw, "trainer.env_set", {name: str(value) for name, value in job["env_set"].items()})
    if job["chdir"] is not None:
        assign(raw, "trainer.chdir", job["chdir"])
    if names := logger_names(draft.hydra["verbose"]):
        assign(raw, "trainer.verbose", names)


def _from_target(group: str, section: Tree, draft: Draft, given: dict[str, Any]) -> Tree:
    key = f"{group}.id"
    if key in draft.typed and f"{group}._target_" not in draft.typed and not option_value(group, "id", draft.loaded):
        section = section | {"_target_": section["id"]}  # the command line's class wins over a file's
        return from_target(group, section, id_is_argument=False)
    return from_target(group, section, id_is_argument=key in given)


def _overruled(draft: Draft) -> Iterator[str]:
    """A notice for each value in the user's files that a file of rlrun's replaces."""
    final = flatten(draft.loaded.values)
    for key, value in _in_files(draft).items():
        if key in final and final[key] != value and value != {} and key not in draft.typed:
            yield (
                f"{key}={value} in your config files has no effect, since a later entry of the defaults list "
                f"sets {final[key]}. Put `_self_` last in that list, or set it on the command line."
            )


def _idle_variables(draft: Draft, variables: dict[str, Any], used: set[str]) -> Iterator[str]:
    for key in draft.typed:
        is_rate = key.startswith("tuned_lr.") and "optim.lr" not in draft.typed
        if (is_rate or is_used(key, variables)) and not is_used(key, used):
            yield f"{key} has no effect, since none of this run's settings refers to it."
