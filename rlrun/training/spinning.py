"""Keeping torch's threads from spinning while other work wants their cores.

Between two operations, GNU OpenMP's threads spin for some milliseconds before they sleep. On free cores that is the
fastest way to wait. On a shared core it spends the thread's turn, so the others then wait for it at every operation.
The spin's length is fixed when the library loads, with one documented exception: it is a hundred rounds while the
process has more OpenMP threads than cores. So a team of sleeping threads is the switch. No result depends on it.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch

from rlrun.config.resources import allowed_cores

LOOK_SECONDS = 0.25
# Cores that torch's threads lack. Above the first they stop spinning, and below the second they start again.
CROWDED, ROOMY = 0.3, 0.15
USERS_CHOICE = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}


class OtherWork:
    """How many of this process's cores the other processes have kept busy since the last look."""

    def __init__(self) -> None:
        self._last = self._clocks()

    def _clocks(self) -> tuple[float, float]:
        cores = allowed_cores()
        times = [own for core, own in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
        return time.monotonic(), sum(own.user + own.nice + own.system for own in times) - time.process_time()

    def __call__(self) -> float:
        (then, before), self._last = self._last, self._clocks()
        now, after = self._last
        return (after - before) / (now - then)


class SleepingTeam:
    """OpenMP threads that do nothing. They last as long as the thread that started them."""

    def __init__(self, parallel: Any, size: int) -> None:
        self._dismissed = threading.Event()
        self._leader = threading.Thread(target=self._lead, args=(parallel, size), daemon=True)
        self._leader.start()

    def _lead(self, parallel: Any, size: int) -> None:
        parallel(ctypes.CDLL(None).getpid, None, size, 0)  # any harmless C function will do as their one task
        self._dismissed.wait()

    def dismiss(self) -> None:
        self._dismissed.set()
        self._leader.join()


@contextlib.contextmanager
def sharing_cores(
    threads: int, other_work: Callable[[], Callable[[], float]] = OtherWork, taking_turns: bool = False
) -> Iterator[None]:
    """While it is entered, torch's `threads` spin only if each has a core to itself.

    They never do while `taking_turns` with the run's own workers or threads, whose turns are shorter than a spin.
    """
    applies = threads > 1 and sys.platform == "linux" and not USERS_CHOICE & os.environ.keys()
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None) if applies else None
    if parallel is None:
        yield
        return
    if taking_turns:
        team = SleepingTeam(parallel, max(len(allowed_cores()) - threads, 0) + 2)
        try:
            yield
        finally:
            team.dismiss()
        return
    over = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, other_work, parallel, over), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _watch(threads: int, other_work: Callable[[], Callable[[], float]], parallel: Any, over: threading.Event) -> None:
    spare = len(allowed_cores()) - threads
    team = None
    with contextlib.suppress(OSError):  # a sandbox may hide /proc/stat
        busy_cores = other_work()
        while not over.wait(LOOK_SECONDS):
            lacking = busy_cores() - spare
            if team is None and lacking > CROWDED:
                team = SleepingTeam(parallel, max(spare, 0) + 2)
            elif team and lacking < ROOMY:
                team.dismiss()
                team = None
    if team:
        team.dismiss()
