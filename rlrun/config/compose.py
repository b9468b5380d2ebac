"""Composing a config from conf/, the user's config folders and overrides."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.groups import CONF_DIR, GROUPS, options, shadowed
from rlrun.config.overrides import as_dict, first_line, parse_single
from rlrun.config.schema import KINDS, Config
from rlrun.config.secrets import Secrets, find_secrets
from rlrun.config.settings_file import file_overrides
from rlrun.config.validate import defaults, validate
from rlrun.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Composed:
    config: Config
    choices: dict[str, str] = field(default_factory=dict)  # the option of each config group
    run_dir: Path | None = None  # hydra.run.dir, if the user set it
    secrets: Secrets = field(default_factory=Secrets)
    notices: list[str] = field(default_factory=list)


def compose(overrides: Sequence[str], config_dirs: Sequence[Path] = (), primary: Path | None = None) -> Composed:
    """`primary` is a file of settings, or one that replaces conf/config.yaml, such as a run's config.yaml."""
    with composing(overrides, config_dirs, primary) as tree:
        return _read(tree, shadowed(config_dirs))


@contextlib.contextmanager
def composing(
    overrides: Sequence[str], config_dirs: Sequence[Path] = (), primary: Path | None = None
) -> Iterator[DictConfig]:
    """Hydra's tree, not yet validated. Errors in composing or reading it become UsageErrors."""
    setup_globals()
    previous = HydraConfig.instance().cfg
    try:
        if primary and (settings := file_overrides(primary)) is not None:
            overrides, primary = [*settings, *overrides], None
        lines = hydra_overrides(overrides, config_dirs)
        # The loader alone, unlike hydra.initialize, leaves the state of a caller's own Hydra app untouched.
        loader = config_loader(config_dirs, primary)
        tree = loader.load_configuration(primary.stem if primary else "config", lines, RunMode.RUN, False)
        HydraConfig.instance().set_config(tree)
        yield tree
    except yaml.YAMLError as error:
        raise UsageError("A config file is not valid YAML: " + " ".join(str(error).split())) from error
    except (HydraException, OmegaConfBaseException, OSError, ValueError, AssertionError) as error:
        cause = f": {first_line(error.__cause__)}" if isinstance(error.__cause__, Exception) else ""
        raise UsageError(f"Cannot compose the config. {first_line(error)}{cause}") from error
    finally:
        HydraConfig.instance().cfg = previous


def config_loader(config_dirs: Sequence[Path] = (), primary: Path | None = None) -> ConfigLoaderImpl:
    if primary and not primary.is_file():
        raise UsageError(f"There is no config file {primary}.")
    search_path = create_config_search_path(str(primary.parent.resolve() if primary else CONF_DIR))
    for folder in [CONF_DIR, *config_dirs] if primary else config_dirs:
        if not folder.is_dir():
            raise UsageError(f"--config-dir {folder} is not a folder.")
        search_path.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery(provider="schema"))
    return ConfigLoaderImpl(search_path)


def hydra_overrides(overrides: Sequence[str], config_dirs: Sequence[Path] = ()) -> list[str]:
    """The overrides as Hydra gets them. Values are forced in with `++`, since the schema checks names better."""
    parsed = [parse_single(line) for line in overrides]
    lines = []
    for override in parsed:
        name, value = override.key_or_group, override.value()
        own_group = any((folder / name).is_dir() for folder in config_dirs) and name not in GROUPS
        if override.is_delete() or name.startswith("hydra") or own_group:
            lines.append(str(override.input_line))
        elif name in GROUPS and not isinstance(value, dict):
            if value is not None or name == "logger":
                lines.append(f"{name}={_option(name, 'none' if value is None else str(value), config_dirs)}")
            elif name != "experiment":
                raise UsageError(f"{name} cannot be null. Choose from: {', '.join(options(name, config_dirs))}.")
        else:
            lines.append("++" + str(override.input_line).lstrip("+"))
    names = {override.key_or_group for override in parsed}
    if "env.id" in names and "model" in names and not names & {"env", "experiment"}:
        lines.insert(0, "env=gym")  # a model's default env yields to the user's own
    for kind, env in KINDS["env"].items():
        if f"env={kind}" in lines and not names & {"algo", "experiment"} and (algo := getattr(env, "default_algo", "")):
            lines.insert(0, f"algo={algo}")
    return lines


def _option(group: str, option: str, config_dirs: Sequence[Path]) -> str:
    valid = options(group, config_dirs)
    option = option.removesuffix(".yaml")
    if option in valid:
        return option
    hint = did_you_mean(option, valid)
    if group == "env" and (":" in option or "-v" in option):
        hint = f" For a Gymnasium id or your own file, write env.id={option}."
    raise UsageError(f"There is no {group}={option}.{hint} Options: {', '.join(valid)}.")


def _read(tree: DictConfig, notices: list[str]) -> Composed:
    choices = {g: option for g, option in tree.hydra.runtime.choices.items() if g in GROUPS and option}
    written = as_dict(OmegaConf.masked_copy(tree, [str(name) for name in tree if name != "hydra"]), resolve=False)
    base = defaults(written)
    for group in choices.keys() & {"env", "model", "algo", "optim"}:
        base[group]["name"] = choices[group]
    # Defaults go in before interpolation, so that ${seed} and its like resolve.
    merged = OmegaConf.merge(base, written)
    raw = as_dict(merged, resolve=True)
    raw.pop("tuned_lr", None)
    config = validate(raw)
    run_dir = None
    if not _has_default_dir(tree):
        with open_dict(tree):
            tree.merge_with(merged)
        run_dir = Path(str(tree.hydra.run.dir)).expanduser()
    return Composed(config, choices, run_dir, find_secrets(raw, written), notices)


def _has_default_dir(tree: DictConfig) -> bool:
    """Whether hydra.run.dir is still Hydra's default, under which runs of one second would share a folder."""
    return bool(as_dict(tree.hydra.run, resolve=False)["dir"] == "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}")
