"""Reading a multirun command line: what is swept, by which sweeper, and through which launcher."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException
from omegaconf import DictConfig

from rlrun.compat.hydra_loader import hide_optuna_plugin
from rlrun.config.compose import Composed, check_hydra, finish
from rlrun.config.draft import Drafter
from rlrun.config.hydra_keys import GRID_SWEEPER, LOCAL_LAUNCHER
from rlrun.config.overrides import as_dict, first_line, holds_text, parse_override
from rlrun.config.schema import Config
from rlrun.config.secrets import Secrets, find_secrets
from rlrun.config.trees import escaped, flatten, merged
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.migrations import migrate_config_file
from rlrun.sweep.record import Sources

SEARCH_SWEEPER = "rlrun.sweep.search.Search"
MAX_JOBS = 100_000
DEFAULT_DIR = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"
DEFAULT_SUBDIR = "${hydra.job.num}"
# Overrides that steer the sweep, and that no job sees.
STEERING = ("hydra.sweep", "hydra/sweeper", "hydra.launcher", "hydra/launcher", "hydra.mode", "hydra.run.dir")
# Tells a job that the sweep's keys are not for it, and that it is not to sweep in its turn.
AS_JOB = "hydra.mode=RUN"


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

    @functools.cached_property
    def drafter(self) -> Drafter:
        """What composes the jobs' configs."""
        return Drafter(self.sources.config_dirs, self.sources.primary, migrate=migrate_config_file)

    @property
    def swept(self) -> dict[str, Override]:
        """The entries that have several values."""
        return {key: entry for key, entry in self.entries.items() if entry.is_sweep_override()}

    @property
    def is_search(self) -> bool:
        """Whether Optuna proposes the jobs."""
        return bool(self.sweeper["_target_"] == SEARCH_SWEEPER)

    def overrides(self, point: Mapping[str, Any]) -> list[str]:
        """A job's overrides, given its value for each swept key. Swept keys without one are left out."""
        return [
            f"{entry.get_key_element()}={point[key]}" if key in point else str(entry.input_line)
            for key, entry in self.entries.items()
            if key in point or not entry.is_sweep_override()
        ]

    def compose(self, point: Mapping[str, Any], more: Sequence[str] = ()) -> Composed:
        """A job's validated config, with `more` overrides. An error says which job it is."""
        try:
            return finish(self.drafter, self.drafter.draft([*self.overrides(point), *more, AS_JOB]))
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
            job.num = number
            job.id = str(number)
            return str(tree.hydra.sweep.subdir)

    def launcher(self, folder: Path) -> dict[str, Any]:
        """The launcher's settings, for a sweep in `folder`."""
        with self._tree({}) as tree:
            tree.hydra.sweep.dir = escaped(str(folder))
            return as_dict(tree.hydra.launcher, resolve=True)

    def add(self, line: str) -> None:
        """Sort one override: it steers the sweep, or goes to the jobs."""
        entry = parse_values(line)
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
            entry.config_loader = self.drafter.files.hydra  # for glob()
            self.entries[key] = entry

    @contextlib.contextmanager
    def _tree(self, point: Mapping[str, Any], config: Config | None = None) -> Iterator[DictConfig]:
        """With `config`, the tree also has the keys that only the schema gives, such as `algo.name`."""
        draft = self.drafter.draft([*self.overrides(point), *self.steering])
        with draft.tree(merged(draft.values, dataclasses.asdict(config) if config else {})) as tree:
            yield tree


def make_plan(overrides: Sequence[str], sources: Sources) -> Plan:
    """Read and check a sweep's command line, with what its config files add to it."""
    hide_optuna_plugin()
    plan = Plan(sources)
    for line in overrides:
        plan.add(line)
    _check_choices(plan)
    draft = plan.drafter.draft([*plan.overrides({}), *plan.steering])
    if draft.typed.get("hydra.mode") == "RUN" and any(line.startswith("hydra.mode") for line in overrides):
        raise UsageError("hydra.mode=RUN asks for one run, and -m for a sweep. Leave one of them out.")
    check_hydra(draft, [str(entry.input_line) for entry in plan.entries.values()])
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


def count(entry: Override) -> int:
    """How many values a discrete sweep has. A range is counted without being listed."""
    sweep = entry.value()
    if not isinstance(sweep, RangeSweep):
        return len(values(entry))
    assert sweep.start is not None and sweep.stop is not None
    steps = (sweep.stop - sweep.start) / sweep.step if sweep.step else math.inf
    if not math.isfinite(steps):
        raise UsageError(f"{entry.input_line} never ends. Give it finite ends and a step other than 0.")
    return max(0, math.ceil(steps))


def values(entry: Override) -> list[str]:
    """The values of a discrete sweep, as override text."""
    if entry.is_range_sweep() and (size := count(entry)) > MAX_JOBS:
        raise UsageError(f"{entry.input_line} has {size:,} values, and the limit is {MAX_JOBS:,}. List fewer.")
    try:
        found = list(entry.sweep_string_iterator())
    except (HydraException, ValueError) as error:
        raise UsageError(f"Cannot list the values of {entry.input_line}: {first_line(error)}") from error
    if not found:
        raise UsageError(f"{entry.input_line} has no values, so there is nothing to run.")
    if holds_text(entry.key_or_group):  # it stays text without the quotes that it was given
        found = [re.sub(r"^'([\w.+-]+)'$", r"\1", text) if text != "'null'" else text for text in found]
    # Hydra escapes the colon of file.py:Name, which it reads just as well without.
    return [text if text.startswith(tuple("'\"[{")) else re.sub(r"(?<!\\)\\:", ":", text) for text in found]


def label(point: Mapping[str, Any]) -> str:
    """What sets a job apart from the others."""
    return " ".join(f"{key}={brief(value)}" for key, value in point.items())


def brief(value: Any) -> str:
    """A swept value for display. A search draws floats of 17 digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def parse_values(line: str) -> Override:
    """Commas make a sweep even of values that Hydra's grammar refuses unquoted, such as paths with accents."""
    entry = parse_override(line)
    key, _, text = line.partition("=")
    understood = entry.input_line == line or entry.is_sweep_override() or text.startswith("[")
    if understood or "," not in text or key.lstrip("+").startswith("hydra"):
        return entry
    singles = (str(parse_override(f"{key}={value}").input_line) for value in text.split(","))
    return parse_override(f"{key}={','.join(single.partition('=')[2] for single in singles)}")


def _check_choices(plan: Plan) -> None:
    loader = plan.drafter.files.hydra
    for line in plan.steering:
        group, _, option = line.lstrip("+").partition("=")
        if group.startswith("hydra/") and option not in (known := loader.get_group_options(group)):
            raise UsageError(f"There is no {line}.{did_you_mean(option, known)} Options: {', '.join(known)}.")
