"""Reading `pretrain.data`: an .npz, a CSV file or a Minari dataset. Nothing is unpickled."""

import functools
import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.config.sections.pretrain import COLUMN_KEYS, PretrainConfig
from rlrun.config.trees import flatten
from rlrun.envs.spaces.actions import NestedLayout
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError, did_you_mean, require
from rlrun.pretrain.logs import ACTIONS, MASKS, REWARDS, STARTS, TERMINATED, Logs, Source, checked, joined
from rlrun.tables import bad_file, printable
from rlrun.tables.columns import Columns, read_columns

OBS = "obs"
NEXT_OBS = "next_obs"
TRUNCATED = "truncated"
DONES = "dones"
# What arrays and columns are often called, ours first.
NAMES = {
    OBS: ("obs", "observations", "observation", "states", "state"),
    NEXT_OBS: ("next_obs", "next_observations", "next_observation", "next_states", "next_state"),
    ACTIONS: ("actions", "action", "acts"),
    MASKS: ("action_masks", "action_mask"),
    REWARDS: ("rewards", "reward", "rews"),
    STARTS: ("episode_starts", "episode_start", "episode", "episodes", "episode_id", "episode_ids"),
    TERMINATED: ("terminated", "terminations", "terminals"),
    TRUNCATED: ("truncated", "truncations", "timeouts"),
    DONES: ("dones", "done"),
}
_OURS = {name: ours for ours, names in NAMES.items() for name in names}
_PER_ROW = (REWARDS, STARTS, TERMINATED, TRUNCATED, DONES)
_SAVE_AS = "Save the arrays with np.savez(FILE, obs=..., actions=...), or as CSV."
_OTHER_FORMATS = {
    b"\x80": "a pickle, which could run code when it is loaded",
    b"\x93NUMPY": "a single array",
    b"\x89HDF": "an HDF5 file, and of a Minari dataset the folder must be named",
    b"PAR1": "a Parquet file",
}


def read_logs(config: PretrainConfig, specs: Mapping[str, PolicySpec], say: Callable[[str], None]) -> dict[str, Logs]:
    """The checked logs of each policy that the file has any for."""
    path = Path(config.data or "")
    if not path.exists() and not re.search(r"-v\d+$", path.name):
        raise UsageError(printable(f"pretrain.data: there is no file {path}."))
    if path.is_dir() and not any((path / own / "metadata.json").is_file() for own in ("", "data")):
        fix = "Name one .npz or CSV file. Several CSV files can be joined end to end, headers and all."
        raise bad_file(path, f"it is a folder, and no Minari dataset. {fix}")
    if path.is_file() and _is_text(path):
        return {name: checked(_from_csv(path, config, spec, say), spec) for name, spec in specs.items()}
    for key in COLUMN_KEYS:
        if getattr(config, key):
            raise UsageError(f"pretrain.{key} names columns of a CSV file, and {path} is none. Leave it out.")
    arrays = _npz_arrays(path) if path.is_file() else _minari_arrays(path)
    owners = {
        name: [owner for owner in dict.fromkeys([name, *spec.agents]) if _under(arrays, owner)]
        for name, spec in specs.items()
    }
    if not any(owners.values()):
        owners = {name: [""] for name in specs}
    return {
        name: joined([checked(_from_arrays(path, arrays, owner, specs[name]), specs[name]) for owner in own])
        for name, own in owners.items()
        if own
    }


def _is_text(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(6)
    except OSError as error:
        raise bad_file(path, f"it cannot be read: {error.strerror}.") from error
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise bad_file(path, f"it is {what}. {_SAVE_AS}")
    return not start.startswith(b"PK") and path.suffix.lower() != ".npz"


def _npz_arrays(path: Path) -> Mapping[str, Callable[[], np.ndarray]]:
    """A function that loads each array, so that those which nobody needs take no memory."""

    def load(member: str) -> np.ndarray:
        try:
            with zipfile.ZipFile(path) as archive, archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                fix = "Save plain numbers, and each key of a Dict as an array of its own, named as in obs.position."
                reason = f"{member[:-4]} holds Python objects, and a pickle could run code when it is loaded. {fix}"
                raise bad_file(path, reason) from None
            raise bad_file(path, f"{member[:-4]} cannot be read ({error}). Save it again.") from error

    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.namelist() if member.endswith(".npy")]
    except zipfile.BadZipFile as error:
        raise bad_file(path, f"it is no .npz file, or it is cut short. {_SAVE_AS}") from error
    if not members:
        raise bad_file(path, f"it is a workbook or another zip file without arrays. {_SAVE_AS}")
    return {member[:-4]: functools.partial(load, member) for member in members}


