"""Signing what a run would execute with a secret of the user's, as Jupyter signs notebooks.

A signature lies in the run's folder, so it moves with the run, and nobody can make one without the secret.
What the user allows with `rlrun trust` is listed beside the secret, since a colleague's folder may be read-only.
"""

import contextlib
import hashlib
import hmac
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError

SIGNATURES = "signatures"  # the file in a run's or a sweep's folder
_KEY = "secret"
_ALLOWED = "trusted"


@dataclass(frozen=True)
class Executable:
    """Something that using a run would execute."""

    shown: str  # its line in a refusal
    content: Any  # plain data that changes whenever something else would be executed

    def digest(self, scope: str = "") -> str:
        """A hash of the content, within the run that has the id `scope`."""
        return hashlib.sha256(json.dumps([scope, self.content], default=repr).encode()).hexdigest()


def signatures_of(items: Iterable[Executable]) -> list[str]:
    """This user's signature for each item, or none where no secret can be kept."""
    digests = [item.digest().encode() for item in items]
    store = _store() if digests else None
    if store is None:
        return []
    key = (store / _KEY).read_bytes()
    return [hmac.new(key, digest, "sha256").hexdigest() for digest in digests]


def sign(folder: Path, items: Iterable[Executable]) -> None:
    """Mark `items` as this user's own, in a run's or a sweep's folder."""
    _append(folder / SIGNATURES, signatures_of(items))


def read_signatures(folder: Path) -> set[str]:
    """All that lie in a folder, whoever made them."""
    return _lines(folder / SIGNATURES)


def unsigned(items: list[Executable], signatures: Iterable[str]) -> list[Executable]:
    """The items that are not this user's own."""
    known = set(signatures)
    own = signatures_of(items) if known else []
    return [item for item, signature in zip(items, own, strict=True) if signature not in known] if own else items


def allow(items: list[Executable], scope: str) -> None:
    """Remember that the user trusts `items` in the run with the id `scope`."""
    if not items:
        return
    store = _store()
    try:
        if store is None:
            raise PermissionError
        _append(store / _ALLOWED, [item.digest(scope) for item in items])
    except OSError as error:
        raise UsageError(
            f"Cannot write to {store or next(_places())}. Set XDG_DATA_HOME to a folder of yours, or use RLRUN_TRUST=1."
        ) from error


def not_allowed(items: list[Executable], scope: str) -> list[Executable]:
    """The items that the user has not trusted in the run with the id `scope`."""
    store = _store() if items else None
    allowed = _lines(store / _ALLOWED) if store else set()
    return [item for item in items if item.digest(scope) not in allowed]


def _places() -> Iterator[Path]:
    yield Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "rlrun")
    if hasattr(os, "getuid"):  # for a home that is read-only, as in many containers
        private = Path(tempfile.gettempdir(), f"rlrun-{os.getuid()}")
        with contextlib.suppress(OSError):
            private.mkdir(mode=0o700, exist_ok=True)
            status = private.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o077:
                yield private


def _store() -> Path | None:
    """The first place that has the secret, or can be given one."""
    for place in _places():
        with contextlib.suppress(OSError):
            if not (place / _KEY).exists():
                _create_key(place)
            if (place / _KEY).read_bytes():
                return place
    return None


def _create_key(place: Path) -> None:
    """Jobs that start together agree on one secret, since a link never replaces a file."""
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=place) as draft:
        draft.write(secrets.token_hex(32))
        draft.flush()
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, place / _KEY)


def _lines(file: Path) -> set[str]:
    try:
        return set(file.read_text(errors="replace").split()) if file.is_file() else set()
    except OSError:
        return set()


def _append(file: Path, lines: list[str]) -> None:
    known = _lines(file) if lines else set()
    if new := [line for line in dict.fromkeys(lines) if line not in known]:
        with file.open("a") as out:
            out.write("".join(f"{line}\n" for line in new))
