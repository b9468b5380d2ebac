"""`rlrun trust RUN...`."""

import contextlib
from pathlib import Path

from rlrun.cli.common import Parser, print_json
from rlrun.config.secrets import Secrets
from rlrun.config.signatures import Executable, allow, read_signatures, unsigned
from rlrun.errors import UsageError
from rlrun.runs.files import short_path
from rlrun.runs.folder import RunFolder
from rlrun.runs.trust import checkpoint_executables, files_of_others, listing, run_executables, run_scope
from rlrun.sweep.record import RECORD, Sweep
from rlrun.sweep.trust import sweep_executables, sweep_scope
from rlrun.tables import printable


def main(argv: list[str]) -> int:
    """Allow what the named runs would execute, as they are now, and list it."""
    parser = Parser("trust", "Allow runs that another user or machine made to run the code that they name.")
    parser.add_argument("places", type=Path, nargs="+", metavar="RUN", help="a run, a sweep, or a folder of them")
    args = parser.parse_intermixed_args(argv)
    places = dict.fromkeys(found for place in args.places for found in _within(place.expanduser()))
    results = []
    for place in places:
        items = _trust_checkpoint(place) if place.is_file() else _trust_folder(place)
        results.append({"dir": str(place), "allowed": [item.shown for item in items]})
        if not args.json:
            name = printable(short_path(place))
            lines = [f"Trusted {name}, which may run:", *listing(items)] if items else [f"{name} needs no trust."]
            print("\n".join(lines))
    if args.json:
        print_json({"trusted": results})
    return 0


def _within(place: Path) -> list[Path]:
    """The runs and sweeps at or below `place`. A run's checkpoint or config.yaml stands for the run."""
    if place.is_file():
        runs = [folder for folder in place.absolute().parents[:2] if (folder / "run.json").is_file()]
        is_own = runs and (place.name == "config.yaml" or place.absolute().parent.name in ("checkpoints", "fault"))
        return runs[:1] if is_own else [place.absolute()]
    if (place / "run.json").is_file():
        return [place.absolute()]
    if found := sorted({file.parent.absolute() for name in (RECORD, "run.json") for file in place.rglob(name)}):
        return found
    raise UsageError(f"{place} holds no run or sweep." if place.exists() else f"{place} does not exist.")


def _trust_folder(path: Path) -> list[Executable]:
    if (path / RECORD).is_file():
        sweep = Sweep.load(path)
        return _allow_unsigned(path, sweep_scope(sweep), *sweep_executables(sweep))
    from rlrun.runs.checkpoints import DamagedFile

    folder = RunFolder.open(path)
    items = _allow_unsigned(path, run_scope(folder), *run_executables(folder))
    for file in [*sorted(folder.checkpoints.glob("*.ckpt")), folder.bundle_file]:
        with contextlib.suppress(DamagedFile):
            items += _trust_checkpoint(file)
    return items


def _allow_unsigned(folder: Path, scope: str, items: list[Executable], files: list[Path]) -> list[Executable]:
    if items := unsigned(items, read_signatures(folder)):
        items += files_of_others(files, folder)
    allow(items, scope)
    return items


def _trust_checkpoint(file: Path) -> list[Executable]:
    from rlrun.runs import checkpoints

    items = checkpoint_executables(file, checkpoints.read(file), Secrets())
    allow(items, "")
    return items
