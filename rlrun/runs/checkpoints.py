"""Checkpoints and bundles: saved atomically, and loaded without unpickling arbitrary objects."""

import io
import shlex
import shutil
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlrun.config.secrets import Secrets
from rlrun.config.signatures import signatures_of
from rlrun.errors import UsageError
from rlrun.runs.files import check_ours, write_atomically
from rlrun.runs.folder import RunFolder
from rlrun.runs.migrations import FORMAT, migrate_checkpoint
from rlrun.runs.side_files import SideFiles
from rlrun.runs.trust import check_checkpoint, pickled_state, pickles_in

SUPERVISED = "supervised."  # the weights of a reference, for which a language model makes room as it loads
_ARRAY = "__ndarray__"
_DEQUE = "__deque__"
_FROZEN = "__frozenset__"
_NO_BYTES = "__no_bytes__"
_WEIGHTS = ("state_dict", "policies")
_STORABLE = (torch.Tensor, np.ndarray, np.generic, Mapping, list, tuple, deque, Set, torch.dtype, torch.device)
_SCALARS = (type(None), bool, int, float, complex, str, bytes)


class DamagedFile(UsageError):
    """A checkpoint or a bundle cannot be read."""


class LostArrays(DamagedFile):
    """The checkpoint itself is whole, so its weights are still of use."""


def save(path: Path, content: Mapping[str, Any]) -> None:
    """Write a checkpoint or a bundle, with a signature for the pickles in it."""
    buffer = io.BytesIO()
    signature = signatures_of(pickled_state(pickles_in(content)))
    torch.save(_plain({**content, "format": FORMAT, "signature": signature}), buffer)
    check_ours(path)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, buffer.getvalue())


def load(path: Path, weights_only: bool = False, secrets: Secrets | None = None) -> dict[str, Any]:
    """A checkpoint or a bundle. Its pickles must be trusted, unless `weights_only` leaves them out."""
    content = read(path)
    if weights_only:
        return {name: entry for name, entry in content.items() if name in _WEIGHTS or not pickles_in({name: entry})}
    secrets = secrets or Secrets()
    check_checkpoint(path, content, secrets)
    unmasked: dict[str, Any] = secrets.unmask(content)
    return unmasked


def read(path: Path) -> dict[str, Any]:
    """A file's content, whose pickles nobody has vouched for."""
    try:
        # torch itself does not verify the archive's checksums, and would load flipped bits as weights.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError("a checksum does not match")
        content: dict[str, Any] = _restored(torch.load(path, map_location="cpu", weights_only=True))
        newer = content["format"] > FORMAT
    except Exception as error:
        raise DamagedFile(f"{path} is damaged or not rlrun's ({type(error).__name__}).") from error
    if newer:
        raise UsageError(f"{path} has format {content['format']}, written by a newer rlrun. Upgrade rlrun.")
    return content


def load_checkpoint(folder: RunFolder, path: Path, weights_only: bool = False) -> dict[str, Any]:
    """One of a run's checkpoints, in the present format."""
    content = load(path, weights_only, folder.secrets)
    return content if content["format"] == FORMAT else migrate_checkpoint(content, folder.read_config())


def save_last(folder: RunFolder, content: Mapping[str, Any]) -> None:
    """Write last.ckpt, keeping the one before as previous.ckpt. There is a last.ckpt at every moment."""
    folder.check()
    last = folder.checkpoints / "last.ckpt"
    spare = folder.checkpoints / ".previous.partial"
    if last.exists():
        spare.unlink(missing_ok=True)
        try:
            spare.hardlink_to(last)
        except OSError:
            shutil.copyfile(last, spare)
    save(last, folder.secrets.mask(content))
    if spare.exists():
        spare.replace(folder.checkpoints / "previous.ckpt")


def load_last(
    folder: RunFolder, notify: Callable[[str], None], set_aside: bool = False, weights_only: bool = False
) -> dict[str, Any] | None:
    """The newest checkpoint that is whole, or None if none was ever written.

    `set_aside` is for resuming. It also wants the files beside a checkpoint whole, and renames a damaged last.ckpt,
    so that the next save does not make it the previous one.
    """

    def whole(path: Path) -> dict[str, Any]:
        if not path.exists():
            raise DamagedFile(f"{path} is missing.")
        content = load_checkpoint(folder, path, weights_only)
        if set_aside and (file := SideFiles(folder.checkpoints).first_damaged(content.get("side_files", ()))):
            raise LostArrays(f"{path.name} needs {file}, which is missing or damaged.")
        return content

    last = folder.checkpoints / "last.ckpt"
    previous = folder.checkpoints / "previous.ckpt"
    again = f"To train it again from step 0: python -m rlrun --config {shlex.quote(str(folder))}/config.yaml"

    if not last.exists() and not previous.exists():
        if steps := folder.record.get("steps"):
            raise UsageError(f"{folder} has trained for {steps:,} steps, but {last} is missing. Put it back. {again}")
        return None
    damage: list[DamagedFile] = []
    for path in (last, previous):
        try:
            content = whole(path)
        except DamagedFile as error:
            damage.append(error)
            continue
        if damage:
            notify(f"{damage[0]} Using {previous.name}, from step {content['steps']:,}.")
            if set_aside and last.exists():
                last.replace(last.with_suffix(".damaged"))
        return content
    anew = f"Restore the files, or start a new run from the weights with init_from={shlex.quote(str(folder))}."
    remedy = anew if any(isinstance(error, LostArrays) for error in damage) else again
    raise DamagedFile(f"{damage[0]} {damage[1]} {remedy}") from damage[0]


