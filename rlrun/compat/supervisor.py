"""Runs one program and makes sure that nothing it starts is left behind, not even a daemon.

A process that leaves its group escapes a ChildProcess. Only Linux's `prctl`, which Python does not offer, has such
orphans adopted, and only /proc lists them. Elsewhere the program's process group alone is ended.

It is run as a script, by path, and imports only the standard library:

    supervisor.py LINK_FD ECHO PROGRAM [ARGUMENT ...]

The program inherits standard input and output. When it ends, when rlrun shuts the link or at ORPHAN_SIGNAL, the
supervisor kills the program's whole family and writes one JSON report to the link.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
from typing import Any

TAIL_BYTES = 8192
ORPHAN_SIGNAL = signal.SIGTERM if sys.platform == "win32" else signal.SIGALRM  # says that rlrun has died
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    """Set an option of this process, on Linux."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def children() -> list[int]:
    """This process's children, adopted ones included. Empty where there is no /proc."""
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else []:
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
    return found


def kill_family(program: subprocess.Popen[bytes]) -> None:
    """Kill the program and all that descends from it, and wait for them."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, signal.SIGKILL)
    program.kill()
    program.wait()
    # Those that left the process group come to us as their parents die, one generation at a time.
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in children():
                    os.kill(pid, signal.SIGKILL)
                os.waitpid(-1, 0)


class Output:
    """The program's standard error, drained so that it never blocks, with its end kept."""

    def __init__(self, fd: int, echo: bool) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.echo = echo
        self.tail = b""
        self.open = True

    def drain(self) -> None:
        """Read what has come."""
        with contextlib.suppress(OSError):
            chunk = os.read(self.fd, 1 << 20)
            self.open = bool(chunk)
            self.tail = (self.tail + chunk)[-TAIL_BYTES:]
            if self.echo:
                os.write(2, chunk)


def supervise(link: int, echo: bool, command: list[str]) -> dict[str, Any]:
    """Run the program to its end, and return the report."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    # A scheduler may signal every process of a job. rlrun decides when to stop, after its checkpoint.
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, ORPHAN_SIGNAL):
        signal.signal(number, lambda *_: None)
    try:
        program = subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        return {"unstarted": error.strerror}
    assert program.stderr is not None
    output = Output(program.stderr.fileno(), echo)
    # With our copies closed, each side sees the end of the pipe when the other closes it.
    os.close(0)
    os.close(1)
    try:
        while program.poll() is None:
            watched = [link, wake, output.fd] if output.open else [link, wake]
            poller = select.poll()
            for fd in watched:
                poller.register(fd, select.POLLIN)
            ready = dict(poller.poll())
            if link in ready or (wake in ready and ORPHAN_SIGNAL in os.read(wake, 512)):
                break
            if output.fd in ready:
                output.drain()
        status = program.poll()
    finally:
        kill_family(program)
    output.drain()
    return {"status": status, "output": output.tail.decode(errors="replace")}


if __name__ == "__main__":
    link_fd, echo_flag = map(int, sys.argv[1:3])
    report = supervise(link_fd, bool(echo_flag), sys.argv[3:])
    with contextlib.suppress(OSError), open(link_fd, "w") as link_file:
        json.dump(report, link_file)
