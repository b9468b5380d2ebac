"""Reading a multirun command line: what is swept, by which sweeper, and through which launcher."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict

from rlrun.config.compose import Composed, compose, composing, config_loader
from rlrun.config.overrides import as_dict, first_line, parse_override
from rlrun.config.schema import Config
from rlrun.config.secrets import Secrets, find_secrets
from rlrun.config.validate import flatten
from rlrun.errors import UsageError, did_you_mean
from rlrun.sweep.record import Sources

GRID_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
SEARCH_SWEEPER = "rlrun.sweep.search.Search"
LOCAL_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
DEFAULT_DIR = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"
DEFAULT_SUBDIR = "${hydra.job.num}"
# Overrides that steer the sweep, and that no job sees.
STEERING = ("hydra.sweep", "hydra/sweeper", "hydra.launcher", "hydra/launcher", "hydra.mode", "hydra.run.dir")


@dataclass
class Plan:
    """A command line, sorted. `entries` holds what goes to jobs, by key, whether swept or not."""

    sources: Sources
    steering: list[str] = field(default_factory=list)
    entries: dict[str, Override] = field(default_factory=dict)
    sweeper: dict[str, Any] = field(default_factory=dict)
    is_local: bool = True
    has_own_dir: bool = False
    has_own_subdir: bool = False
    secrets: Secrets = field(default_factory=Secrets)  # those among Hydra's own settings

    @property
    def swept(self) -> dict[str, Override]:
        return {key: entry for key, entry in self.entries.items() if entry.is_sweep_override()}

    @property
    def is_search(self) -> bool:
        return bool(self.sweeper["_target_"] == SEARCH_SWEEPER)

    def overrides(self, point: Mapping[str, Any]) -> list[str]:
        """A job's overrides, given its value for each swept key. Swept keys without one are left out."""
        return [
            f"{entry.get_key_element()}={point[key]}" if key in point else str(entry.input_line)
            for key, entry in self.entries.items()
            if key in point or not entry.is_sweep_override()
        ]

    def compose(self, point: Mapping[str, Any]) -> Composed:
        """A job's validated config. An error says which job it is."""
        try:
            return compose(self.overrides(point), self.sources.config_dirs, self.sources.primary)
        except UsageError as error:
            where = f" (In the job with {label(point)}.)" if point else ""
            raise UsageError(f"{error}{where}") from error

    def folder(self, config: Config) -> Path | None:
        """The sweep's folder, if `hydra.sweep.dir` is set. It may refer to keys of `config`."""
        if not self.has_own_dir:
            return None
        with self._tree({}, config) as tree:
            return Path(str(tree.hydra.sweep.dir)).expanduser()

    def subdir(self, point: Mapping[str, Any], number: int, config: Config) -> str:
        """A job's folder, from `hydra.sweep.subdir`."""
        if not self.has_own_subdir:
            return str(number)
        with self._tree(point, config) as tree:
            job = tree.hydra.job
            job.num, job.id = number, str(number)
            style = job.config.override_dirname
            pairs = sorted(line.lstrip("+").partition("=") for line in self.overrides(point))
            kept = [(k, v) for k, _, v in pairs if k not in style.exclude_keys and not k.startswith("hydra")]
            job.override_dirname = style.item_sep.join(f"{k}{style.kv_sep}{v}" for k, v in kept)
            return str(tree.hydra.sweep.subdir)

    def launcher(self, folder: Path) -> dict[str, Any]:
        """The launcher's settings, for a sweep in `folder`."""
        with self._tree({}) as tree:
            tree.hydra.sweep.dir = str(folder)
            return as_dict(tree.hydra.launcher, resolve=True)

    def add(self, line: str) -> None:
        entry = _parse_values(line)
        key = entry.get_key_element().lstrip("+")
        if entry.is_sweep_override() and ".params." in key and key.startswith("hydra.sweeper"):
            self.add(line.partition(".params.")[2])
            return
        if entry.is_sweep_override() and key.startswith(("hydra", "sweep.")):
            example = f" For a list, write '{key}=[{entry.get_value_string()}]'." * (key == "sweep.devices")
            raise UsageError(f"{key} applies to the whole sweep, so it takes one value.{example}")
        if key.lstrip("~").startswith(STEERING):
            self.steering.append(line)
        else:
            entry.config_loader = config_loader(self.sources.config_dirs, self.sources.primary)  # for glob()
            self.entries[key] = entry

    @contextlib.contextmanager
    def _tree(self, point: Mapping[str, Any], config: Config | None = None) -> Iterator[DictConfig]:
        """With `config`, the tree also has the keys that only the schema gives, such as `algo.name`."""
        _hide_optuna_plugin()
        lines = [*self.overrides(point), *self.steering]
        with warnings.catch_warnings():
            # conf/hydra/launcher/ refines the plugins' configs under their own names, which Hydra remarks on.
            warnings.filterwarnings("ignore", message=r"(?s).*validated against ConfigStore schema")
            with composing(lines, self.sources.config_dirs, self.sources.primary) as tree:
                OmegaConf.set_readonly(tree.hydra, False)
                with open_dict(tree):
                    tree.update(dataclasses.asdict(config) if config else {})
                yield tree


