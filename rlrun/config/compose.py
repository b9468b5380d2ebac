"""Composing a config from conf/, the user's config folders and overrides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from rlrun.config.choices import default_kind, from_target, option_value
from rlrun.config.compiled_envs import settle_env, stays_compiled
from rlrun.config.draft import Draft, Drafter
from rlrun.config.groups import GROUPS, REQUIRED
from rlrun.config.hydra_keys import DEFAULT_RUN_DIR, RUN_DIR, check_hydra_keys, job_keys
from rlrun.config.schema import KINDS, Config, unused_settings
from rlrun.config.secrets import Secrets, find_secrets, keeping_environment, refuse_unstored
from rlrun.config.sections.logger import wandb_defaults
from rlrun.config.sections.model import OLD_ACTION_RANGE
from rlrun.config.sections.pretrain import exploring_little
from rlrun.config.trees import Tree, escaped, flatten, merged, remove, select, texts
from rlrun.config.validate import defaults, validate
from rlrun.config.variables import helper_variables, idle_variables, references
from rlrun.errors import UsageError


@dataclass(frozen=True)
class Composed:
    """A validated config, with what a run must know of how it came about."""

    config: Config
    choices: dict[str, str] = field(default_factory=dict)  # the option of each config group
    run_dir: Path | None = None  # hydra.run.dir, if the user set it
    secrets: Secrets = field(default_factory=Secrets)
    notices: list[str] = field(default_factory=list)
    seeded: dict[str, Any] = field(default_factory=dict)  # the keys that depend on the seed, with `${seed}` for it


def compose(overrides: Sequence[str], config_dirs: Sequence[Path] = (), primary: Path | None = None) -> Composed:
    """`primary` is a file of settings, or one that replaces conf/config.yaml, such as a run's config.yaml."""
    drafter = Drafter(config_dirs, primary)
    return finish(drafter, drafter.draft(overrides))


def finish(drafter: Drafter, draft: Draft) -> Composed:
    """Resolve and validate a draft."""
    check_hydra(draft)
    is_stored = drafter.file.is_stored_run
    given = {key: v for key, v in draft.in_files.items() if not is_stored or key.startswith("hydra.")} | draft.typed
    own_hydra = {key: value for key, value in given.items() if key.startswith("hydra.")}
    used = references(texts([draft.values, own_hydra]))
    values, base = _with_defaults(draft)
    resolver = _Resolver(draft, given, helper_variables(draft, values, base, used), used)

    raw, run_dir = resolver.resolve(values)
    unresolved = keeping_environment(values)
    written = raw if unresolved == values else resolver.resolve(unresolved)[0]
    beside = {"variables": resolver.variables, "hydra": own_hydra}
    stored = drafter.file.content if is_stored else None
    secrets = find_secrets(raw | beside, written | beside, draft.hydra["overrides"]["task"], stored)
    if is_stored:
        refuse_unstored(flatten(raw))
    config = validate(raw)

    asked = {key for key, value in given.items() if key in draft.typed or value != select(base, key)}
    if draft.hydra["mode"] == "RUN":  # a sweep's job, for which the sweep has used these
        asked = {key for key in asked if not key.startswith("sweep.")}
    is_kept = is_stored and stays_compiled(draft.in_files.get("env.id"), draft.typed)
    config, gave_way = settle_env(config, asked | ({"env.vectorization"} if is_kept else set()))
    if config.init_from and not is_stored:
        config = _in_units_of(Path(config.init_from).expanduser(), config, given)
    if config.starts_warm and not is_stored:
        config = exploring_little(config, given.keys())
    notices = [*drafter.notices, *_overruled(draft), *idle_variables(draft, resolver.variables, used)]
    notices += [*gave_way, *unused_settings(config, asked)]
    if (key := f"tuned_lr.{config.optim.name}") in draft.typed and "optim.lr" in draft.typed:
        notices.append(f"{key} has no effect, since optim.lr is set.")
    choices = {group: option for group, option in draft.loaded.choices.items() if group in GROUPS and option}
    return Composed(config, choices, run_dir, secrets, notices, secrets.hide(resolver.tied_to_seed(unresolved)))


def _in_units_of(source: Path, config: Config, given: dict[str, Any]) -> Config:
    """The weights of `source` fit only the inputs and outputs that they learnt. Loading them reports a bad source."""
    file = (source.parents[1] if source.parent.name == "checkpoints" else source) / "config.yaml"
    try:
        model = yaml.safe_load(file.read_bytes())["model"]
        kept: dict[str, Any] = {"normalize_obs": model["normalize_obs"] is True}
        kept["max_action_range"] = float(model.get("max_action_range", OLD_ACTION_RANGE))
        kept |= config.model.shape_of(model) if model["kind"] == config.model.kind else {}
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return config
    kept = {name: value for name, value in kept.items() if f"model.{name}" not in given}
    return replace(config, model=replace(config.model, **kept))


