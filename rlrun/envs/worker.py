"""The process behind a RemoteEnv."""

import contextlib
import faulthandler
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from rlrun.envs.access import attribute, mask_method, packed, time_limit
from rlrun.envs.info import number
from rlrun.envs.wrappers.watch import OWN_SCORE
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError
from rlrun.guards.values import as_env_error
from rlrun.streams import survive_closed_output


def serve(pipe: Connection) -> None:
    try:
        env = pickle.loads(pipe.recv_bytes())()
    except UsageError as error:
        pipe.send(error)
        return
    masks, has_agents = mask_method(env), hasattr(env, "possible_agents")
    pipe.send(_facts(env) | {"has_mask_method": callable(masks)})
    with contextlib.closing(env) if hasattr(env, "close") else contextlib.nullcontext():
        while True:
            call, argument = pipe.recv()
            if call == "apply":
                pipe.send(_applied(env, *argument))
                continue
            try:
                if call == "reset":
                    random.seed(argument)
                    np.random.seed(argument)
                result = env.reset(seed=argument) if call == "reset" else env.step(argument)
                extras = (masks() if callable(masks) else None, list(env.agents) if has_agents else [])
                answer = pickle.dumps((_portable(result), *extras))
            except Exception as error:
                answer = pickle.dumps(as_env_error(error, call))
            pipe.send_bytes(answer)


def _applied(env: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> bytes | Exception:
    try:
        return packed(function(env, *args), "An async env's answer")
    except (EnvError, UsageError) as error:
        return error


def _portable(result: Any) -> Any:
    has_info = isinstance(result, tuple | list) and len(result) > 1 and isinstance(result[-1], dict)
    return (*result[:-1], _needed(result[-1])) if has_info else result


def _needed(info: dict[Any, Any]) -> dict[Any, Any]:
    """An info without what rlrun does not read, such as handles that cannot leave the process."""
    kept = {}
    for key, value in info.items():
        if key in ("action_mask", "episode_rewards", OWN_SCORE):
            kept[key] = value
        elif isinstance(value, dict):
            if nested := _needed(value):
                kept[key] = nested
        elif (plain := number(value)) is not None:
            kept[key] = plain
    return kept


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


def _follow(parent: int) -> None:
    """Leave with the run, even when that is killed while the env hangs."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    survive_closed_output()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    # A scheduler signals every process of a job; the run still needs this one to finish its iteration.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGUSR1, lambda _, frame: pipe.send("".join(traceback.format_stack(frame))))
    threading.Thread(target=_follow, args=(int(sys.argv[2]),), daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        serve(pipe)


if __name__ == "__main__":
    main()
