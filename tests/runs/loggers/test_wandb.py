"""The real wandb client, offline and against the loopback mock."""

import os
import random
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from rlrun.compat.wandb_log import drop_cut_record
from rlrun.config.compose import compose
from rlrun.runs.loggers import wandb_client
from rlrun.runs.loggers.group import LoggerGroup
from rlrun.runs.loggers.wandb import WandbLogger
from rlrun.runs.loggers.wandb_client import WandbClient, sync_command
from rlrun.runs.loggers.wandb_worker import shortened
from tests.runs.wandb_mock import KEY, MockServer, read_offline

CONFIG = {"seed": 0, "optim": {"name": "lion", "lr": 1e-4}}
FAULT = {"code": "nan_obs", "message": "NaN in obs[2].", "hint": "Check the env.", "source": "env"}
ARGUMENTS = {
    "mode": "auto",
    "project": "demo",
    "entity": None,
    "tags": ["a"],
    "group": "sweep-1",
    "name": "optim=lion",
    "run_id": "run1",
    "config": CONFIG,
    "resumed": False,
}


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every test has an empty home folder and no key, and can reach no server but the mock."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_")) or name == "NETRC"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with MockServer() as mock:
        monkeypatch.setenv("WANDB_BASE_URL", mock.url)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        yield mock


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)


def start(directory, steps=(), **changes):
    loggers = LoggerGroup([WandbLogger(WandbClient(directory=directory, **ARGUMENTS | changes))])
    for step in steps:
        loggers.log({"step": step, "train/return": step / 2})
    return loggers


def note(loggers):
    return "".join(loggers.notes())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def sync(line):
    command = shlex.split(line[line.rindex("wandb sync") :])
    environ = os.environ | {"WANDB_API_KEY": KEY}
    subprocess.run([sys.executable, "-m", *command], env=environ, check=True, capture_output=True, timeout=90)


def test_without_a_key_everything_is_stored_offline_and_the_process_is_left_as_it_was(tmp_path, server, capfd):
    def process_state():
        me = psutil.Process()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        streams = (random.getstate(), np.random.get_state()[1].tolist())
        return handlers, streams, dict(os.environ), me.num_fds(), me.children(recursive=True)

    Image.new("RGB", (4, 4), "red").save(tmp_path / "curve.png")
    (tmp_path / "last.ckpt").write_bytes(b"weights")
    before = process_state()
    loggers = start(tmp_path, [10, 25], tags=["a", "x" * 80])
    loggers.log({"step": np.int64(40), "eval/return": np.float32(1.5)})
    loggers.alert(FAULT | {"code": "no_signal"}, stop=False)
    loggers.alert(FAULT, stop=True)
    loggers.image("curve", tmp_path / "curve.png")
    loggers.image("tours", tmp_path / "missing.png")
    wait_for(loggers.notes)
    helpers = [child for child in psutil.Process().children(recursive=True) if child not in before[-1]]
    loggers.finish({"status": "failed"}, 3, tmp_path / "last.ckpt")

    assert len(helpers) >= 2 and all(map(gone, helpers))
    assert process_state() == before
    assert capfd.readouterr() == ("", "") and server.traffic == b""
    assert "No API key" in note(loggers) and "wandb sync wandb (left out: tours" in note(loggers)
    (run,) = read_offline(tmp_path)
    assert run.info == {
        "run_id": "run1",
        "project": "demo",
        "entity": "",
        "display_name": "optim=lion",
        "run_group": "sweep-1",
        "job_type": "train",
        "tags": ["a", "x" * 64],
    }
    assert {name: run.config[name] for name in CONFIG} == CONFIG
    assert run.column("train/return") == [(10, 5), (25, 12.5)] and run.column("eval/return") == [(40, 1.5)]
    assert run.axes["*"] == "step"
    assert [alert[:2] for alert in run.alerts] == [
        ("WARN", "Warning: no_signal"),
        ("ERROR", "Stopped: nan_obs"),
    ]
    assert run.summary["fault"] == FAULT and run.summary["status"] == "failed" and run.exit_code == 3
    assert list(run.files.values()) == [(tmp_path / "curve.png").read_bytes()]
    (entry,) = run.artifacts[0].manifest.contents
    assert entry.path == "last.ckpt" and Path(entry.local_path).read_bytes() == b"weights"


