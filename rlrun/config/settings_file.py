"""The file that `--config` names: plain settings, a Hydra primary config, or a run's config.yaml."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config import pinned
from rlrun.config.groups import GROUPS, REQUIRED
from rlrun.config.hydra_keys import OPEN
from rlrun.config.overrides import literal
from rlrun.config.trees import Tree, assign
from rlrun.config.yaml_files import read_config
from rlrun.errors import UsageError

Migration = Callable[[Tree, Path], Tree]


@dataclass(frozen=True)
class SettingsFile:
    """Plain settings change the defaults as the same overrides would. The other two kinds stand alone."""

    content: Tree | None = None  # of one that stands alone
    is_stored_run: bool = False
    lines: list[str] = field(default_factory=list)  # its choices of options, and its `hydra` keys
    values: Tree = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, groups: frozenset[str], migrate: Migration | None) -> "SettingsFile":
        """`groups` are the config groups that there are, and `migrate` updates a run's config of an older format."""
        if not pinned.is_file(path):
            raise UsageError(f"There is no config file {path}.")
        settings = read_config(path)
        if not isinstance(settings, dict) or not any(value is not None for value in settings.values()):
            raise UsageError(f"{path} holds no settings, such as `seed: 1`.")
        if "defaults" in settings:
            return cls(settings)
        if all(isinstance(settings.get(group), dict) and "kind" in settings[group] for group in (*REQUIRED, "logger")):
            return cls(migrate(copy.deepcopy(settings), path) if migrate else settings, is_stored_run=True)
        return cls.of(settings, groups)

    @classmethod
    def of(cls, settings: Tree, groups: frozenset[str]) -> "SettingsFile":
        """Plain settings."""
        file = cls()
        for name, value in settings.items():
            file._add(str(name), value, groups)
        return file

    def _add(self, key: str, value: Any, groups: frozenset[str]) -> None:
        # Below a section's keys, a mapping is the user's data, whose keys may be numbers or hold dots.
        is_data = key in OPEN if key.startswith("hydra") else "." in key
        if isinstance(value, dict) and value and not is_data:
            for name, item in value.items():
                self._add(f"{key}.{name}", item, groups)
        elif key.startswith(("hydra.", "hydra/")) or (key in groups and not isinstance(value, dict)):
            if value is not None or key not in GROUPS or key == "logger":
                self.lines.append(f"{key}={value if '/' in key else literal(value)}")
        else:
            assign(self.values, key, value)
