"""Standard output and error that outlive their reader: a pipe into `head`, or a terminal that was closed."""

import errno
import io
import os
import sys
from typing import Any


class _Output(io.FileIO):
    """Turns into the null device once nobody reads it, for C code and for later child processes too."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), self.fileno())
        return super().write(data)


def survive_closed_output() -> None:
    """For a process of rlrun's own, before anything keeps a reference to the streams."""
    for name in ("stdout", "stderr") if os.name == "posix" else ():
        if (stream := getattr(sys, name)) is not None:
            stream.flush()
            raw = _Output(stream.fileno(), "w", closefd=False)
            buffer: Any = raw if isinstance(stream.buffer, io.RawIOBase) else io.BufferedWriter(raw)
            text = io.TextIOWrapper(
                buffer,
                stream.encoding,
                stream.errors,
                line_buffering=stream.line_buffering,
                write_through=stream.write_through,
            )
            setattr(sys, name, text)
