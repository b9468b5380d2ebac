"""Where the shipped configs lie, and which options each group has."""

from collections.abc import Sequence
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("env", "model", "algo", "optim", "logger", "experiment")


def options(group: str, config_dirs: Sequence[Path] = ()) -> list[str]:
    return sorted(
        {
            path.relative_to(folder / group).with_suffix("").as_posix()
            for folder in (CONF_DIR, *config_dirs)
            for path in (folder / group).rglob("*.yaml")
        }
    )


def shadowed(config_dirs: Sequence[Path]) -> list[str]:
    """A notice for each of the user's files that Hydra ignores because a shipped one has its name."""
    return [
        f"{folder / name} is ignored, because rlrun ships a config of that name. Rename it."
        for name in sorted(path.relative_to(CONF_DIR) for path in CONF_DIR.rglob("*.yaml"))
        for folder in config_dirs
        if (folder / name).is_file() and folder.resolve() != CONF_DIR
    ]
