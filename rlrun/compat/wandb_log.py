"""Mending the offline log of a wandb client that was killed, as on a preempted node.

Such a log ends in the middle of a record. `wandb sync` then fails at that place every time, and never gets to the run's
later starts. wandb has no command for this, so the file is read here: a header, and then LevelDB's log format. A file
with another header is left alone. tests/runs/loggers/test_wandb.py has the real client upload what remains.
"""

import os
import struct
import time
from pathlib import Path

HEADER = b":W&B\xe1\xbe\x00"
BLOCK_BYTES = 32_768
# Before each fragment of a record: a checksum, its length and its kind.
FRAGMENT = struct.Struct("<IHB")
ENDS_A_RECORD = (1, 4)
# Where only the run was killed, its client may still be writing.
QUIET_SECONDS = 2.0


def drop_cut_record(log: Path) -> None:
    """Cut a .wandb file back to its last whole record, or remove it if it has none."""
    while True:
        size = log.stat().st_size
        length = _whole_length(log, size)
        if length is None or 0 < length == size:
            return
        time.sleep(QUIET_SECONDS)
        if log.stat().st_size == size:
            return os.truncate(log, length) if length else log.unlink()


def _whole_length(log: Path, size: int) -> int | None:
    with log.open("rb") as file:
        if not HEADER.startswith(file.read(len(HEADER))):
            return None
        whole = 0
        position = len(HEADER)
        while position + FRAGMENT.size <= size:
            file.seek(position)
            _, length, kind = FRAGMENT.unpack(file.read(FRAGMENT.size))
            position += FRAGMENT.size + length
            if position > size:
                break
            if (rest := -position % BLOCK_BYTES) < FRAGMENT.size:  # padding
                position += rest
            if kind in ENDS_A_RECORD:
                whole = min(position, size)
        return whole