@pytest.mark.slow
def test_a_key_in_netrc_goes_online_and_a_resumed_run_repeats_no_step(tmp_path, server):
    (tmp_path / ".netrc").write_text(f"machine {server.url[7:]}\n  login user\n  password {KEY}\n")
    (tmp_path / ".netrc").chmod(0o600)
    first = start(tmp_path, [10, 20, 30])
    first.alert(FAULT, stop=True)
    (tmp_path / "last.ckpt").write_bytes(b"weights")
    first.finish({"status": "failed"}, 3, tmp_path / "last.ckpt")
    run = server.runs["run1"]
    assert run.artifacts == ["model-run1"] and run.files["artifact/last.ckpt"] == b"weights"
    assert note(first) == f"wandb: {server.url}/team/demo/runs/run1"
    assert run.exit_code == 3 and run.alerts == [("ERROR", "Stopped: nan_obs", "NaN in obs[2]. Check the env.")]
    assert run.info["groupName"] == "sweep-1" and run.config["optim"] == CONFIG["optim"]

    start(tmp_path, [20, 30, 40], resumed=True, config=CONFIG | {"seed": 1}).finish({"status": "ok"}, 0, None)
    assert list(server.runs) == ["run1"] and run.exit_code == 0 and run.summary["status"] == "ok"
    assert run.summary.get("fault") is None and run.config["seed"] == 1
    assert run.column("train/return") == [(10, 5), (20, 10), (30, 15), (40, 20)]


