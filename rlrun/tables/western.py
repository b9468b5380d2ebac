"""Whether a file may be taken as Windows-1252, the one code page that is read.

Any bytes decode as that, so the words must show it. No other is guessed: a table has too few letters for that,
and detectors read Bodø as Bodř.
"""

import io
import re
from itertools import islice

_SAMPLE_LINES = 1000
_SIGN = rb"[\x83\x86-\x89\x98\xa2-\xa8\xaa\xac\xaf\xb1\xb3\xb8-\xba\xbc-\xbe]"
_GARBLED = re.compile(
    b"|".join(
        [
            rb"[\x81\x8d\x8f\x90\x9d]",  # not in Windows-1252
            rb"[\xc0-\xff]{3}|([\x80-\xff])(?!\1{3})[\x80-\xff]{3}",  # another script: Ìîñêâà
            rb"[A-Za-z]%b[A-Za-z]|%b(?:[\xc0-\xff]|[a-z]{4})" % (_SIGN, _SIGN),  # a sign for a letter: Wroc³aw
            rb"^(?![\xde\xfe])[\xc0-\xff]{2}$",  # or a short word in one, unlike Icelandic's þú
            rb"(?:[\x82\x83].){2}",  # Japanese kana
            rb"\xec[a-z]{2}|\xc8[a-z]{3}|\xf8[\xe1\xed]|\xed\xe8",  # Czech: Èeské Budìjovice
            rb"[a-z]\xfe",  # Turkish: Eskiþehir
        ]
    )
)
_UTF8 = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe2\xef][\x80-\xbf]{2}")


def western_words(data: bytes) -> list[str]:
    """The first words that are not ASCII. None for UTF-8, even if damaged, and for text in another code page."""
    if data.isascii():
        return []
    sample = b"".join(islice((line for line in io.BytesIO(data) if not line.isascii()), _SAMPLE_LINES))
    if sample.decode(errors="ignore").encode() == sample or _UTF8.search(sample):
        return []
    runs = dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]+", sample))
    words = [word for word in runs if not word.isascii()]
    garbled = sum(_GARBLED.search(word.replace(b"\xa0", b" ")) is not None for word in words)
    # A few odd words are allowed, such as Icelandic's þýðing.
    return [word.decode("cp1252", "replace") for word in words] if 5 * garbled <= len(words) else []