def load_newest(folder: RunFolder, notify: Callable[[str], None], weights_only: bool = False) -> dict[str, Any]:
    """The newest checkpoint that is whole. A run without any is refused."""
    content = load_last(folder, notify, weights_only=weights_only)
    if content is None:
        raise UsageError(f"{folder} has no checkpoint yet. `rlrun resume {shlex.quote(str(folder))}` trains it.")
    return content


def load_weights(
    policies: Mapping[str, torch.nn.Module], checkpoint: Mapping[str, Any], source: str, strict: bool = True
) -> None:
    """Copy each policy's weights from a checkpoint. Unless `strict`, either side may lack the critic."""
    stored_names = list(checkpoint["policies"])
    for name, policy in policies.items():
        if name not in stored_names:
            raise UsageError(f"{source} has no policy {name}, only {', '.join(stored_names)}.")
        prefix = f"policies.{stored_names.index(name)}."
        own = policy.state_dict()
        stored = {k.removeprefix(prefix): v for k, v in checkpoint["state_dict"].items() if k.startswith(prefix)}
        for key in (key for key in own | stored if not key.startswith(SUPERVISED)):
            shapes = [list(side[key].shape) if key in side else None for side in (stored, own)]
            optional = not strict and None in shapes and (".critic." in key or ".value." in key)
            optional |= key == "head.units" and key not in stored
            if shapes[0] != shapes[1] and not optional:
                is_setting = None in shapes and key.startswith("normalizer_list.")
                fix = f" Set model.normalize_obs={str(key in stored).lower()}." if is_setting else ""
                raise UsageError(
                    f"The weights of {source} do not fit this env and model: "
                    f"{key} is {shapes[0] or 'absent'} there and {shapes[1] or 'absent'} here.{fix}"
                )
        policy.load_state_dict(stored, strict=False)


def _plain(value: Any) -> Any:
    """Only what `weights_only=True` accepts."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().clone()  # a view would drag its whole buffer along
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.from_numpy(np.array(value, order="C"))}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items() if _storable(key, item) and _is_key(key)}
    if isinstance(value, Set):
        members = {_plain(item) for item in value if _is_key(item)}
        return {_FROZEN: members} if isinstance(value, frozenset) else members
    if isinstance(value, deque):
        return {_DEQUE: _plain(list(value)), "maxlen": value.maxlen}
    if isinstance(value, list | tuple):
        items = [
            item if type(item) in (int, float) else _plain(item) if _storable("a list's item", item) else None
            for item in value
        ]
        return tuple(items) if isinstance(value, tuple) else items
    return _NO_BYTES if isinstance(value, bytes) and not value else value  # torch's safe loader refuses b""


def _storable(key: Any, value: Any) -> bool:
    """One object of a user's optimizer would make the whole file unreadable, weights and all."""
    if type(value) in _SCALARS or isinstance(value, _STORABLE):
        return True
    warnings.warn(f"Checkpoints leave out {key!r}, which is a {type(value).__name__}.", stacklevel=1)
    return False


def _is_key(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_key, key))
    if type(key) in _SCALARS or isinstance(key, np.generic):
        return True
    warnings.warn(f"Checkpoints leave out the key {key!r}, which is a {type(key).__name__}.", stacklevel=1)
    return False


def _restored(value: Any) -> Any:
    if isinstance(value, str) and value == _NO_BYTES:
        return b""
    if isinstance(value, dict) and _FROZEN in value:
        return frozenset(value[_FROZEN])
    if isinstance(value, dict) and _DEQUE in value:
        return deque(_restored(value[_DEQUE]), value["maxlen"])
    if isinstance(value, dict):
        return value[_ARRAY].numpy() if _ARRAY in value else {key: _restored(item) for key, item in value.items()}
    return type(value)(map(_restored, value)) if type(value) in (list, tuple) else value