def check_hydra(draft: Draft, swept: Sequence[str] = ()) -> None:
    """Refuse the keys under `hydra` that would be ignored. `swept` are overrides that the draft is without."""
    given = draft.in_files | draft.typed
    # A sweep's job does not see the sweep's own keys, and what those refer to.
    used = None if draft.hydra["mode"] == "RUN" else references(texts([draft.values, given, list(swept)]))
    check_hydra_keys(given, draft.hydra, used)


@dataclass(frozen=True)
class _Resolver:
    draft: Draft
    given: dict[str, Any]  # the user's settings, by dotted key
    variables: dict[str, Any]
    used: set[str]  # the keys that interpolations refer to

    def resolve(self, values: Tree) -> tuple[Tree, Path | None]:
        """The settings, without the variables, which need a value only where they are used; and the run's folder."""
        folder = self.draft.hydra["run"]["dir"]
        has_dir = folder != DEFAULT_RUN_DIR or bool(self.used & {RUN_DIR, "hydra.runtime.output_dir"})
        if not any("${" in text or text == "???" for text in texts([values, folder if has_dir else ""])):
            return self._settings(values, values), _run_dir(folder) if has_dir else None
        with self.draft.tree(values, has_dir or any(key.startswith("hydra") for key in self.used)) as tree:
            if run_dir := _run_dir(tree.hydra.run.dir) if has_dir else None:
                tree.hydra.runtime.output_dir = escaped(str(run_dir.absolute()))
            return self._settings(values, tree), run_dir

    def tied_to_seed(self, values: Tree) -> dict[str, Any]:
        """By dotted key, the settings that depend on the seed, resolved but for it."""
        if not any(key.lstrip(".") == "seed" for key in self.used):
            return {}
        try:
            unseeded = flatten(self.resolve(values | {"seed": r"\${seed}"})[0])
        except UsageError:  # some resolver needs a number
            return {}
        return {key: value for key, value in unseeded.items() if key != "seed" and "${seed}" in str(value)}

    def _settings(self, values: Tree, tree: Tree | DictConfig) -> Tree:
        settings = {}
        for name, value in values.items():
            if any(key.startswith(f"{name}.") for key in self.variables):
                settings[name] = {
                    key: _plain(tree[name][key]) for key in value if f"{name}.{key}" not in self.variables
                }
            elif name not in (*self.variables, "tuned_lr"):
                settings[str(name)] = _plain(tree[name])
            if name in KINDS and isinstance(settings[name], dict) and "_target_" in settings[name]:
                settings[name] = _from_target(name, settings[name], self.draft, self.given)
        return settings


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _with_defaults(draft: Draft) -> tuple[Tree, Tree]:
    """The values over the schema's defaults, so that ${seed} and its like resolve; and those defaults alone."""
    values = merged({}, draft.values)
    for group in KINDS:
        if isinstance(section := values.get(group), dict) and "_target_" in section:
            section["kind"] = section.get("kind") or default_kind(group)
    base = defaults(values)
    base["logger"] |= wandb_defaults()
    for group in REQUIRED:
        base[group]["name"] = draft.loaded.choices.get(group) or ""
    # This is most runs' only interpolation, and without any they need no OmegaConf tree.
    if (reference := str(select(values, "optim.lr"))).startswith("${tuned_lr."):
        if (rate := select(values, reference[2:-1])) is None:  # the user's algorithm tunes none
            remove(values, "optim.lr")
        elif isinstance(rate, float):
            values["optim"]["lr"] = rate
    # An empty section in a file, as in `optim:`, changes nothing.
    values = merged(base, {name: value for name, value in values.items() if value is not None or name not in KINDS})
    if job := job_keys(draft.hydra):
        values["trainer"] = merged(values["trainer"], job)
    return values, base


def _run_dir(folder: Any) -> Path:
    if not folder:
        raise UsageError("hydra.run.dir is empty. Name a folder, or leave it out for a new one under outputs/.")
    return Path(str(folder)).expanduser()


def _from_target(group: str, section: Tree, draft: Draft, given: dict[str, Any]) -> Tree:
    key = f"{group}.id"
    if key in draft.typed and f"{group}._target_" not in draft.typed and not option_value(group, "id", draft.loaded):
        section = section | {"_target_": section["id"]}  # the command line's class wins over a file's
        return from_target(group, section, id_is_argument=False)
    return from_target(group, section, id_is_argument=key in given)


def _overruled(draft: Draft) -> Iterator[str]:
    """A notice for each value in the user's files that a file of rlrun's replaces."""
    final = flatten(draft.loaded.values)
    for key, value in draft.in_files.items():
        if key in final and final[key] != value and value != {} and key not in draft.typed:
            yield (
                f"{key}={value} in your config files has no effect, since a later entry of the defaults list "
                f"sets {final[key]}. Put `_self_` last in that list, or set it on the command line."
            )
