"""The file that `--config` names: plain settings, a Hydra primary config, or a run's config.yaml."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config.groups import GROUPS, REQUIRED
from rlrun.config.hydra_keys import OPEN
from rlrun.config.overrides import literal
from rlrun.config.trees import Tree, assign
from rlrun.config.yaml_files import parse, read_text
from rlrun.errors import UsageError


@dataclass(frozen=True)
class SettingsFile:
    """Plain settings change the defaults as the same overrides would. The other two kinds stand alone."""

    has_defaults_list: bool = False
    is_stored_run: bool = False
    lines: list[str] = field(default_factory=list)  # its choices of options, and its `hydra` keys
    values: Tree = field(default_factory=dict)
    searchpath: Any = None

    @classmethod
    def read(cls, path: Path, groups: frozenset[str] = frozenset(GROUPS)) -> "SettingsFile":
        if not path.is_file():
            raise UsageError(f"There is no config file {path}.")
        settings = parse(read_text(path), path)
        if not isinstance(settings, dict) or not any(value is not None for value in settings.values()):
            raise UsageError(f"{path} holds no settings, such as `seed: 1`.")
        if "defaults" in settings:
            hydra = settings.get("hydra")
            return cls(has_defaults_list=True, searchpath=hydra.get("searchpath") if isinstance(hydra, dict) else None)
        if all(isinstance(settings.get(group), dict) and "kind" in settings[group] for group in (*REQUIRED, "logger")):
            return cls(is_stored_run=True, values=_renamed_env(settings["env"]))
        return cls.of(settings, groups)

    @classmethod
    def of(cls, settings: Tree, groups: frozenset[str] = frozenset(GROUPS)) -> "SettingsFile":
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


def _renamed_env(env: Tree) -> Tree:
    """The settings that mend a stored `env` section, if it names a built-in problem by its path in format 2."""
    old, new = "rlrun.domains.routing.", "rlrun.envs.routing."
    return {"env": {"id": env["id"].replace(old, new)}} if str(env.get("id")).startswith(old) else {}
