"""A user's file as text, however it was compressed or encoded."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer

from rlrun.errors import UsageError

MAX_BYTES = 1_000_000_000
# A table has too few letters for statistics to choose a code page: they read Köln as Kцln. Only Cyrillic has
# whole words of high bytes.
_CYRILLIC_WORD = re.compile(rb"(?<!\S)[\xa8\xb2\xc0-\xff][\xb3\xb8\xba\xbf-\xff]+(?!\S)")
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or zip", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "a Parquet file"}


def bad_file(path: Path, reason: str, line: int | None = None) -> UsageError:
    return UsageError(f"{path}{f', line {line}' if line else ''}: {reason}")


def read_text(path: Path, advice: str = "Save it as CSV.", max_bytes: int = MAX_BYTES, exact: bool = False) -> str:
    """If the file is no text, the error ends with `advice`. A damaged character is replaced, or refused if `exact`."""
    data = _read_bytes(path, max_bytes)
    if data[:4] in _OTHER_FORMATS:
        raise UsageError(f"{path} is {_OTHER_FORMATS[data[:4]]}, not a text file. {advice}")
    encoding = _encoding(data)
    if exact and encoding == "cp1252" and not data.decode(errors="ignore").isascii():
        encoding = "utf-8"  # a file with some valid UTF-8 in it is damaged, not in another encoding
    try:
        text = data.decode(encoding, "strict" if exact else "replace")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise bad_file(path, "this is not valid text. Save it as UTF-8.", line) from None
    if (zero := text.find("\0", 0, None if exact else 4096)) >= 0:
        raise bad_file(path, f"it has a zero byte, so it is not a text file. {advice}", text.count("\n", 0, zero) + 1)
    return text.removeprefix("\ufeff").rstrip("\x1a")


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


def _encoding(data: bytes) -> str:
    if b"\0" in data[:4096]:
        sample, offered = data[:4096], ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
    else:  # only the words that are not ASCII tell anything, and they may come late
        lines = b"".join(islice((line for line in io.BytesIO(data) if not line.isascii()), 1000))
        sample = b" ".join(word for word in re.findall(rb"[A-Za-z\x80-\xff]+", lines) if not word.isascii())
        offered = ["utf_8", "cp1251" if _CYRILLIC_WORD.search(sample) else "cp1252"]
    fits = [match.encoding for match in charset_normalizer.from_bytes(sample, cp_isolation=offered, threshold=1e9)]
    return "utf_8" if not fits or ("utf_8" in fits and b"\0" not in sample) else fits[0]
