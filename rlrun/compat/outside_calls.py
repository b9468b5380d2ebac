"""Noticing that code asks the operating system for entropy, the time or data.

A generator that is made without a seed, used and dropped leaves no state to compare, so only the interpreter's profile
hook shows it. The hook does not see what compiled code calls.
"""

import sys
from types import FrameType
from typing import Any

_CHANCE = {"urandom", "getrandom", "getrandbits", "random", "np_random_seed"}
_CLOCKS = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "now", "today"}
_NAMES = _CHANCE | _CLOCKS | {"open", "read", "readline", "recv", "recv_into"}


class OutsideCalls:
    """Watches this thread's code, other than rlrun's, from `start` until `stop` or the first such call."""

    def __init__(self) -> None:
        self.possible = False  # one was seen, or a profiler has the hook

    def start(self) -> None:
        """Begin to watch."""
        self.possible = sys.getprofile() is not None
        if not self.possible:
            sys.setprofile(self._see)

    def stop(self) -> None:
        """Give the hook back."""
        if sys.getprofile() == self._see:
            sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, called: Any) -> None:
        name = called.__name__ if event == "c_call" else frame.f_code.co_name
        if name in _NAMES and not frame.f_globals.get("__name__", "").startswith("rlrun."):
            self.possible = True
            self.stop()
