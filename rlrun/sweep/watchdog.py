"""Stops a sweep's jobs when the sweep's process dies without doing so, as after `kill -9`.

It runs as a script and reads lines of `+PID` and `-PID`, each the leader of a process group. The end of its
input means that the parent is gone.
"""

import contextlib
import os
import signal
import sys
import time


def kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def is_running(pid: int) -> bool:
    """An orphan that has exited stays a zombie in a container that has no init to collect it."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0] != "Z"
    return True


def main(grace_seconds: float) -> None:
    leaders: set[int] = set()
    for line in sys.stdin:
        (leaders.add if line.startswith("+") else leaders.discard)(int(line[1:]))
    for leader in leaders:
        with contextlib.suppress(OSError):
            os.kill(leader, signal.SIGTERM)
    deadline = time.monotonic() + grace_seconds
    while leaders:
        time.sleep(0.1)
        for leader in [pid for pid in leaders if time.monotonic() > deadline or not is_running(pid)]:
            kill_group(leader)
            leaders.remove(leader)


if __name__ == "__main__":
    main(float(sys.argv[1]))
