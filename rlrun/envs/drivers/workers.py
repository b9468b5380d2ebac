"""Env copies in worker processes, several to a process."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from rlrun.config.resources import allowed_cores, confine, require_posix
from rlrun.envs.access import unpacked
from rlrun.envs.drivers.base import Make
from rlrun.envs.drivers.local import LocalDriver
from rlrun.envs.drivers.wire import decoded
from rlrun.envs.drivers.worker_process import WorkerProcess
from rlrun.envs.episode_log import SubEnv
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError


class WorkerDriver(LocalDriver):
    """Its copies are RemoteEnvs. When a process dies or hangs, the copy that it was serving answers for that."""

    parallel = True
    make: "Workers"

    def _send(self, actions: Any, active: Sequence[int]) -> dict[int, Exception]:
        self.make.step(self.copies, actions, active)
        return {}

    def _track(self, env: Any) -> Any:
        return RemoteCarriedState(env)

    def _is_broken(self, index: int) -> bool:
        return self.copies[index].env.process.failure is not None

    def _fail(self, index: int, error: BaseException) -> None:
        if getattr(error, "caused_by", None) is None:
            super()._fail(index, error)
        elif self.faults.max_resets:  # otherwise the culprit's turn in this step is still to come, and stops the run
            self._drop_step(index)

    def blame(self, index: int, error: BaseException, call: str) -> None:
        culprit = getattr(error, "caused_by", None)
        if culprit is None:
            super().blame(index, error, call)
        elif not self.faults.max_resets:
            numbers = [copy.env.number for copy in self.copies]
            super().blame(numbers.index(culprit) if culprit in numbers else index, error, call)


class Workers:
    """Each call builds a copy in one of at most `size` processes. `shared` says that a run's copies share them."""

    def __init__(self, make: Make, timeout: float, size: int, shared: bool = False) -> None:
        require_posix("env.vectorization=async", "set env.vectorization=sync")
        self.timeout = timeout
        self.size = size
        self.shared = shared
        self.processes: list[WorkerProcess] = []
        self.queued = False  # some process has requests that are not sent yet
        self._make = cloudpickle.dumps(make)
        self._numbers = itertools.count()

    def __call__(self) -> "RemoteEnv":
        self.processes = [process for process in self.processes if process.copies and not process.failure]
        if len(self.processes) < self.size:
            self.processes.append(WorkerProcess(self._make, self.timeout))
            self._deal_cores()
        return RemoteEnv(self, min(self.processes, key=lambda process: len(process.copies)), next(self._numbers))

    def _deal_cores(self) -> None:
        """Linux tends to wake them all on one core, where they would take turns."""
        cores = allowed_cores()
        count = len(self.processes)
        if self.shared and self.size <= len(cores):
            for index, process in enumerate(self.processes):
                confine(process.pid, cores[index::count])

    def step(self, copies: Sequence[SubEnv], actions: Any, rows: Sequence[int]) -> None:
        """Step these rows' copies, with one request to each process. Their `step_wait` then has the results."""
        shares: dict[WorkerProcess, tuple[list[int], list[int]]] = {}
        for row in rows:
            env = copies[row].env
            numbers, own = shares.get(env.process) or shares.setdefault(env.process, ([], []))
            numbers.append(env.number)
            own.append(row)
        for process, (numbers, own) in shares.items():
            share = actions.take(own, 0) if type(actions) is np.ndarray else [actions[row] for row in own]
            process.ask_steps(numbers, share)
        self.flush()
        # The last to start is likely the last to end. Waking for an earlier one would take a core from it.
        for process in reversed(shares):
            process.wait()

    def flush(self) -> None:
        """Set all processes to work before any is waited for."""
        self.queued = False
        for process in self.processes:
            process.flush()


class RemoteEnv:
    """Offers the env's spaces, `reset` and `step_wait`."""

    def __init__(self, workers: Workers, process: WorkerProcess, number: int) -> None:
        self.number = number
        self.agents: list[Any] = []
        self._workers = workers
        self.process = process
        self._facts: dict[str, Any] | None = None
        self._unbuilt: Exception | None = None  # why it could not be built, which its process says only once
        self._mask: Any = None
        self._closed = False
        process.copies.add(number)
        process.ask(number, "build")
        workers.queued = True

    def __getattr__(self, name: str) -> Any:
        """Spaces and other fixed facts. They are awaited at first use, so that all copies start together."""
        facts = {} if name.startswith("_") or name == "get_wrapper_attr" else self._started()
        if name == "action_masks" and facts.get("has_mask_method"):
            return lambda: self._mask
        if name in ("observation_space", "action_space") and "possible_agents" in facts:
            return facts[name].__getitem__
        if name not in facts:
            raise AttributeError(name)
        return facts[name]

    def _started(self) -> dict[str, Any]:
        if self._unbuilt:
            raise self._unbuilt
        if self._facts is None:
            try:
                self._facts = self._answer()
            except Exception as error:
                self._unbuilt = error
                raise
        return self._facts

    def reset(self, seed: int) -> Any:
        """What the env's reset returns."""
        self._ask("reset", seed)
        return self._result()

    def step_wait(self) -> Any:
        """What the step returns that `Workers.step` has asked for."""
        steps = self.process.steps
        if self.number not in steps:
            self._flush()
            self.process.wait()
        return steps.pop(self.number, None) or self._result()

    def _result(self) -> Any:
        first, rest, self._mask, self.agents = self._answer()
        return decoded(first) if rest is None else (decoded(first), *rest)

    def apply_remotely(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(env, *args)`, run by the worker."""
        self._ask("apply", (function, args))
        return unpacked(self._answer())

    def ask_carried(self, method: str, *args: Any) -> Any:
        """Call a method of the copy's CarriedState."""
        self._ask("carried", (method, args))
        return self._answer()

    def _ask(self, call: str, argument: Any) -> None:
        self._started()
        self.process.ask(self.number, call, argument)
        self._workers.queued = True

    def _answer(self) -> Any:
        self._flush()
        return self.process.answer(self.number)

    def _flush(self) -> None:
        if self._workers.queued:
            self._workers.flush()

    def close(self) -> None:
        """Close the env, and its process with the last one."""
        if not self._closed:
            self._closed = True
            self.process.release(self.number)


class RemoteCarriedState:
    """Stands for a CarriedState in a worker."""

    def __init__(self, env: RemoteEnv) -> None:
        self.env = env

    def note_reset(self) -> None:
        """The worker does that itself."""

    def state_dict(self) -> dict[str, Any]:
        """Empty if the process has died, which its next step reports."""
        with contextlib.suppress(EnvError, UsageError):
            return dict(self.env.ask_carried("state_dict")) if self.env.carries_state else {}
        return {}

    def restore(self, texts: Mapping[str, str]) -> list[str]:
        """As `CarriedState.restore`."""
        return list(self.env.ask_carried("restore", texts))
