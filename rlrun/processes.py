"""Child processes: starting them, signalling them, and leaving none behind.

Each child leads a session of its own. So a terminal's Ctrl-C reaches the parent alone, which decides when its children
stop, and one signal to the child's process group ends all that the child has started.

A killed parent cannot clean up, and a child that hangs in native code cannot notice that it is an orphan. So while a
process has children, a small watchdog process watches it. The watchdog is this file, run as a script, which is why
only the standard library is imported at the top.
"""

import atexit
import contextlib
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import IO, Any, Self

POLL_SECONDS = 0.02
WATCH_SECONDS = 0.2
_MAX_REQUEST_BYTES = 1 << 20


class ChildProcess:
    """A child that cannot outlive this process. Exit codes are negative for a signal, as in `subprocess`.

    If this process ends before it has called `close`, however it ends, the child gets `orphan_signal`. Its process
    group is killed as soon as it has exited, or `grace` seconds later.
    """

    def __init__(self, handle: "subprocess.Popen[bytes] | _Fork", grace: float, orphan_signal: int) -> None:
        self.pid = handle.pid
        self.stdin: IO[bytes] | None = getattr(handle, "stdin", None)
        self.stdout: IO[bytes] | None = getattr(handle, "stdout", None)
        self._handle = handle
        self._owner = os.getpid()
        self._closed = False
        _watchdog.add(self.pid, grace, orphan_signal)

    @classmethod
    def start(
        cls, command: Sequence[str], *, grace: float = 0.0, orphan_signal: int = signal.SIGTERM, **options: Any
    ) -> Self:
        """Start a program. `options` are those of `subprocess.Popen`, and its input is empty unless they give one."""
        options.setdefault("stdin", subprocess.DEVNULL)
        return cls(subprocess.Popen(command, start_new_session=True, **options), grace, orphan_signal)

    @classmethod
    def python(cls, module: str, *arguments: object, env: Mapping[str, str] | None = None, **options: Any) -> Self:
        """Start `python -m module` in a new interpreter, which finds the same modules as this one."""
        return cls.start([sys.executable, "-m", module, *map(str, arguments)], env=_with_module_path(env), **options)

    def poll(self) -> int | None:
        """The exit code, or None while the child runs."""
        return self._handle.poll()

    def wait(self, timeout: float = float("inf")) -> int | None:
        """The exit code, or None if the child still runs after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        pause = POLL_SECONDS / 32
        while (code := self.poll()) is None and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, POLL_SECONDS)
        return code

    def send_signal(self, number: int) -> None:
        """Signal the child itself, unless it has exited."""
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def close(self, timeout: float = 0.0) -> int | None:
        """Give the child `timeout` seconds to exit, kill what is left of its process group, and return its exit code.

        It may be called again. In a fork of the process that started the child, it does nothing.
        """
        if os.getpid() != self._owner:
            return None
        if not self._closed:
            try:
                self.wait(timeout)
            finally:
                self._closed = True
                self.send_signal(signal.SIGKILL)
                _kill_group(self.pid)
                self.wait()
                _watchdog.remove(self.pid)
                for pipe in filter(None, (self.stdin, self.stdout)):
                    with contextlib.suppress(OSError):
                        pipe.close()
        return self.poll()


class ForkServer:
    """A process that does slow imports once, and then forks to run a Python module for each request. For Linux.

    multiprocessing's fork server would run the caller's main script again, and be shared with the caller's own
    processes. This one ends when the last process that holds its socket has.
    """

    origin: "ForkServer | None" = None  # the server of which this process is a fork

    def __init__(self, requests: socket.socket, process: ChildProcess | None = None) -> None:
        self._requests = requests
        self._process = process

    @classmethod
    def start(cls, preload: str, *arguments: str, env: Mapping[str, str], cwd: str) -> Self:
        """Start a server that first calls the `module:function` `preload` with `arguments`."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        code = f"import sys, {__name__} as fork_server; fork_server.serve(*sys.argv[1:])"
        with theirs:
            process = ChildProcess.start(
                [sys.executable, "-c", code, str(theirs.fileno()), preload, *arguments],
                grace=float("inf"),  # the forks of a killed parent still need it
                orphan_signal=0,
                env=_with_module_path(env),
                cwd=cwd,
                pass_fds=[theirs.fileno()],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        return cls(ours, process)

    @property
    def is_loading(self) -> bool:
        """Whether `python` would have to wait. The server shuts its side of the socket when it is ready, or dead."""
        return _received(self._requests) is None

    def python(
        self,
        module: str,
        *arguments: object,
        name: str,
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
        finalize: bool = False,
        grace: float = 0.0,
        orphan_signal: int = signal.SIGTERM,
        **streams: IO[bytes],
    ) -> ChildProcess | None:
        """Start what `ChildProcess.python` would, or give None if the server has died. `top` knows it by `name`.

        `streams` are files for `stdin`, `stdout` and `stderr`. Without `finalize`, a fork that succeeds leaves after
        Python's exit handlers, and so flushes no file that was left open. Tearing down torch would take a second.
        """
        request = {
            "argv": [module, *map(str, arguments)],
            "name": name,
            "env": _with_module_path(env),
            "cwd": cwd,
            "finalize": finalize,
            "streams": [("stdin", "stdout", "stderr").index(stream) for stream in streams],
        }
        replies, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        files = [theirs.fileno(), self._requests.fileno(), *(file.fileno() for file in streams.values())]
        with contextlib.suppress(OSError):
            with theirs:
                socket.send_fds(self._requests, [json.dumps(request).encode()], files)
            if pid := replies.recv(32):
                return ChildProcess(_Fork(int(pid), replies), grace, orphan_signal)
        replies.close()
        return None

    def close(self) -> None:
        """End the server that `start` began. Close its forks first, since it is what learns their exit codes."""
        self._requests.close()
        if self._process:
            self._process.close()


class _Fork:
    """As much of a `subprocess.Popen` as a ChildProcess needs. The server sends the exit code to `replies`."""

    def __init__(self, pid: int, replies: socket.socket) -> None:
        self.pid = pid
        self._replies = replies
        self._code: int | None = None

    def poll(self) -> int | None:
        if self._code is None:
            reply = _received(self._replies)
            if reply or (reply == b"" and not is_running(self.pid)):
                self._code = int(reply or 255)  # a server that has died leaves the code unknown
                self._replies.close()
        return self._code


def _received(channel: socket.socket) -> bytes | None:
    """The next short message: None if none has come yet, and empty if none will."""
    try:
        return channel.recv(32, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except ConnectionResetError:
        return b""


def serve(descriptor: str, preload: str, *arguments: str) -> None:
    """The program of a fork server. In each fork it goes on to do what a new interpreter would."""
    # A scheduler signals every process of a job, and the server has to report how its forks end.
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    last_handler = contextlib.ExitStack()
    atexit.register(last_handler.close)
    module, _, function = preload.partition(":")
    getattr(importlib.import_module(module), function)(*arguments)
    if threading.active_count() > 1:
        os._exit(1)  # a fork could inherit a lock that nobody will release
    request, (requests, *files) = _fork_on_request(socket.socket(fileno=int(descriptor)))

    os.setsid()
    os.set_inheritable(requests, False)
    ForkServer.origin = ForkServer(socket.socket(fileno=requests))
    for stream, file in zip(request["streams"], files, strict=True):
        os.dup2(file, stream)
        os.close(file)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write(request["name"])
    sys.path.insert(0, os.getcwd())
    sys.argv = request["argv"]
    importlib.invalidate_caches()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals())
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        if leaving.code:
            raise
    if not request["finalize"]:
        last_handler.callback(os._exit, 0)
        last_handler.callback(sys.stdout.flush)


def _fork_on_request(requests: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Returns in each fork, with its request and its files. The server tells the sender the pid and the exit code."""
    requests.shutdown(socket.SHUT_WR)
    forks: dict[int, socket.socket] = {}
    while True:
        for pid in list(forks):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with forks.pop(pid) as replies, contextlib.suppress(OSError):
                    replies.send(b"%d" % os.waitstatus_to_exitcode(status))
        if not select.select([requests], [], [], POLL_SECONDS)[0]:
            continue
        request, files, _, _ = socket.recv_fds(requests, _MAX_REQUEST_BYTES, 5)
        if not request:
            os._exit(0)
        replies = socket.socket(fileno=files.pop(0))
        if not (pid := os.fork()):
            for channel in (requests, replies, *forks.values()):
                channel.close()
            return json.loads(request), files
        forks[pid] = replies
        for file in files:
            os.close(file)
        with contextlib.suppress(OSError):
            replies.send(b"%d" % pid)


def _with_module_path(env: Mapping[str, str] | None) -> dict[str, str]:
    return {**(os.environ if env is None else env), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def describe_exit(code: int) -> str:
    """How a process ended, as in "exited with code 1" or "was killed by SIGSEGV"."""
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {next((known.name for known in signal.Signals if known == -code), f'signal {-code}')}"


def stop_signals() -> list[int]:
    """The signals that ask for a stop. A hangup does, unless `nohup` has it ignored."""
    hangup = getattr(signal, "SIGHUP", None)
    heeded = [hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *heeded]


def ignore_stop_signals() -> None:
    """For a child that its parent needs in order to save: a scheduler signals every process of a job at once."""
    for number in stop_signals():
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, programs that the child starts do not inherit it


def limit_thread_spinning() -> None:
    """Have idle OpenMP threads sleep soon, unless the user has said how they wait. Call it before torch is imported.

    By default they spin for milliseconds between operations, which on a shared core makes a run many times slower.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # GNU's runtime counts rounds
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # LLVM's and Intel's count milliseconds


def wait_for_orphans(parents: Collection[int], timeout: float) -> bool:
    """Wait until the children of the dead processes `parents` have ended too, and return whether they have."""
    import psutil

    wanted = {(__file__, str(pid)) for pid in parents}
    found = psutil.process_iter(["cmdline"]) if wanted else ()
    watchdogs = [process.pid for process in found if tuple(process.info["cmdline"] or ())[-2:] in wanted]
    deadline = time.monotonic() + timeout
    while any(map(is_running, watchdogs)):
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def _kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def is_running(pid: int) -> bool:
    """Whether a process is alive. An orphan that has exited stays a zombie where there is no init to collect it."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0] != "Z"
    return True


class _Watchdog:
    """The parent's end of its watchdog, which runs from the first child's start until the last one is closed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._owner = os.getpid()
        self._children: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, pid: int, grace: float, orphan_signal: int) -> None:
        with self._lock:
            if self._process is None or self._owner != os.getpid():  # a fork needs a watchdog of its own
                self._owner = os.getpid()
                self._children = set()
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", __file__, str(self._owner)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
            self._children.add(pid)
            self._tell(f"{pid} {grace} {int(orphan_signal)}")

    def remove(self, pid: int) -> None:
        with self._lock:
            self._children.discard(pid)
            self._tell(str(pid))
            if self._process and not self._children:
                with self._process as process:
                    self._process = None
                    process.kill()

    def _tell(self, line: str) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(f"{line}\n".encode())


_watchdog = _Watchdog()


def _watch(parent: int) -> None:
    """The watchdog. A line `PID GRACE SIGNAL` on its input adds a child of `parent`, and a line `PID` removes it."""
    for number in (*stop_signals(), signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    children: dict[int, list[bytes]] = {}
    with open(0, "rb", buffering=0) as lines:
        while True:
            # A fork of the parent may keep the pipe open, so its end is not the only sign.
            orphaned = os.getppid() != parent
            if select.select([lines], [], [], 0 if orphaned else WATCH_SECONDS)[0]:
                if not (words := lines.readline().split()):
                    break
                if words[1:]:
                    children[int(words[0])] = words[1:]
                else:
                    children.pop(int(words[0]), None)
            elif orphaned:
                break
    deadlines = {}
    for pid, (grace, orphan_signal) in children.items():
        deadlines[pid] = time.monotonic() + float(grace)
        with contextlib.suppress(OSError):
            os.kill(pid, int(orphan_signal))
    while deadlines:
        time.sleep(POLL_SECONDS)
        for pid in [pid for pid, deadline in deadlines.items() if time.monotonic() > deadline or not is_running(pid)]:
            _kill_group(pid)
            del deadlines[pid]


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