def _minari_arrays(path: Path) -> Mapping[str, Callable[[], np.ndarray]]:
    """`path` is a dataset's folder, or the id of one in Minari's own."""
    minari = require("minari", "minari", f"Reading pretrain.data={path} as a Minari dataset")
    folder = path if path.exists() else minari.storage.get_dataset_path(path.as_posix())
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (folder / "metadata.json").is_file():
        fix = f"Run: minari download {path}"
        raise UsageError(printable(f"pretrain.data: there is no Minari dataset in {folder}. {fix}"))
    episodes: dict[str, list[np.ndarray]] = {}
    try:
        if not {"observation_space", "action_space"} <= json.loads((folder / "metadata.json").read_bytes()).keys():
            raise ValueError("it does not state its spaces, so Minari would run the env that it names")
        for episode in minari.MinariDataset(folder).iterate_episodes():
            steps = len(episode.rewards)
            fields = {OBS: episode.observations, ACTIONS: episode.actions, REWARDS: episode.rewards}
            fields |= {TERMINATED: episode.terminations, STARTS: np.arange(steps) == 0}
            if "action_mask" in (episode.infos or {}):
                fields[MASKS] = episode.infos["action_mask"]
            for name, values in flatten(_as_dicts(fields)).items():
                episodes.setdefault(name, []).append(np.asarray(values)[:steps])
    except (OSError, ValueError, LookupError, AttributeError, AssertionError, ImportError) as error:
        raise bad_file(path, f"Minari cannot read it: {str(error).rstrip('.')}.") from error
    return {name: functools.partial(np.concatenate, own) for name, own in episodes.items()}


def _as_dicts(value: Any) -> Any:
    items = dict(enumerate(value)) if isinstance(value, tuple) else value
    return {str(key): _as_dicts(item) for key, item in items.items()} if isinstance(items, dict) else items


def _dotted(name: str) -> str:
    """One spelling for obs/pole/0, observations.pole[0] and obs.pole.0."""
    first, dot, rest = re.sub(r"[/\[]", ".", name).replace("]", "").partition(".")
    return _OURS.get(first, first) + dot + rest


def _under(names: Mapping[str, Any], owner: str) -> dict[str, str]:
    """The names that begin with a policy's or an agent's, by what follows it."""
    own = [name for name in names if not owner or name.startswith((f"{owner}.", f"{owner}/"))]
    own.sort(key=lambda name: "state" not in name)  # so that observations win where there are states too
    return {_dotted(name[len(owner) + bool(owner) :]): name for name in own}


