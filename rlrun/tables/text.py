"""A user's file as text, however it was compressed or encoded."""

import functools
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from rlrun.errors import UsageError, to_stderr
from rlrun.tables.output import printable
from rlrun.tables.western import western_words

MAX_BYTES = 1_000_000_000
_NOT_READ = "is neither Unicode nor Windows-1252. Save the file as UTF-8"
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or zip", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "a Parquet file"}


def bad_file(path: Path, reason: str, line: int | None = None) -> UsageError:
    """The error for a file that cannot be used. `reason` may quote the file, since it is made printable."""
    return UsageError(printable(f"{path}{f', line {line}' if line else ''}: {reason}"))


def read_text(path: Path, advice: str = "Save it as CSV.", max_bytes: int = MAX_BYTES, exact: bool = False) -> str:
    """If the file is no text, the error ends with `advice`. Letters that cannot be read are refused if `exact`.
    Otherwise they are replaced, since a title or an unused column may hold them: see `check_legible`."""
    data = _read_bytes(path, max_bytes)
    if data[:4] in _OTHER_FORMATS:
        raise UsageError(f"{path} is {_OTHER_FORMATS[data[:4]]}, not a text file. {advice}")
    encoding: str = json.detect_encoding(data)  # any form of Unicode, with or without a byte-order mark
    if encoding == "utf-8" and (words := western_words(data)):
        encoding, shown = "cp1252", ", ".join(word[:30] for word in words[:3])
        _say_once(f"{path} is taken as Windows-1252, which gives {shown}. If that is misspelt, save it as UTF-8.")
    try:
        text = data.decode(encoding, "strict" if exact else "replace")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise bad_file(path, f"this is not valid text: it {_NOT_READ}.", line) from None
    if (zero := text.find("\0", 0, None if exact else 4096)) >= 0:
        raise bad_file(path, f"it has a zero byte, so it is not a text file. {advice}", text.count("\n", 0, zero) + 1)
    if not exact and (lost := text.find("\ufffd")) >= 0:
        line = text.count("\n", 0, lost) + 1
        _say_once(f"{path}, line {line}: some letters are lost, since their text {_NOT_READ} if you need them.")
    return text.removeprefix("\ufeff").rstrip("\x1a")


def check_legible(path: Path, name: str, line: int | None = None) -> None:
    """Refuse a name that is to be used, if `read_text` had to replace letters of it."""
    if "\ufffd" in name:
        raise bad_file(path, f"the name {name[:40]!r} {_NOT_READ}.", line)


@functools.cache
def _say_once(text: str) -> None:
    to_stderr(text)


def split_lines(text: str) -> Iterator[str]:
    """Lines with their endings, as an editor counts them. `str.splitlines` also breaks at other characters."""
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    data = bytearray()
    try:
        with path.open("rb") as raw:
            file = gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
            while chunk := file.read(2**24):
                data += chunk
                if len(data) > max_bytes:
                    raise bad_file(path, f"it is larger than the limit of {max_bytes // 10**6:,} MB.")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    return bytes(data)
