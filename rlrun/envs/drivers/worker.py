"""The process behind a WorkerProcess."""

import contextlib
import faulthandler
import itertools
import mmap
import pickle
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from rlrun.envs.access import attribute, mask_method, packed, refuse_same_object, time_limit
from rlrun.envs.carried import CarriedState
from rlrun.envs.drivers.global_generators import GlobalGenerators
from rlrun.envs.drivers.wire import PlainSteps, decoded, split_result
from rlrun.envs.drivers.worker_process import COPY, IDLE, SINCE, Request
from rlrun.envs.layers import layers
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import as_env_error
from rlrun.processes import ignore_stop_signals
from rlrun.streams import survive_closed_output

Outcome = tuple[Any, Any, list[Any]]  # what step or reset returned, and then the copy's mask and agents


class Hosted:
    """One copy. It has global generators of its own, seeded at each reset, whichever copies share its process."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.masks = mask_method(env)
        self.has_agents = hasattr(env, "possible_agents")
        self.carried = CarriedState(env)
        self.generators = GlobalGenerators() if any(map(_may_draw_globally, layers(env))) else None

    def reset(self, seed: int) -> Outcome:
        """Begin an episode."""
        if self.generators:
            self.generators.seed(seed)
        self.carried.note_reset()
        return self._outcome(self.env.reset(seed=seed))

    def step(self, action: Any) -> Outcome:
        """Take one step."""
        if self.generators:
            self.generators.install()
        return self._outcome(self.env.step(action))

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """`function(env, *args)`."""
        if self.generators:
            self.generators.install()
        return function(self.env, *args)

    def _outcome(self, result: Any) -> Outcome:
        return result, self.masks() if self.masks else None, list(self.env.agents) if self.has_agents else []


def _answer(outcome: Outcome) -> tuple[Any, ...]:
    return *split_result(outcome[0]), *outcome[1:]


def _may_draw_globally(layer: Any) -> bool:
    """Gymnasium's envs do not, nor its wrappers, unless they call a function of the user's."""
    is_known = type(layer).__module__.partition(".")[0] in ("gymnasium", "ale_py")
    return not is_known or type(layer).__name__.startswith("Transform")


def serve(pipe: Connection, progress: "memoryview[float]") -> None:
    """Answer requests until the pipe closes, and note in `progress` which copy is being served."""
    make = pipe.recv_bytes()
    copies: dict[int, Hosted] = {}
    try:
        while True:
            answers = {}
            steps = PlainSteps()
            for copy, call, argument in _singly(pickle.loads(pipe.recv_bytes())):
                progress[SINCE] = time.monotonic()
                progress[COPY] = copy
                if call == "close":
                    _close(copies.pop(copy, None))
                    continue
                try:
                    if call != "step":
                        answers[copy] = pickle.dumps(_served(copies, make, copy, call, argument))
                        continue
                    hosted = copies[copy]
                    outcome = hosted.step(argument)
                    if hosted.masks or hosted.has_agents or not steps.add(copy, outcome[0]):
                        answers[copy] = pickle.dumps(_answer(outcome))
                except Exception as error:
                    answers[copy] = pickle.dumps(_worded(error, call, beside_others=bool(copies)))
            progress[COPY] = IDLE
            pipe.send_bytes(pickle.dumps((answers, steps.encoded())))
    finally:
        for hosted in copies.values():
            _close(hosted)


def _singly(requests: list[Request]) -> Iterator[Request]:
    for copy, call, argument in requests:
        if call == "steps":
            yield from zip(copy, itertools.repeat("step"), decoded(argument))
        else:
            yield copy, call, argument


def _worded(error: Exception, call: str, beside_others: bool) -> Exception:
    if call == "build" and beside_others:
        hint = "If the simulator allows only one copy in a process, set env.workers to env.num_envs."
        return EnvError("env_raised", f"a second copy in one process could not be built. {error}", hint)
    return error if isinstance(error, UsageError) and call in ("build", "apply") else as_env_error(error, call)


def _served(copies: dict[int, Hosted], make: bytes, copy: int, call: str, argument: Any) -> Any:
    if call == "reset":
        return _answer(copies[copy].reset(argument))
    if call == "apply":
        return packed(copies[copy].apply(*argument), "An async env's answer")
    if call == "carried":
        method, args = argument
        return getattr(copies[copy].carried, method)(*args)
    GlobalGenerators.put_aside()
    env = pickle.loads(make)()
    refuse_same_object([env, *(other.env for other in itertools.islice(copies.values(), 1))], "env.id")
    hosted = Hosted(env)
    facts = _facts(env)
    copies[copy] = hosted
    return facts | {"has_mask_method": hosted.masks is not None, "carries_state": bool(hosted.carried)}


def _close(hosted: Hosted | None) -> None:
    if hosted:
        GlobalGenerators.put_aside()
        with contextlib.suppress(Exception):
            hosted.env.close()


def _facts(env: Any) -> dict[str, Any]:
    if hasattr(env, "possible_agents"):
        agents = list(env.possible_agents)
        spaces = {name: {a: getattr(env, name)(a) for a in agents} for name in ("observation_space", "action_space")}
        return {"possible_agents": agents, **spaces}
    return {
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "delayed_rewards": attribute(env, "delayed_rewards"),
        "max_episode_steps": time_limit(env),
    }


def main() -> None:
    """The arguments are the descriptors of the pipe and of the shared memory."""
    pipe = Connection(int(sys.argv[1]))
    survive_closed_output()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    ignore_stop_signals()
    signal.signal(signal.SIGUSR1, lambda _, frame: pipe.send("".join(traceback.format_stack(frame))))
    with contextlib.suppress(EOFError, OSError):
        serve(pipe, memoryview(mmap.mmap(int(sys.argv[2]), 0)).cast("d"))


if __name__ == "__main__":
    main()
