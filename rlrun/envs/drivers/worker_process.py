"""A process that holds several env copies, and may die or hang without taking the run with it."""

import contextlib
import mmap
import os
import pickle
import select
import signal
import tempfile
import time
from multiprocessing import Pipe
from typing import Any

from rlrun.envs.drivers.wire import decoded_steps, encoded
from rlrun.guards.diagnostics import EnvError
from rlrun.processes import ChildProcess, describe_exit

# Starting Python and importing a simulator may take far longer than a step.
START_TIMEOUT = 300.0
# What the process notes in shared memory before each request: the copy's number, and the time.
COPY = 0
SINCE = 1
IDLE = -1
Request = tuple[Any, str, Any]  # a copy's number, a call and its argument; for "steps", lists of numbers and actions


class WorkerProcess:
    """Requests wait in a queue, and go out in one message that gets one answer. See worker.py for the other end."""

    def __init__(self, make: bytes, timeout: float) -> None:
        self.timeout = timeout
        self.copies: set[int] = set()  # by their numbers
        self.failure: EnvError | None = None
        self.culprit: int | None = None  # the copy that it was serving when it failed
        self._queue: list[Request] = []
        self._sent: list[Request] = []  # and not yet answered
        self._sent_at = 0.0
        self._answers: dict[int, bytes] = {}
        self.steps: dict[int, tuple[Any, ...]] = {}  # results that came as PlainSteps, in place of answers
        self._pipe, theirs = Pipe()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(mmap.PAGESIZE)
            self._progress = memoryview(mmap.mmap(shared.fileno(), 0)).cast("d")
            self._progress[COPY] = IDLE
            # A fresh interpreter: a fork would inherit torch's threads and the run's lock, and
            # multiprocessing's spawn would run the user's script again.
            descriptors = [theirs.fileno(), shared.fileno()]
            self._process = ChildProcess.python(
                "rlrun.envs.drivers.worker",
                *descriptors,
                pass_fds=descriptors,
                env={"OMP_NUM_THREADS": "1", **os.environ},
            )
        self.pid = self._process.pid
        self._readable = select.poll()
        self._readable.register(self._pipe, select.POLLIN)
        self._pipe.send_bytes(make)

    def ask(self, copy: int, call: str, argument: Any = None) -> None:
        """Queue a request."""
        self._forget([copy])
        self._queue.append((copy, call, argument))

    def ask_steps(self, copies: list[int], actions: Any) -> None:
        """Queue a step of each of `copies`."""
        self._forget(copies)
        self._queue.append((copies, "steps", encoded(actions)))

    def _forget(self, copies: list[int]) -> None:
        """So that an answer from a round that a fault cut short is not taken for the next."""
        self.wait()
        if self._answers or self.steps:
            for copy in copies:
                self._answers.pop(copy, None)
                self.steps.pop(copy, None)

    def flush(self) -> None:
        """Send the queue, unless an answer is still awaited."""
        if self._queue and not (self._sent or self.failure):
            self._sent = self._queue
            self._queue = []
            self._sent_at = time.monotonic()
            with contextlib.suppress(OSError):  # a dead worker is reported when its answer is awaited
                self._pipe.send_bytes(pickle.dumps(self._sent))

    def answer(self, copy: int) -> Any:
        """To the copy's latest request, which must have been flushed."""
        self.wait()
        if copy not in self._answers:
            raise self._failure_for(copy)
        answer = pickle.loads(self._answers.pop(copy))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _failure_for(self, copy: int) -> EnvError:
        assert self.failure
        if self.culprit is None:  # it was killed between requests, and the first to notice takes the blame
            self.culprit = copy
        error = EnvError(*self.failure.args)
        error.caused_by = None if self.culprit == copy else self.culprit
        return error

    def wait(self) -> None:
        """For the answers to all that has been sent."""
        if not self._sent:
            return
        sent = self._sent
        self._sent = []
        timeout = START_TIMEOUT if any(call == "build" for _, call, _ in sent[-1:] + sent[:1]) else self.timeout
        try:
            # Each copy has the whole timeout, from when its turn came.
            while not self._readable.poll(1000 * min(max(self._left(timeout), 0), 3600)):
                if self._left(timeout) <= 0:
                    self._note(self._hung(timeout))
                    return
            answers, steps = pickle.loads(self._pipe.recv_bytes())
            self._answers.update(answers)
            self.steps.update(decoded_steps(steps))
        except (EOFError, OSError):
            self._note(self._died())

    def _left(self, timeout: float) -> float:
        return max(self._sent_at, self._progress[SINCE]) + timeout - time.monotonic()

    def _note(self, failure: EnvError) -> None:
        self.failure = failure
        self.culprit = int(self._progress[COPY]) if self._progress[COPY] in self.copies else None

    def _hung(self, timeout: float) -> EnvError:
        self._process.send_signal(signal.SIGUSR1)  # it answers with its stack, if it can still run Python
        stack = self._pipe.recv() if self._pipe.poll(2) else ""
        self._process.close()
        return EnvError(
            "worker_hung",
            f"the environment's process hung: it gave no answer within {timeout:g} s.",
            "Look for an endless loop or a blocking call; if it is just slow, raise env.timeout.",
            stack if isinstance(stack, str) else "",
        )

    def _died(self) -> EnvError:
        return EnvError(
            "worker_died",
            f"the environment's process died: it {describe_exit(self._process.wait(2) or 0)}.",
            "Look for a crash in native code, an exit call or a lack of memory. "
            "For a flaky simulator, set guards.on_env_fault=reset.",
        )

    def release(self, copy: int) -> None:
        """Close a copy, and with the last one the process."""
        self.copies.discard(copy)
        if self.copies:
            self._queue.append((copy, "close", None))  # not waited for, since another copy may be hanging
            return
        self._pipe.close()
        self._process.close(0.2 if self._sent or self.failure else 3 + 0.2 * len(self._queue))
