"""The objects whose methods an exception has passed through.

Only a frame's locals tell which object a method ran on. A method that calls it other than `self` is not found, and
its exception is then reported as a plain one.
"""

import traceback
from collections.abc import Iterator
from typing import NamedTuple


class Call(NamedTuple):
    """One frame of a traceback."""

    owner: object  # its `self`, or None
    function: str
    module: str
    file: str


def calls_of(error: BaseException) -> Iterator[Call]:
    """The calls that `error` came through, from the outermost."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        yield Call(frame.f_locals.get("self"), code.co_name, frame.f_globals.get("__name__", ""), code.co_filename)
