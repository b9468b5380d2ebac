"""Finding and loading the checkpoint that a user names."""

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder

_NAME = re.compile(r"(last|best|previous|step_\d+)(\.ckpt)?")
_LISTED = 12


def kept_file(folder: RunFolder, steps: int) -> Path:
    """Where `trainer.keep_every` keeps the weights of this step."""
    return folder.checkpoints / f"step_{steps}.ckpt"


def kept_steps(folder: RunFolder) -> list[int]:
    """The steps at which `trainer.keep_every` has kept the weights."""
    names = (file.stem.removeprefix("step_") for file in folder.checkpoints.glob("step_*.ckpt"))
    return sorted(int(name) for name in names if name.isdecimal())


def choose(path: str | PathLike[str], checkpoint: str | PathLike[str] = "last") -> tuple[RunFolder, Path | None]:
    """A run and one of its checkpoints; None stands for the newest that is whole. Imports no torch.

    `path` is the run's folder, or a file in its checkpoints/. `checkpoint` is a name in there, or any file.
    """
    place = Path(path).expanduser()
    name = str(checkpoint)
    if place.suffix == ".ckpt" and not place.is_dir():
        if name != "last":
            raise UsageError(f"{place} is a checkpoint already, so {name} cannot be chosen too. Name the run's folder.")
        if place.absolute().parent.name != "checkpoints":
            raise UsageError(f"{place} lies in no run's checkpoints folder. Name the run, and this as its checkpoint.")
        folder = RunFolder.open(place.absolute().parent.parent)
        return folder, _existing(folder, folder.checkpoints / place.name)
    folder = RunFolder.open(place)
    if name == "last":
        return folder, None
    if match := _NAME.fullmatch(name):
        return folder, _existing(folder, folder.checkpoints / f"{match[1]}.ckpt")
    # The run's own file first, so that checkpoints/NAME means the same from every working directory.
    candidates = (folder.checkpoints / name, folder.path / name, Path(name).expanduser())
    if file := next((file for file in candidates if file.is_file()), None):
        return folder, file
    raise UsageError(f"The checkpoint must be last or best, step_N, or a file, not {name!r}. {_at_hand(folder)}")


def load_chosen(folder: RunFolder, file: Path | None, notify: Callable[[str], None]) -> dict[str, Any]:
    """The content of what `choose` returned."""
    from rlrun.runs import checkpoints

    return checkpoints.load_checkpoint(folder, file) if file else checkpoints.load_newest(folder, notify)


def load_source(source: Path, notify: Callable[[str], None]) -> dict[str, Any]:
    """Weights to start from: a run's newest, or those of a checkpoint file wherever it lies."""
    from rlrun.runs import checkpoints

    if source.is_file():
        return checkpoints.load(source, weights_only=True)
    return checkpoints.load_newest(choose(source)[0], notify, weights_only=True)


def _existing(folder: RunFolder, file: Path) -> Path:
    if file.is_file():
        return file
    if file.stem == "best":
        raise UsageError(f"{folder} has no best.ckpt, as it was never evaluated. Use the last checkpoint.")
    raise UsageError(f"{folder} has no {file.name}. {_at_hand(folder)}")


def _at_hand(folder: RunFolder) -> str:
    names = [f"step_{steps}" for steps in kept_steps(folder)]
    if len(names) > _LISTED:
        names[_LISTED // 2 : -_LISTED // 2] = ["..."]
    return f"The run has kept {', '.join(names)}." if names else "The run has kept none by step (trainer.keep_every)."
