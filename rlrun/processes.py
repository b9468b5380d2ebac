"""Child processes: starting them, signalling them, and leaving none behind.

Each child leads a session of its own. So a terminal's Ctrl-C reaches the parent alone, which decides when its children
stop, and one signal to the child's process group ends all that the child has started.

A killed parent cannot clean up, and a child that hangs in native code cannot notice that it is an orphan. So while a
process has children, a small watchdog process watches it. The watchdog is this file, run as a script, which is why
only the standard library is imported at the top.
"""

import contextlib
import functools
import importlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import IO, Any, Protocol, Self

POLL_SECONDS = 0.02
WATCH_SECONDS = 0.2
_STREAMS = ("stdin", "stdout", "stderr")
_PRELOAD_VARIABLE = "RLRUN_FORK_SERVER_PRELOAD"


class Handle(Protocol):
    """The part of `subprocess.Popen` that a ChildProcess needs."""

    @property
    def pid(self) -> int:
        """The process's id."""

    def poll(self) -> int | None:
        """The exit code, once there is one."""


class ChildProcess:
    """A child that cannot outlive this process. Exit codes are negative for a signal, as in `subprocess`.

    If this process ends before it has called `close`, however it ends, the child gets `orphan_signal`. Its process
    group is killed as soon as it has exited, or `grace` seconds later.
    """

    def __init__(self, handle: Handle, grace: float = 0.0, orphan_signal: int = signal.SIGTERM) -> None:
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
    """multiprocessing's fork server, which starts Python modules without repeating their slow imports. For Linux.

    A `multiprocessing.Process` would run the caller's main script again, and share the one server with the caller's own
    processes. So requests go straight to a server object, which is private. An empty request comes first, and if that
    fails the server is not used. tests/sweep/test_fork_server.py holds it all to its effect.
    """

    origin: "ForkServer | None" = None  # the server of which this process is a copy

    def __init__(self, server: Any) -> None:
        server.ensure_running = lambda: None  # it would start another, without the preload
        self._server = server
        self._trial: _Copy | None = None

    @classmethod
    def start(cls, preload: str, env: Mapping[str, str], cwd: str) -> Self | None:
        """Start a server that calls the `module:function` `preload` with `env`, in `cwd`. None if it cannot start."""
        import multiprocessing.forkserver
        from unittest import mock

        server = multiprocessing.forkserver.ForkServer()
        server.set_forkserver_preload([__name__])
        variables = _with_module_path(env) | {_PRELOAD_VARIABLE: preload}
        method = multiprocessing.get_start_method(allow_none=True)
        try:
            with contextlib.chdir(cwd), mock.patch.dict(os.environ, variables, clear=True):
                server.ensure_running()
            self = cls(server)
            self._trial = _Copy(server, _do_nothing)
        except OSError:
            return None
        finally:
            multiprocessing.set_start_method(method, force=True)  # it stays the user's to choose
        return self

    @property
    def is_loading(self) -> bool:
        """Whether `python` would have to wait."""
        return self._trial is not None and self._trial.poll() is None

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
        """Start what `ChildProcess.python` would, or give None unless the server is ready. `top` knows it by `name`.

        `streams` are files for `stdin`, `stdout` and `stderr`. A copy runs Python's exit handlers. With `finalize` it
        also flushes the files that were left open and runs C's exit handlers, as an interpreter does, which is slower.
        """
        if self._trial and self._trial.poll() != 0:
            return None
        argv = [module, *map(str, arguments)]
        numbers = [_STREAMS.index(stream) for stream in streams]
        run = functools.partial(_run_module, argv, name, _with_module_path(env), cwd, numbers, finalize)
        try:
            return ChildProcess(_Copy(self._server, run, streams.values()), grace, orphan_signal)
        except (OSError, EOFError):
            return None

    def close(self) -> None:
        """End the server that `start` began. Close its children first, since it is what learns their exit codes."""
        os.kill(self._server._forkserver_pid, signal.SIGKILL)
        self._server._stop()


class _Copy:
    """A Handle on a copy of the server, which exits with what `run` returns. The server sends its pid, then that."""

    def __init__(self, server: Any, run: Callable[[int], int], files: Iterable[IO[bytes]] = ()) -> None:
        from multiprocessing.connection import Connection

        replies, request = server.connect_to_new_process([file.fileno() for file in files])
        self._replies = Connection(replies)
        self._code: int | None = None
        with open(request, "wb") as pipe:
            pickle.dump({}, pipe)  # what the copy is to take over from this process
            pickle.dump(SimpleNamespace(_bootstrap=run), pipe)

    @functools.cached_property
    def pid(self) -> int:
        return self._read()

    def poll(self) -> int | None:
        if self._code is None and self._replies.poll():
            pid = 0
            try:
                pid = self.pid
                self._code = self._read() if self._replies.poll() else None
            except EOFError:  # the server has died, so the code is unknown
                self._code = None if pid and is_running(pid) else 255
        if self._code is not None:
            self._replies.close()
        return self._code

    def _read(self) -> int:
        from multiprocessing import forkserver

        return forkserver.read_signed(self._replies.fileno())


def _do_nothing(_: int) -> int:
    return 0


def _become_fork_server(preload: str) -> None:
    """The server must outlive a signal to stop, to report how its children end, and hold none of the user's pipes."""
    os.setsid()
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    with open(os.devnull, "r+b") as null:
        for number in range(len(_STREAMS)):
            os.dup2(null.fileno(), number)
    module, _, function = preload.partition(":")
    try:
        getattr(importlib.import_module(module), function)()
    except ImportError as error:  # which multiprocessing would overlook
        raise SystemExit(1) from error
    if threading.active_count() > 1:
        os._exit(1)  # a copy could inherit a lock that nobody will release


def _run_module(
    argv: list[str], name: str, env: dict[str, str], cwd: str, streams: list[int], finalize: bool, _: int
) -> int:
    """Make this copy of the server what a new interpreter would be, and run the module."""
    import atexit
    import copy
    import ctypes
    import runpy
    import traceback
    from multiprocessing import forkserver

    ForkServer.origin = ForkServer(copy.copy(forkserver._forkserver))
    os.setsid()
    for number, descriptor in zip(streams, forkserver.get_inherited_fds() or (), strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write(name)
    sys.path.insert(0, os.getcwd())
    sys.argv = argv
    importlib.invalidate_caches()
    code: Any = 0
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals())
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as request:
        code = request.code or 0
    except BaseException as error:
        traceback.print_exc()
        code = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if not isinstance(code, int):  # as after sys.exit("why")
        print(code, file=sys.stderr)
        code = 1
    if finalize:
        ctypes.pythonapi.Py_Exit(code)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    return code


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
elif _PRELOAD_VARIABLE in os.environ:  # importing a module is all that multiprocessing's server does for us
    _become_fork_server(os.environ.pop(_PRELOAD_VARIABLE))
