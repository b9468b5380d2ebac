"""An env in a process of its own, which may die or hang without taking the run with it."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from typing import Any

import cloudpickle

from rlrun.config.platforms import require_posix
from rlrun.envs.access import unpacked
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError

# Starting Python and importing a simulator may take far longer than a step.
START_TIMEOUT = 300.0


class RemoteEnv:
    """Offers the env's spaces, `reset`, `step_async` and `step_wait`. See worker.py for the other end."""

    def __init__(self, make: Callable[[], Any], timeout: float) -> None:
        require_posix("env.vectorization=async", "set env.vectorization=sync")
        self.timeout, self.broken = timeout, False
        self.agents: list[Any] = []
        self._facts: dict[str, Any] | None = None
        self._mask: Any = None
        self._pending = False
        self._pipe, theirs = Pipe()
        # A fresh interpreter: a fork would inherit torch's threads and the run's lock, and
        # multiprocessing's spawn would run the user's script again.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "rlrun.envs.worker", str(theirs.fileno()), str(os.getpid())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            env={"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        theirs.close()
        self._pipe.send_bytes(cloudpickle.dumps(make))

    def __getattr__(self, name: str) -> Any:
        """Spaces and other fixed facts. They are awaited at first use, so that all copies start together."""
        facts = {} if name.startswith("_") else self._started()
        if name == "action_masks" and facts.get("has_mask_method"):
            return lambda: self._mask
        if name in ("observation_space", "action_space") and "possible_agents" in facts:
            return facts[name].__getitem__
        if name not in facts:
            raise AttributeError(name)
        return facts[name]

    def _started(self) -> dict[str, Any]:
        if self._facts is None:
            self._facts = self._receive(START_TIMEOUT)
        return self._facts

    def reset(self, seed: int) -> Any:
        self._send("reset", seed)
        return self.step_wait()

    def step_async(self, action: Any) -> None:
        self._send("step", action)

    def step_wait(self) -> Any:
        self._pending = False
        result, self._mask, self.agents = self._receive(self.timeout)
        return result

    def apply_remotely(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(env, *args)`, run by the worker."""
        if self.broken:
            raise self._died()
        self._send("apply", (function, args))
        self._pending = False
        return unpacked(self._receive(self.timeout))

    def _send(self, call: str, argument: Any) -> None:
        self._started()
        if self._pending:  # another copy's fault cut the last round short
            with contextlib.suppress(EnvError):
                self.step_wait()
        self._pending = True
        with contextlib.suppress(OSError):  # a dead worker is reported when its answer is awaited
            self._pipe.send((call, argument))

    def _receive(self, timeout: float) -> Any:
        try:
            if not self._pipe.poll(timeout):
                raise self._hung(timeout)
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise self._died() from error
        if isinstance(answer, EnvError | UsageError):
            raise answer
        return answer

    def _hung(self, timeout: float) -> EnvError:
        self.broken = True
        self._process.send_signal(signal.SIGUSR1)  # it answers with its stack, if it can still run Python
        stack = self._pipe.recv() if self._pipe.poll(2) else ""
        self._process.kill()
        return EnvError(
            "worker_hung",
            f"the environment's process hung: it gave no answer within {timeout:g} s.",
            "Look for an endless loop or a blocking call; if it is just slow, raise env.timeout.",
            stack if isinstance(stack, str) else "",
        )

    def _died(self) -> EnvError:
        self.broken = True
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        code = self._process.returncode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        return EnvError(
            "worker_died",
            f"the environment's process died: it {how}.",
            "Look for a crash in native code, an exit call or a lack of memory. "
            "For a flaky simulator, set guards.on_env_fault=reset.",
        )

    def close(self) -> None:
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2 if self._pending or self.broken else 3)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
