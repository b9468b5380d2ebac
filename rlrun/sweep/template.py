"""A process that imports what every run needs, then starts jobs as copies of itself. templates.py talks to it.

It imports none of the user's code, touches no GPU and starts none of torch's threads, which a copy would lack.
"""

import importlib
import os
import runpy
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from rlrun.runs import wandb_tracker
from rlrun.runs.forked import name_process


def _serve(channel: Connection) -> dict[str, Any]:
    """Answers each request with the job's pid, or None. Returns only in a job."""
    channel.send("ready")
    while True:
        request = channel.recv()
        started, announce = os.pipe()
        if not (between := os.fork()):
            # This one ends at once, which makes the job a child of the sweep, as a fresh process would be.
            if os.fork():
                os._exit(0)
            channel.close()
            os.close(started)
            _move_in(request)
            with open(announce, "w") as pipe:
                pipe.write(str(os.getpid()))
            return request
        os.close(announce)
        os.waitpid(between, 0)
        with open(started) as pipe:
            pid = pipe.read()
        channel.send(int(pid) if pid else None)


def _move_in(request: dict[str, Any]) -> None:
    os.setsid()
    os.chdir(request["cwd"])
    os.sched_setaffinity(0, request["cores"])
    with open(request["log"], "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    name_process(request["name"])
    importlib.invalidate_caches()


def main() -> None:
    channel, tracked = Connection(int(sys.argv[1])), "wandb" in sys.argv[2:]
    from rlrun.sweep import preload

    preload.preload(tracked)
    if threading.active_count() > 1:
        return  # a copy could inherit a lock that nobody will release
    request = _serve(channel)
    preload.reseed()
    if tracked:
        wandb_tracker.fork_next_worker()
    sys.argv[1:] = request["arguments"]
    runpy.run_module("rlrun", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
