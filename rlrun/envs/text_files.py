"""Opening a user's text file, however it was compressed or encoded."""

import codecs
import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rlrun.errors import UsageError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or zip", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "a Parquet file"}
WINDOWS = "cp1252"  # what Excel's plain "CSV" is in


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[Any]]:
    """The file's bytes, unpacked if it is gzipped. A failure to read them is a UsageError."""
    try:
        with path.open("rb") as raw:
            packed = raw.read(2) == b"\x1f\x8b"
        with (gzip.open if packed else open)(path, "rb") as file:
            yield file  # type: ignore[misc]
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def encoding_of(path: Path, start: bytes, advice: str) -> str:
    """The encoding that a file's first bytes suggest. If they are no text, the error ends with `advice`."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", start[1:16:2]), ("utf-16-be", start[0:16:2])):
        if high_bytes == bytes(8) and start[:16].count(0) == 8:
            return encoding
    if start[:4] in _OTHER_FORMATS or b"\0" in start[:4096]:
        kind = f"{_OTHER_FORMATS[start[:4]]}, " if start[:4] in _OTHER_FORMATS else ""
        raise UsageError(f"{path} is {kind}not a text file. {advice}")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return WINDOWS
    return "utf-8-sig"
