"""Jobs that begin as copies of the fork server must be as good as fresh processes."""

import contextlib
import json
import subprocess
import sys
import time

import psutil
import pytest

import rlrun
from tests.runs.wandb_mock import read_offline
from tests.sweep.test_real_jobs import TINY, same_weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the fork server")

# As it is imported it notes what it finds, spoils the config file, and leaves a file unflushed in Python and one in C.
WITNESS = """
import atexit, ctypes, json, multiprocessing, os, sys
import gymnasium, psutil

facts = {"cmdline": psutil.Process().cmdline(), "pid": os.getpid(), "session": os.getsid(0)}
facts |= {"leak": os.environ.get("LEAK"), "argv": sys.argv, "name": psutil.Process().name()}
facts["start"] = multiprocessing.get_start_method(allow_none=True)
os.environ["LEAK"] = "1"
open("mine.yaml", "w").write("optim: [")
file = open("python.jsonl", "a")
file.write(json.dumps(facts) + "\\n")
atexit.register(print, "atexit ran")
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
libc.fputs(b"1\\n", ctypes.c_void_p(libc.fopen(b"c.jsonl", b"a")))

def make():
    return gymnasium.make("CartPole-v1")
"""


def test_jobs_share_one_import_and_nothing_else(real):
    (real.root / "witness.py").write_text(WITNESS)
    (real.root / "mine.yaml").write_text("env: {id: ./witness.py:make}")
    assert real.run("--config", "mine.yaml", "seed=0,1", "sweep.devices=1", "trainer.backend=torch", *TINY) == 0
    first, second = notes = real.notes("python")
    assert first["cmdline"] == second["cmdline"] and "fork_server" in first["cmdline"][2]
    assert first["pid"] != second["pid"]
    for number, note in enumerate(notes):
        assert (note["session"], note["leak"], note["start"]) == (note["pid"], None, None)
        assert f"seed={number}" in note["argv"] and note["name"] == f"rlrun-job-{number}"
        assert (real.folder / f"logs/{number}.log").read_text().endswith("atexit ran\n")
    assert real.notes("c") == [1, 1]
    assert sorted(run.info["display_name"] for run in read_offline(real.folder)) == ["seed=0", "seed=1"]
    assert not real.survivors()


@pytest.mark.slow
def test_a_job_of_built_in_parts_takes_its_wandb_client_from_the_server_too(real):
    sweep = real.spawn("trainer.backend=torch", *TINY)
    names = set()
    while sweep.poll() is None:
        with contextlib.suppress(psutil.Error):
            servers = psutil.Process(sweep.pid).children()
            names |= {copy.name().rstrip("0123456789") for server in servers for copy in server.children()}
        time.sleep(0.05)
    assert sweep.returncode == 0 and {"rlrun-job-", "wandb-"} <= names
    assert [run.exit_code for run in read_offline(real.folder)] == [0]


def test_a_script_that_starts_a_sweep_runs_once_and_keeps_its_choice_of_start_method(bench):
    (bench.root / "script.py").write_text(
        "import multiprocessing\n"
        "from rlrun.cli.main import main\n"
        "open('script.jsonl', 'a').write('1\\n')\n"
        "assert main(['-m', 'env.kwargs.do=finish,give_up', 'hydra.sweep.dir=s']) == 1\n"
        "multiprocessing.set_start_method('spawn')\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert bench.notes("script") == [1] and [note["forked"] for note in bench.notes()] == [True, True]
    assert (bench.folder / "logs/1.log").read_text() == "The simulator has no licence\natexit ran\n"


def preload_with(bench, code):
    (bench.root / "rlrun/sweep/preload.py").write_text(f"def preload(*_):\n    {code}\n")


@pytest.mark.parametrize(
    "code",
    [
        "raise ImportError",
        "import os; os.abort()",
        "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
    ],
)
def test_without_a_sound_server_jobs_start_afresh(bench, code):
    preload_with(bench, code)
    assert bench.run("seed=0,1") == 0
    assert [note["forked"] for note in bench.notes()] == [False, False]


def test_jobs_with_variables_of_their_own_start_afresh(bench):
    assert bench.run("+hydra.job.env_set.OMP_NUM_THREADS=3") == 0
    assert [note["forked"] for note in bench.notes()] == [False]


def test_a_job_outlives_its_server_and_later_ones_start_afresh(bench):
    sweep = bench.spawn("seed=0,1", "sweep.devices=1", "env.kwargs.do=slow", "logger=none")
    bench.wait_until(bench.notes)
    children = psutil.Process(sweep.pid).children()
    (server,) = [process for process in children if "fork_server" in process.cmdline()[2]]
    server.kill()
    assert sweep.wait() == 0
    assert [note["forked"] for note in bench.notes()] == [True, False] and bench.statuses() == ["finished", "finished"]


def test_a_stop_while_the_server_loads_leaves_the_jobs_queued(bench):
    preload_with(bench, "import time; open('loading', 'w').close(); time.sleep(60)")
    sweep = bench.spawn("seed=0,1")
    bench.wait_until((bench.root / "loading").exists)
    sweep.terminate()
    assert (sweep.wait(), bench.statuses()) == (143, ["queued", "queued"])
    bench.wait_until(lambda: not bench.survivors(), 10)


@pytest.mark.slow
def test_a_job_with_two_threads_ends_with_the_weights_of_a_run_alone(real):
    settings = ["model=graph_attn", "env.num_nodes=6", "total_steps=2000", "trainer.threads=2", "logger=none"]
    assert real.run(*settings, "seed=0,1") == 0
    assert json.loads((real.folder / "1/run.json").read_text())["hardware"]["threads"] == 2
    assert same_weights(rlrun.train([*settings, "seed=1"]).dir, real.folder / "1")