@pytest.mark.slow
def test_one_printed_command_syncs_a_shared_folder_with_a_resumed_run(tmp_path, server, key, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    folder = tmp_path / "a sweep"
    one, two = start(folder, [1, 2]), start(folder, [7], run_id="run2")
    one.finish({}, 130, None)
    two.finish({}, 1, None)
    start(folder, [2, 3], resumed=True).finish({}, 0, None)
    assert server.traffic == b"" and note(one) == f"wandb is offline. To upload: {sync_command(folder)}"

    monkeypatch.delenv("WANDB_MODE")
    sync(note(one))
    assert server.runs["run1"].column("train/return") == [(1, 0.5), (2, 1), (3, 1.5)]
    assert server.runs["run2"].column("train/return") == [(7, 3.5)]
    assert {name: run.exit_code for name, run in server.runs.items()} == {"run1": 0, "run2": 1}


@pytest.mark.parametrize("size", [pytest.param(0, marks=pytest.mark.slow), 32_768])
def test_an_offline_start_is_uploaded_before_an_online_resume_even_if_cut_off(tmp_path, server, key, monkeypatch, size):
    """The client writes whole blocks, so that is what a killed one leaves."""
    monkeypatch.setattr("rlrun.compat.wandb_log.QUIET_SECONDS", 0)
    first = start(tmp_path, range(1, 200), mode="offline")
    first.finish({"status": "interrupted"}, 130, None)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    whole = log.read_bytes()
    drop_cut_record(log)
    assert log.read_bytes() == whole
    os.truncate(log, size)
    second = start(tmp_path, [300], resumed=True, group="é" * 200)
    for agent in ("a", "b"):
        second.alert(FAULT | {"message": agent}, stop=False)
    second.finish({"status": "finished"}, 0, None)
    if size:
        sync(note(first))  # which must not send that start again
    (run,) = server.runs.values()
    *kept, last = [step for step, _ in run.column("train/return")]
    assert kept == list(range(1, len(kept) + 1)) and bool(kept) == bool(size)
    assert (last, run.summary["status"], run.exit_code) == (300, "finished", 0)
    assert run.info["groupName"].startswith("é" * 50) and len(run.info["groupName"].encode()) <= 128
    assert len(run.alerts) == 2 and run.alert_pauses == [1, 1]  # wandb holds back none


@pytest.mark.slow
def test_a_server_that_goes_away_in_mid_run_loses_nothing(tmp_path, server, key, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    loggers = start(tmp_path, range(1, 100))
    wait_for(lambda: "run1" in server.runs and server.runs["run1"].history)
    server.close()
    for step in range(100, 500):
        loggers.log({"step": step, "train/return": step / 2})
    loggers.finish({}, 0, None)
    assert "did not get all" in note(loggers) and server.runs["run1"].exit_code is None

    with MockServer() as revived:
        revived.runs = server.runs
        monkeypatch.setenv("WANDB_BASE_URL", revived.url)
        sync(note(loggers))
    # A sync sends the whole run again, and a row that it repeats keeps its number.
    rows = {(row["_step"], row["step"]) for row in server.runs["run1"].history}
    assert sorted(rows) == list(enumerate(range(1, 500)))
    assert server.runs["run1"].exit_code == 0


@pytest.mark.parametrize("trouble", ["silent", "down", "wrong key", "malformed key"])
def test_a_server_that_cannot_be_used_leaves_an_offline_run(tmp_path, server, key, monkeypatch, trouble):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    server.silent = trouble == "silent"
    server.status = 401
    if trouble == "down":
        server.close()
    if trouble == "malformed key":
        monkeypatch.setenv("WANDB_API_KEY", "too-short")
    loggers = start(tmp_path, [4], mode="online")
    loggers.finish({}, 0, None)
    assert note(loggers).startswith("wandb is offline (") and os.environ["WANDB_API_KEY"] not in note(loggers)
    (run,) = read_offline(tmp_path)
    assert run.column("train/return") == [(4, 2)] and run.exit_code == 0


def test_a_service_that_misses_the_request_to_end_is_killed_and_an_offline_run_can_follow(tmp_path):
    script = """
import psutil, wandb
from rlrun.runs.loggers.wandb_worker import stop_service
wandb.setup().ensure_service()
(service,) = psutil.Process().children()
service.suspend()
stop_service(wandb, 0.2)
assert not service.is_running()
wandb.init(mode="offline").finish()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


def test_a_killed_run_is_marked_failed_with_all_rows_and_no_secret(tmp_path, server, key):
    script = f"""
        import sys, time
        from pathlib import Path
        from rlrun.runs.loggers.wandb_client import WandbClient
        client = WandbClient(directory=Path("run"), **{ARGUMENTS!r})
        while not client.note():
            time.sleep(0.02)
        client.send("log", metrics={{"train/return": 1.0}}, step=8)
        assert "wandb" not in sys.modules
        print(sys.argv[1], flush=True)
        time.sleep(90)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), "env.kwargs.token=hunter2"]
    environ = os.environ | {"MY_TOKEN": "hunter2"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environ) as process:
        assert b"hunter2" in process.stdout.readline()
        helpers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_for(lambda: all(map(gone, helpers)))
    assert server.runs["run1"].exit_code == 1 and server.runs["run1"].column("train/return") == [(8, 1)]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"hunter2" not in stored + server.traffic and KEY.encode() not in stored + server.traffic


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_worker_never_blocks_the_run(tmp_path, monkeypatch, fate):
    for name in ("INIT_SECONDS", "FINISH_SECONDS", "SLACK_SECONDS"):
        monkeypatch.setattr(wandb_client, name, 0.1)
    before = psutil.Process().children()
    loggers = start(tmp_path)
    (worker,) = [child for child in psutil.Process().children() if child not in before and "-P" in child.cmdline()]
    worker.send_signal(fate)
    for step in range(5000):  # far more than a pipe holds
        loggers.log({"step": step, "train/return": 0.0})
    loggers.finish({}, 0, None)
    loggers.finish({}, 0, None)
    assert note(loggers).startswith("wandb failed") and gone(worker)


def test_a_setting_that_wandb_refuses_is_named(tmp_path):
    loggers = start(tmp_path, [1], project="a/b")
    loggers.finish({}, 0, None)
    assert note(loggers).startswith("wandb failed (Invalid project name 'a/b'")


@pytest.mark.slow  # the client asks every 15 seconds
def test_the_stop_button_acts_like_ctrl_c(tmp_path, server, key):
    server.stop_pressed, received = True, []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    loggers = start(tmp_path, [1])
    try:
        wait_for(lambda: received)
    finally:
        loggers.finish({}, 130, None)
        signal.signal(signal.SIGINT, previous)
    assert received == [signal.SIGINT] and server.runs["run1"].exit_code == 130


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_own_settings_file_is_followed(tmp_path, server, key, mode):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text(f"[default]\nmode = {mode}\n")
    loggers = start(tmp_path / "run", [1])
    loggers.finish({}, 0, None)
    assert server.traffic == b"" and len(read_offline(tmp_path / "run")) == (mode == "offline")
    assert (not note(loggers)) == (mode == "disabled")


