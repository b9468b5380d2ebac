"""Plays `python -m rlrun` for a job, in milliseconds and without torch. `env.kwargs.do` is its script.

conftest.py makes it the `__main__` of a package that shadows rlrun in a test's working directory. It keeps
to what a run promises a sweep, and notes each start in starts.jsonl. test_real_jobs.py runs real ones.
"""

import atexit
import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def note(name, **facts):
    with open(name, "a") as file:
        file.write(json.dumps(facts) + "\n")


def read_settings(argv):
    resumed = argv[0] == "resume"
    settings = json.loads(Path(argv[1], "run.json").read_text())["settings"] if resumed else {}
    for line in argv[2:] if resumed else argv:
        key, _, value = line.partition("=")
        settings[key.lstrip("+")] = value.strip("'")
    return settings, resumed


def note_config(argv):
    """Note all that a real job composes its config from, and then do to the config files what after.sh says."""
    note("configs.jsonl", argv=argv, variables={name: text for name, text in os.environ.items() if "PINNED" in name})
    subprocess.run(["sh", "after.sh"], check=True)


def play(argv):
    if Path("after.sh").exists():
        note_config(argv)
    settings, resumed = read_settings(argv)
    folder = Path(settings["hydra.run.dir"])
    script = settings.get("env.kwargs.do", "finish")
    total = int(settings.get("total_steps", 200_000))

    def end(status, code, steps=1, **more):
        draft = folder / "draft"
        draft.write_text(json.dumps({"format": 3, "status": status, "steps": steps, "settings": settings, **more}))
        draft.replace(folder / "run.json")
        if code is not None:
            note("ends.jsonl", job=folder.name, time=time.time())
            sys.exit(code)

    if script == "wait_once":
        script = "finish" if Path("starts.jsonl").exists() else "wait"
    if not resumed and (folder / "config.yaml").exists():
        print("Error: A run would overwrite config.yaml.", file=sys.stderr)
        sys.exit(2)
    if script == "refuse":
        print("Error: There is no env Nope-v0.", file=sys.stderr)
        sys.exit(2)
    folder.mkdir(parents=True, exist_ok=True)
    for number in (signal.SIGINT, signal.SIGTERM):
        stop = signal.SIG_IGN if script == "hang" else lambda number, _: end("interrupted", 128 + number)
        signal.signal(number, stop)
    end("running", None)
    (folder / "config.yaml").write_text(f"total_steps: {total}")
    (folder / "metrics.jsonl").write_text('{"step": 1234, "train/return": 56.5}\n{"step": 2')
    helper = subprocess.Popen(["sleep", "60"])  # an async env's worker, which the job never cleans up
    time.sleep(0.02)
    note(
        "starts.jsonl",
        job=folder.name,
        time=time.time(),
        resumed=resumed,
        settings=settings,
        pids=[os.getpid(), helper.pid],
        parent=os.getppid(),
        forked="fork_server" in sys.orig_argv[2],
        cores=sorted(os.sched_getaffinity(0)),
        gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
        threads=os.environ["OMP_NUM_THREADS"],
    )
    rate = float(settings.get("optim.lr", settings.get("env.kwargs.default_rate", 1e-3)))
    if not resumed:
        if script == "fault" or rate > 0.1:
            end(
                "failed",
                3,
                fault={
                    "code": "nan",
                    "message": "The reward is NaN.",
                    "hint": "Check the env.",
                    "source": "env",
                },
            )
        if script == "raise":
            end("failed", 1, error="RuntimeError: the disk is on fire")
        if script in ("exit0", "exit7"):
            os._exit(int(script[-1]))
        if script == "give_up":
            atexit.register(print, "atexit ran")
            sys.exit("The simulator has no licence")
        if script == "unsent":
            print("wandb did not get all of the run. Upload the rest: wandb sync s/wandb --include-online")
        if script == "kill_tracked":
            from rlrun.runs.loggers.wandb_client import WandbClient

            unset = dict.fromkeys(["project", "entity", "group", "name"])
            place = Path(settings["logger.dir"])
            WandbClient(mode="offline", directory=place, run_id="a", tags=[], config={}, resumed=False, **unset)
        if script in ("kill", "kill_tracked"):
            os.kill(os.getpid(), signal.SIGKILL)
        if script == "kill_parent":
            os.kill(os.getppid(), signal.SIGKILL)
        if script == "timeout":
            end("timed_out", 0, eval={"mean_return": 1.0})
        time.sleep({"wait": 60, "hang": 60, "kill_parent": 60, "slow": 0.6, "brief": 0.1}.get(script, 0))
    result = {"mean_return": -abs(math.log10(rate) + 3), "std_return": 0.01, "episodes": 20, "info": {"cost": rate}}
    validation = {**result, "mean_return": rate} if settings.get("env") == "portfolio" else result
    metric = {"name": settings.get("eval.metric", "eval/return"), "value": rate}
    end("finished", 0, total, eval=result, eval_metric=metric, validation=validation)


if __name__ == "__main__":
    if "-m" in sys.argv[1:] or Path(*sys.argv[2:3], "sweep.json").exists():
        from rlrun.cli.main import run

        run()
    else:
        play(sys.argv[1:])
