"""Where the shipped configs lie, and which options each group has."""

from collections.abc import Sequence
from pathlib import Path

from rlrun.config import pinned
from rlrun.errors import nearest

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("env", "model", "algo", "optim", "logger", "experiment")
# The groups of which every run has an option, and which name it.
REQUIRED = ("env", "model", "algo", "optim")
SUFFIXES = (".yaml", ".yml")


def options(group: str, config_dirs: Sequence[Path] = ()) -> list[str]:
    """A group's options, in conf/ and in the user's folders."""
    return sorted({name for folder in (CONF_DIR, *config_dirs) for name, _ in _files(folder / group)})


def unread_files(config_dirs: Sequence[Path], winning: Path | None = None) -> list[str]:
    """A notice for each of the user's files that no command would read. The folder `winning` hides rlrun's own."""
    notices = []
    for folder in (folder for folder in config_dirs if folder.resolve() != CONF_DIR):
        envs = options("env", config_dirs)
        algos = options("algo", config_dirs)
        for group in (*GROUPS, "preset"):
            for name, path in _files(folder / group):
                env, _, algo = name.partition("/")
                misplaced = env not in envs or not algo or nearest(algo.lower(), algos) not in (None, algo)
                if folder != winning and (CONF_DIR / group / f"{name}.yaml").is_file():
                    notices.append(f"{path} is ignored, because rlrun ships a config of that name. Rename it.")
                elif path.suffix == ".yml" and path.with_suffix(".yaml").is_file():
                    notices.append(f"{path} is ignored, because {path.stem}.yaml lies beside it. Keep one.")
                elif group == "preset" and misplaced:
                    notices.append(f"{path} tunes nothing: a preset lies at preset/ENV/ALGO.yaml, by their options.")
    return notices


def _files(folder: Path) -> list[tuple[str, Path]]:
    """Each (option, file) of a group."""
    paths = sorted(path for path in {*folder.rglob("*"), *pinned.files_under(folder)} if path.suffix in SUFFIXES)
    return [(path.relative_to(folder).with_suffix("").as_posix(), path) for path in paths]