def _from_arrays(path: Path, loaders: Mapping[str, Callable[[], np.ndarray]], owner: str, spec: PolicySpec) -> Source:
    names = _under(loaders, owner)
    counts: dict[str, int] = {}

    def read(ours: str, shape: tuple[int, ...] | None) -> np.ndarray:
        """Rows of `shape`, give or take axes of one. Without a shape, they may have any."""
        if not (name := names.get(_dotted(ours))):
            wanted = f"{owner}.{ours}" if owner else ours
            found = ", ".join(list(loaders)[:12]) or "none"
            others = [name for name in loaders if _dotted(name) not in NAMES]
            advice = did_you_mean(wanted, others) or f" Save one as {wanted}, with a row for each step."
            raise bad_file(path, f"there is no array {wanted}; it has {found}.{advice}")
        array = loaders[name]()
        if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
            raise bad_file(path, f"{name} must hold a row of numbers for each step, and is {array.dtype}{array.shape}.")
        if shape is not None and [size for size in array.shape[1:] if size != 1] != [s for s in shape if s != 1]:
            fix = "Log them as the env gives and takes them, after any wrappers."
            raise bad_file(path, f"each row of {name} has the shape {array.shape[1:]}, and the env's is {shape}. {fix}")
        first, count = next(iter(counts.items()), (name, len(array)))
        if len(array) != count:
            fix = "Give each a row for each step, with the observation before its action and without the last one."
            raise bad_file(path, f"{name} has {len(array):,} rows, and {first} has {count:,}. {fix}")
        counts[name] = count
        return array.reshape(count, *((-1,) if shape is None else shape))

    layout = spec.actions
    leaves = spec.observations.leaves
    # A list of tuples becomes one array. A Dict's keys could lie there in any order.
    is_joined = isinstance(spec.observation_space, spaces.Tuple) and OBS in names
    sizes = [math.prod(leaf.shape) for leaf in leaves.values()]
    offsets = dict(zip(leaves, np.cumsum([0, *sizes]).tolist(), strict=False))

    def observations(prefix: str) -> Arrays:
        if not is_joined:
            return {name: read(prefix + name, leaf.shape) for name, leaf in leaves.items()}
        pieces = np.split(read(prefix + OBS, (sum(sizes),)), list(offsets.values())[1:], 1)
        return {name: piece.reshape(-1, *leaves[name].shape) for name, piece in zip(leaves, pieces, strict=True)}

    arrays = observations("")
    parts = layout.parts if isinstance(layout, NestedLayout) and ACTIONS not in names else []
    own = [read(part.name, part.layout.shape).reshape(-1, part.layout.width) for part in parts]
    arrays[ACTIONS] = np.concatenate(own, 1) if own else read(ACTIONS, layout.shape).reshape(-1, layout.width)
    arrays |= {name: read(name, () if name != MASKS else None) for name in (*_PER_ROW, MASKS) if name in names}

    def place(ours: str, row: int, column: int) -> str:
        if is_joined and ours in leaves:
            return place(OBS, row, offsets[ours] + column)
        for part in parts if ours == ACTIONS else ():
            if part.columns.start <= column < part.columns.stop:
                return place(part.name, row, column - part.columns.start)
        shape = arrays[ours].shape[1:] if ours in arrays else ()
        cell = tuple(map(int, np.unravel_index(column, shape))) if len(shape) > 1 else column
        return f"{path}: row {row}, column {cell} of {names[_dotted(ours)]} (counted from 0)"

    has_next = STARTS not in arrays and any(name.startswith(NEXT_OBS) for name in names)
    breaks = _breaks(arrays, observations("next_")) if has_next else None
    return Source(_with_episodes(arrays, names.get(STARTS, ""), breaks), place)


def _breaks(obs: Arrays, reached: Arrays) -> np.ndarray:
    """True in each row whose step did not lead to the next row."""
    differs = [own[:-1].astype(obs[name].dtype, copy=False) != obs[name][1:] for name, own in reached.items()]
    return np.append(np.any([own.any(tuple(range(1, own.ndim))) for own in differs], 0), True)


def _with_episodes(arrays: Arrays, name: str, breaks: np.ndarray | None = None) -> Arrays:
    """With STARTS and TERMINATED as flags, as far as the logs tell them. `name` is the file's own for STARTS."""
    ends = {end: arrays[end].ravel() != 0 for end in (TERMINATED, TRUNCATED, DONES) if end in arrays}
    ends |= {} if breaks is None else {NEXT_OBS: breaks}
    if STARTS in arrays:
        starts = _starts(arrays[STARTS].ravel(), name)
    elif ends.keys() - {TERMINATED}:  # terminations alone would hide the episodes that a time limit ended
        starts = np.roll(np.any([*ends.values()], 0), 1)
    else:
        return arrays
    if DONES in ends and TERMINATED not in ends:
        timeouts = ends[TRUNCATED] if TRUNCATED in ends else _ends_of_longest(starts)
        arrays = arrays | {TERMINATED: ends[DONES] & ~timeouts}
    return arrays | {STARTS: starts}


