import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rlrun.processes import ChildProcess, describe_exit, limit_thread_spinning, wait_for_orphans

# A child that has started a process of its own, and says that one's pid.
WITH_A_HELPER = "sleep 60 & echo $!; wait"
PARENT = """
import os, subprocess, sys, time
from rlrun.processes import ChildProcess

child = ChildProcess.start(["sh", "-c", sys.argv[1]], grace=float(sys.argv[2]), stdout=subprocess.PIPE)
helper = int(child.stdout.readline())
if not os.fork():  # it keeps the watchdog's pipe open
    child.close()
    print(child.pid, helper, os.getpid(), flush=True)
time.sleep(60)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def all_end(*pids):
    deadline = time.monotonic() + 30
    while not all(map(is_gone, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return all(map(is_gone, pids))


def test_closing_a_child_ends_all_that_it_started_and_leaves_no_process_or_descriptor():
    this = psutil.Process()
    before = this.children(), this.num_fds()
    child = ChildProcess.start(["sh", "-c", WITH_A_HELPER], stdout=subprocess.PIPE)
    helper = int(child.stdout.readline())
    assert os.getsid(child.pid) == child.pid and child.wait(0.01) is None
    assert child.close() == child.close() == -signal.SIGKILL
    assert all_end(helper)
    assert (this.children(), this.num_fds()) == before


def test_a_child_that_leaves_in_time_keeps_its_exit_code():
    assert ChildProcess.start(["sh", "-c", "sleep 0.05; exit 7"]).close(timeout=60) == 7


def test_a_python_child_finds_the_parents_modules(tmp_path, monkeypatch):
    (tmp_path / "leaver.py").write_text("import sys; sys.exit(int(sys.argv[1]))")
    monkeypatch.syspath_prepend(tmp_path)
    assert ChildProcess.python("leaver", 5).close(timeout=60) == 5


@pytest.mark.parametrize(("handler", "grace", "saves"), [("sleep 0.2; touch saved; exit", 60, True), ("", 0.1, False)])
def test_the_child_of_a_killed_parent_may_save_and_is_then_killed_with_its_own(tmp_path, handler, grace, saves):
    script = f"cd {tmp_path}; trap '{handler}' TERM; {WITH_A_HELPER}"
    with subprocess.Popen([sys.executable, "-c", PARENT, script, str(grace)], stdout=subprocess.PIPE) as parent:
        child, helper, fork = map(int, parent.stdout.readline().split())
        assert not is_gone(child)
        parent.kill()
    try:
        assert wait_for_orphans([parent.pid], 60)
        assert (tmp_path / "saved").exists() == saves and all_end(child, helper)
    finally:
        os.kill(fork, signal.SIGKILL)


def test_an_exit_is_described():
    assert [describe_exit(code) for code in (0, -11, -50)] == [
        "exited with code 0",
        "was killed by SIGSEGV",
        "was killed by signal 50",
    ]


@pytest.mark.parametrize(
    ("given", "rounds"), [({}, "10000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_openmp_spins_briefly_unless_the_user_says_how_it_waits(monkeypatch, given, rounds):
    monkeypatch.setattr(os, "environ", dict(given))
    limit_thread_spinning()
    assert os.environ.get("GOMP_SPINCOUNT") == rounds
