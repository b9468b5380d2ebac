"""Nothing is lost or mixed when files are deleted under a run, or its terminal goes away."""

import errno
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import rlrun
from rlrun.runs import files
from rlrun.runs.files import FolderLost
from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import MetricsFile, read_metrics
from rlrun.training.interrupts import Interrupts
from tests.conftest import QUIET

TINY = ["total_steps=512", "env.num_envs=2", "algo.rollout_steps=32", "algo.epochs=1", "trainer.backend=torch"]
TINY += ["trainer.log_every=64"]
MEDDLER = """
import gymnasium, subprocess
class Meddler(gymnasium.Wrapper):
    steps = 0
    def step(self, action):
        Meddler.steps += 1
        if Meddler.steps == 300:
            subprocess.run({command!r}, shell=True, check=True)
        return super().step(action)
def make():
    return Meddler(gymnasium.make("CartPole-v1"))
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if not path.is_symlink()}


@pytest.fixture
def meddled(cli, tmp_path, monkeypatch):
    """Trains in ./run, with a shell command carried out halfway."""
    monkeypatch.chdir(tmp_path)

    def run(command, *overrides):
        (tmp_path / "meddler.py").write_text(MEDDLER.format(command=command))
        return cli(*QUIET, *TINY, "env.id=./meddler.py:make", "guards.enabled=false", "hydra.run.dir=run", *overrides)

    return run


@pytest.mark.parametrize("logger", ["none", pytest.param("[wandb,tensorboard]", marks=pytest.mark.slow)])
def test_a_run_whose_folder_became_anothers_stops_and_leaves_that_whole(meddled, train, tmp_path, logger):
    new = train(*TINY, "seed=1", f"logger={logger}").dir
    expected = {tmp_path / "run" / path.relative_to(new): data for path, data in contents(new).items()}
    settled = "until ls run/wandb/*/*.wandb; do sleep 1; done; sleep 2; " * ("wandb" in logger)
    result = meddled(f"{settled}rm -r run && mv {new} run", "trainer.checkpoint_seconds=0", f"logger={logger}")
    assert result.returncode == 3 and "was deleted or moved" in result.stderr and "Traceback" not in result.stderr
    assert contents(tmp_path / "run") == expected


@pytest.mark.parametrize("command", ["rm -r run", "rm -r run/*"])
def test_a_run_whose_folder_is_gone_stops_and_does_not_make_it_again(meddled, tmp_path, command):
    assert meddled(command).returncode == 3
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.slow
def test_a_run_that_was_moved_while_live_resumes_in_its_new_place(meddled, cli):
    assert meddled("test -e moved || mv run moved").returncode == 3
    assert cli("resume", "moved").returncode == 0


def test_a_refused_run_does_not_clear_away_the_run_that_took_its_place(tmp_path):
    def other():
        with RunFolder.claim(tmp_path / "run", "") as folder:
            folder.update(status="finished")

    with pytest.raises(rlrun.UsageError), RunFolder.claim(tmp_path / "run", "") as old:
        shutil.rmtree(old.path)
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        with pytest.raises(FolderLost):
            old.update(status="failed")
        raise rlrun.UsageError("a bad config")
    assert json.loads((tmp_path / "run/run.json").read_text()) == {"status": "finished"}


def test_metrics_that_are_deleted_under_a_run_come_back(tmp_path):
    metrics = MetricsFile(tmp_path / "metrics.jsonl", 0)
    metrics.write({"step": 1})
    (tmp_path / "metrics.jsonl").unlink()
    metrics.write({"step": 2})
    metrics.sync()
    metrics.write({"step": 3})
    metrics.close()
    assert [row["step"] for row in read_metrics(tmp_path / "metrics.jsonl")] == [1, 2, 3]


def test_resuming_without_checkpoints_is_refused_and_dropped_rows_are_announced(train, cli):
    run = train(*TINY, "trainer.checkpoint_seconds=0")
    (run.dir / "checkpoints").rename(run.dir / "away")
    before = {name: (run.dir / name).read_bytes() for name in ("metrics.jsonl", "config.yaml")}
    for command in (["resume", run.dir, "total_steps=1024"], ["eval", run.dir]):
        refused = cli(*command)
        assert refused.returncode == 2 and "512 steps" in refused.stderr and "last.ckpt is missing" in refused.stderr
    assert before == {name: (run.dir / name).read_bytes() for name in before}
    assert RunFolder.open(run.dir).record["status"] == "finished"

    (run.dir / "away").rename(run.dir / "checkpoints")
    (run.dir / "checkpoints/last.ckpt").unlink()
    resumed = cli("resume", run.dir, "total_steps=576")
    assert "Using previous.ckpt, from step 448" in resumed.stdout and "Dropped 1 row of" in resumed.stdout
    assert [row["step"] for row in run.history] == list(range(64, 577, 64))


@pytest.mark.parametrize(
    "record",
    [{"steps": 1}, {"status": "finished"}, {"status": None, "steps": 1}, {"status": "a", "steps": 1, "resumes": 3}],
)
@pytest.mark.parametrize("command", ["resume", "eval", "explain"])
def test_a_run_json_that_lacks_an_entry_is_refused_by_name(cli, tmp_path, record, command):
    (tmp_path / "run.json").write_text(json.dumps({"format": 2, **record}))
    result = cli(command, tmp_path)
    assert result.returncode == 2 and f"{tmp_path}/run.json is damaged" in result.stderr


def test_lightnings_own_slurm_checkpoint_is_ignored(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "train", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "hpc_ckpt_1.ckpt").write_bytes(b"another program's")
    assert train(*TINY).status == "finished"
    assert train(*TINY, "hydra.run.dir=.").status == "finished"


def test_a_stale_handle_is_opened_again_and_other_errors_are_not(monkeypatch):
    monkeypatch.setattr(files, "STALE_PAUSES", (0, 0, 0))
    errors = [errno.ESTALE, errno.ESTALE, errno.EACCES, errno.ESTALE]

    def read():
        if errors:
            raise OSError(errors.pop(0), "")
        return "read"

    with pytest.raises(PermissionError):
        files.despite_stale_handles(read)
    assert files.despite_stale_handles(read) == "read"


@pytest.mark.parametrize(("before", "received"), [(signal.SIG_DFL, signal.SIGTERM), (signal.SIG_IGN, 0)])
def test_a_hangup_counts_as_sigterm_except_under_nohup(before, received):
    previous = signal.signal(signal.SIGHUP, before)
    try:
        with Interrupts() as interrupts:
            signal.raise_signal(signal.SIGHUP)
        assert interrupts.received == received and signal.getsignal(signal.SIGHUP) == before
    finally:
        signal.signal(signal.SIGHUP, previous)


@pytest.mark.slow
def test_a_run_whose_terminal_closes_saves(spawn, tmp_path):
    def log_in():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
        os.login_tty(0)

    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    settings = [*QUIET, *TINY, "total_steps=1e9", "hydra.run.dir=run"]
    process = spawn(*settings, preexec_fn=log_in, **streams)
    os.close(theirs)
    seen, deadline = b"", time.monotonic() + 300
    while seen.count(b"steps/s") < 3 and time.monotonic() < deadline:
        seen += os.read(ours, 4096)
    os.close(ours)  # the kernel sends SIGHUP, and every later write fails
    assert process.wait(300) == 143
    record = RunFolder.open(tmp_path / "run").record
    assert record["status"] == "interrupted"
    assert record["steps"] == read_metrics(tmp_path / "run/metrics.jsonl")[-1]["step"] > 0


@pytest.mark.parametrize("flags", [[], ["-u"]])
def test_a_command_whose_reader_has_left_ends_without_a_traceback(flags):
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run([sys.executable, *flags, "-m", "rlrun", "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (0, b"")