def test_wandb_mode_disabled_starts_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    loggers = start(tmp_path, [1])
    loggers.finish({}, 0, None)
    assert not note(loggers) and not (tmp_path / "wandb").exists()


@pytest.mark.real_pictures
def test_a_training_run_and_its_resumption_reach_wandb_without_their_secret(train, cli, tmp_path, server, key):
    (tmp_path / "locked.py").write_text(
        "import gymnasium\ndef make(api_key):\n  print(api_key)\n  return gymnasium.make('CartPole-v1')\n"
    )
    secret = "env.kwargs.api_key=hunter2hunter2"
    tiny = ["total_steps=1024", "algo.epochs=1", "trainer.backend=torch", "env.id=./locked.py:make", secret]
    done = train(*tiny, "logger=wandb", "logger.upload_checkpoint=true")
    resumed = cli("resume", done.dir, "total_steps=2048", secret)
    (run,) = server.runs.values()
    assert resumed.returncode == 0 and f"wandb: {server.url}" in resumed.stdout + resumed.stderr
    assert run.column("train/return") == [(row["step"], row["train/return"]) for row in done.history]
    assert run.config["total_steps"] == run.summary["steps"] == 2048 and run.exit_code == 0
    assert run.files["artifact/last.ckpt"] == (done.dir / "checkpoints/last.ckpt").read_bytes()
    assert (done.dir / "curve.png").read_bytes() in run.files.values()
    stored = b"".join(path.read_bytes() for path in done.dir.glob("wandb/**/*") if path.is_file())
    assert b"hunter2" not in server.traffic + stored


TINY = ["total_steps=128", "env.num_envs=2", "algo.rollout_steps=32", "algo.epochs=1", "trainer.backend=torch"]


def test_wandbs_variables_are_the_defaults(monkeypatch, tmp_path):
    given = {"PROJECT": "2026", "ENTITY": "", "NAME": "cost ${x}", "RUN_GROUP": "g", "TAGS": "a, b", "DIR": "logs"}
    for name, value in given.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    logger = compose([]).config.logger
    assert (logger.project, logger.entity, logger.name, logger.group) == ("2026", None, "cost ${x}", "g")
    assert logger.tags == ["a", "b"] and logger.dir == str(tmp_path / "logs")
    logger = compose(["logger.project=rlrun", "logger.tags=[]"]).config.logger
    assert logger.project == "rlrun" and logger.tags == []


def test_a_run_that_a_sweep_agent_started_resumes_as_the_same_run(train, cli, tmp_path, server, key, monkeypatch):
    def agent(project, run_id):
        (tmp_path / "params.yaml").write_text(f"trial:\n  value: {run_id}\n")
        given = {"PROJECT": project, "ENTITY": project + "-team", "RUN_ID": run_id, "SWEEP_ID": project + "-sweep"}
        for name, value in (given | {"SWEEP_PARAM_PATH": str(tmp_path / "params.yaml"), "NAME": run_id}).items():
            monkeypatch.setenv(f"WANDB_{name}", value)

    agent("tuning", "first")
    done = train(*TINY, "logger=wandb", "logger.project=ignored-by-wandb")
    agent("other", "second")  # the worst that the shell of a resume could hold
    assert cli("resume", done.dir, "total_steps=256").returncode == 0
    assert list(server.runs) == ["first"]
    run = server.runs["first"]
    address = [run.info[name] for name in ("project", "entity", "sweep", "displayName")]
    assert address == ["tuning", "tuning-team", "tuning-sweep", "first"]
    assert run.summary["steps"] == 256 and run.config["trial"] == "first"


def test_names_that_differ_only_in_what_is_cut_off_stay_apart():
    assert shortened("x" * 200 + "a", 128) != shortened("x" * 200 + "b", 128) and shortened("x" * 128, 128) == "x" * 128
