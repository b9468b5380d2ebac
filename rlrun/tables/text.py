"""A user's file as text, however it was compressed or encoded."""

import codecs
import contextlib
import functools
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError, to_stderr
from rlrun.tables.output import printable

MAX_BYTES = 1_000_000_000
HEAD_BYTES = 2**16  # of a file that is streamed, which tell its encoding
# A table has too few letters to tell further code pages apart: detectors read Bodø as Bodř.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or zip", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "a Parquet file"}


def bad_file(path: Path, reason: str, line: int | None = None) -> UsageError:
    """The error for a file that cannot be used. `reason` may quote the file, since it is made printable."""
    return UsageError(printable(f"{path}{f', line {line}' if line else ''}: {reason}"))


def read_text(path: Path, advice: str = "Save it as CSV.", max_bytes: int = MAX_BYTES, exact: bool = False) -> str:
    """The file's text, unpacked and decoded. If it is no text file, the error ends with `advice`.

    Text that must be `exact` may hold no zero byte anywhere; otherwise only its beginning is looked at.
    """
    return _decoded(path, _read_bytes(path, max_bytes), advice, exact)[0].removeprefix("\ufeff").rstrip("\x1a")


def stream_lines(path: Path, advice: str = "Save it as CSV.") -> Iterator[str]:
    """The lines of a file of any size, each ending in \\n. A byte that its beginning's encoding lacks is replaced."""
    with _unpacked(path) as file:
        encoding = _decoded(path, file.read(HEAD_BYTES), advice, exact=False, whole=False)[1]
        file.seek(0)
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            yield from text


def _decoded(path: Path, data: bytes, advice: str, exact: bool, whole: bool = True) -> tuple[str, str]:
    """The text, and its encoding."""
    if data[:4] in _OTHER_FORMATS:
        raise UsageError(f"{path} is {_OTHER_FORMATS[data[:4]]}, not a text file. {advice}")
    try:
        # First, since charset_normalizer takes the € of a short UTF-8 table for â‚¬.
        text = codecs.getincrementaldecoder("utf_8")().decode(data, whole)
        encoding = "utf_8"
    except UnicodeDecodeError as error:
        text, encoding = _decode_other(path, data, data.count(b"\n", 0, error.start) + 1)
    if (zero := text.find("\0", 0, None if exact else 4096)) >= 0:
        reason = f"it has a zero byte, so it is not a text file in UTF-8. {advice}"
        raise bad_file(path, reason, text.count("\n", 0, zero) + 1)
    return text, encoding


def split_lines(text: str) -> Iterator[str]:
    """Lines with their endings, as an editor counts them. `str.splitlines` also breaks at other characters."""
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _decode_other(path: Path, data: bytes, line: int) -> tuple[str, str]:
    """The text and the encoding of a file that stops being UTF-8 on `line`."""
    from charset_normalizer import from_bytes

    decoded = from_bytes(data, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise bad_file(path, "this is not text in Unicode or Windows-1252. Save the file as UTF-8.", line)
    if decoded.encoding == "cp1252":
        words = ", ".join(_first_accented_words(str(decoded)))
        _say_once(f"{path} is read as Windows-1252, which gives {words}. If that is misspelt, save it as UTF-8.")
    return str(decoded), decoded.encoding


def _first_accented_words(text: str) -> list[str]:
    words = (match[0][:30] for match in re.finditer(r"[A-Za-z\x80-\uffff]+", text) if not match[0].isascii())
    return list(dict.fromkeys(islice(words, 100)))[:3]


@functools.cache
def _say_once(text: str) -> None:
    to_stderr(printable(text))


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    data = bytearray()
    with _unpacked(path) as file:
        while chunk := file.read(2**24):
            data += chunk
            if len(data) > max_bytes:
                raise bad_file(path, f"it is larger than the limit of {max_bytes // 10**6:,} MB.")
    return bytes(data)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as raw:
            yield gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
