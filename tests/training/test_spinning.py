import ctypes
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import torch

from rlrun.config.resources import allowed_cores
from rlrun.training import spinning
from rlrun.training.spinning import OtherWork, sharing_cores

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel"), reason="needs GNU OpenMP"
)


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(spinning, "LOOK_SECONDS", 0.01)
    for name in spinning.USERS_CHOICE:
        monkeypatch.delenv(name, raising=False)


def test_a_crowd_brings_more_openmp_threads_than_cores_and_they_leave_with_it():
    cores, before = len(allowed_cores()), threads()
    working = max(cores, 2)
    load = [cores]
    with sharing_cores(working, lambda: lambda: load[0]):
        # The watcher, the team's leader, and one member: with torch's, one more than there are cores.
        wait_until(lambda: len(threads() - before) == 3)
        load[0] = cores - working
        wait_until(lambda: len(threads() - before) == 1)
        load[0] = cores
        wait_until(lambda: len(threads() - before) == 3)
    wait_until(lambda: not threads() - before)


@pytest.mark.parametrize(("count", "variable"), [(1, "OTHER"), (2, "OMP_WAIT_POLICY"), (2, "GOMP_SPINCOUNT")])
def test_one_thread_or_the_users_own_setting_is_left_alone(monkeypatch, count, variable):
    monkeypatch.setenv(variable, "1")
    before = threads()
    with sharing_cores(count):
        assert not threads() - before


def test_other_work_is_the_busy_time_of_the_allowed_cores_less_the_runs_own(monkeypatch):
    def clocks(wall, own, *cores):
        monkeypatch.setattr(spinning, "time", SimpleNamespace(monotonic=lambda: wall, process_time=lambda: own))
        times = [SimpleNamespace(user=busy / 2, nice=busy / 4, system=busy / 4) for busy in cores]
        monkeypatch.setattr(psutil, "cpu_times", lambda percpu: times)

    monkeypatch.setattr(spinning, "allowed_cores", lambda: (0, 2))
    clocks(10, 5, 100, 100, 100)
    busy_cores = OtherWork()
    clocks(12, 8, 102, 102, 102)
    assert busy_cores() == pytest.approx((2 + 2 - 3) / 2)