def _ends_of_longest(starts: np.ndarray) -> np.ndarray:
    """True in the last row of the longest episodes, which alone may have met a time limit."""
    edges = np.flatnonzero(np.concatenate([[True], starts[1:], [True]]))
    lengths = np.diff(edges)
    return np.isin(np.arange(len(starts)), edges[1:][lengths == lengths.max()] - 1)


def _starts(values: np.ndarray, name: str) -> np.ndarray:
    """From flags of first or last rows, or from each row's episode. NaN is an empty cell, as under a merged one."""
    is_given = ~np.isnan(values)
    given = values[is_given]
    changes = np.zeros(len(values), bool)
    changes[is_given] = given != np.roll(given, 1)
    flags: np.ndarray = values == 1
    if not ((given == 0) | (given == 1)).all():
        return changes
    if re.search("start|first|begin", name, re.I) or (flags[0] and not flags.all()):
        return flags
    return np.roll(flags, 1) if changes.sum() > 2 else changes


def _from_csv(path: Path, config: PretrainConfig, spec: PolicySpec, say: Callable[[str], None]) -> Source:
    leaves = spec.observations.leaves
    sizes = {name: math.prod(leaf.shape) for name, leaf in leaves.items()}
    widths = {OBS: sum(sizes.values()), ACTIONS: spec.actions.width, **dict.fromkeys(_PER_ROW, 1)}
    keys = dict(zip((OBS, ACTIONS, MASKS, STARTS, REWARDS, TERMINATED), COLUMN_KEYS, strict=True))
    given = {group: getattr(config, key) for group, key in keys.items()}
    if not (given[OBS] and given[ACTIONS]):
        raise UsageError(
            f"Name the columns of {path}: {widths[OBS]} for the observation and {widths[ACTIONS]} for the action, "
            "as in 'pretrain.obs_columns=[x,speed]' 'pretrain.action_columns=[force]'."
        )
    wanted = {group: [names] if isinstance(names, str) else names for group, names in given.items() if names}
    table = read_columns(path, wanted, {group: NAMES[group] for group in _PER_ROW}, labels=STARTS)
    for group, names in table.names.items():
        if len(names) != widths.get(group, len(names)):
            found = f"{len(names)} column{'s' * (len(names) > 1)} ({', '.join(names[:12])})"
            space = {OBS: f" for {spec.observation_space}", ACTIONS: f" for {spec.action_space}"}.get(group, "")
            raise bad_file(path, f"pretrain.{keys[group]} names {found}, and {widths[group]} are needed{space}.")
    arrays = {group: values for group, values in table.values.items() if group != OBS}
    headers = dict(table.names)
    for name, places in _columns_of_leaves(table, sizes).items():
        headers[name] = np.array(table.names[OBS])[places].tolist()
        arrays[name] = table.values[OBS][:, places].reshape(-1, *leaves[name].shape)
        if len(leaves) > 1:
            say(printable(f"{name} is read from {', '.join(headers[name][:6])}{', ...' * (sizes[name] > 6)}."))

    def place(name: str, row: int, column: int) -> str:
        return f"{path}, line {table.lines[row]}: column {headers[name][column]!r}"

    return Source(_with_episodes(arrays, headers.get(STARTS, [""])[0]), place)


def _columns_of_leaves(table: Columns, sizes: Mapping[str, int]) -> Mapping[str, Sequence[int] | slice]:
    """By the columns' names, where those tell it for all keys of a Dict, and else in the space's order."""
    named = {}
    for name in sizes:
        pattern = rf"(.*[\W_])?{re.escape(name.rpartition('.')[2])}[\W_]*(\d*|(?<=[\W_])[a-z])\W*"
        named[name] = [place for place, cell in enumerate(table.names[OBS]) if re.fullmatch(pattern, cell, re.I)]
    is_whole = all(len(named[name]) == size for name, size in sizes.items())
    if len(sizes) > 1 and is_whole and len(set().union(*named.values())) == sum(sizes.values()):
        return named
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