def make_plan(overrides: Sequence[str], sources: Sources) -> Plan:
    plan = Plan(sources)
    for line in overrides:
        plan.add(line)
    _check_choices(plan)
    with plan._tree({}) as tree:
        written = as_dict(tree.hydra.sweep, resolve=False)
        plan.has_own_dir = written["dir"] != DEFAULT_DIR
        plan.has_own_subdir = written["subdir"] != DEFAULT_SUBDIR
        plan.sweeper = as_dict(tree.hydra.sweeper, resolve=True)
        settings = {name: as_dict(tree.hydra[name], resolve=False) for name in ("sweeper", "launcher")}
        plan.secrets = find_secrets(settings, {})
        plan.is_local = tree.hydra.launcher._target_ == LOCAL_LAUNCHER
    if plan.sweeper.get("_target_") not in (GRID_SWEEPER, SEARCH_SWEEPER):
        raise UsageError(f"rlrun has the sweepers basic and optuna, and not {plan.sweeper.get('_target_')}.")
    for key, value in flatten(plan.sweeper.pop("params", None) or {}).items():
        if key.lstrip("+") not in plan.entries:  # the command line wins
            plan.add(f"{key}={'null' if value is None else value}")
    return plan


def values(entry: Override) -> list[str]:
    """The values of a discrete sweep, as override text."""
    try:
        found = list(entry.sweep_string_iterator())
    except (HydraException, ValueError) as error:
        raise UsageError(f"Cannot list the values of {entry.input_line}: {first_line(error)}") from error
    if not found:
        raise UsageError(f"{entry.input_line} has no values, so there is nothing to run.")
    # Hydra escapes the colon of file.py:Name, which it reads just as well without.
    return [text if text.startswith(tuple("'\"[{")) else re.sub(r"(?<!\\)\\:", ":", text) for text in found]


def label(point: Mapping[str, Any]) -> str:
    """What sets a job apart from the others."""
    return " ".join(f"{key}={brief(value)}" for key, value in point.items())


def brief(value: Any) -> str:
    """A swept value for display. A search draws floats of 17 digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _parse_values(line: str) -> Override:
    """Commas make a sweep even of values that Hydra's grammar refuses unquoted, such as paths with accents."""
    entry = parse_override(line)
    key, _, text = line.partition("=")
    if entry.input_line == line or "," not in text or key.lstrip("+").startswith("hydra"):
        return entry
    singles = (str(parse_override(f"{key}={value}").input_line) for value in text.split(","))
    return parse_override(f"{key}={','.join(single.partition('=')[2] for single in singles)}")


def _check_choices(plan: Plan) -> None:
    loader = config_loader(plan.sources.config_dirs, plan.sources.primary)
    for line in plan.steering:
        group, _, option = line.lstrip("+").partition("=")
        if group.startswith("hydra/") and option not in (known := loader.get_group_options(group)):
            raise UsageError(f"There is no {line}.{did_you_mean(option, known)} Options: {', '.join(known)}.")


def _hide_optuna_plugin() -> None:
    """Where hydra-optuna-sweeper is installed too, Hydra would hold our configs to its schemas."""
    Plugins.instance()
    sweepers = ConfigStore.instance().repo["hydra"]["sweeper"]
    for name in ("optuna.yaml", "sampler"):
        sweepers.pop(name, None)
