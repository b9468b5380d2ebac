import io
import itertools
import json
import os
import signal
import time

import psutil
import pytest
from rich.console import Console

from rlrun.cli import sweep as command
from rlrun.errors import UsageError
from rlrun.runs.folder import USED_CONFIG
from rlrun.sweep.devices import Machine
from rlrun.sweep.display import table
from rlrun.sweep.launch import ECHO_SECONDS
from rlrun.sweep.record import Sweep, locked

TWO_AT_ONCE = ("sweep.devices=1", "sweep.jobs_per_device=2")


def overlapping(bench):
    """The pairs of jobs that ran at the same time."""
    ends = {end["job"]: end["time"] for end in bench.notes("ends")}
    pairs = itertools.combinations(bench.notes(), 2)
    return [(a, b) for a, b in pairs if a["time"] < ends[b["job"]] and b["time"] < ends[a["job"]]]


def test_no_pretend_gpu_holds_two_jobs_when_jobs_differ_in_length(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert bench.run("trainer.accelerator=gpu", "seed=0,1", "env.kwargs.do=slow,brief,finish") == 0
    assert {start["gpus"] for start in bench.notes()} == {"3", "5"}
    assert overlapping(bench)
    assert all(a["gpus"] != b["gpus"] for a, b in overlapping(bench))


def test_a_job_with_two_ranks_holds_two_gpus(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    bench.run("trainer.accelerator=gpu", "trainer.devices=2", "seed=0,1", "env.kwargs.do=brief")
    assert [start["gpus"] for start in bench.notes()] == ["0,1", "0,1"]
    assert not overlapping(bench)


def test_more_ranks_than_gpus_is_refused(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(UsageError, match="the sweep has 1"):
        bench.run("trainer.accelerator=gpu", "trainer.devices=1,2")


@pytest.mark.skipif(Machine.detect().usable < 2, reason="needs two cores")
def test_jobs_run_side_by_side_on_cores_of_their_own(bench):
    bench.run("seed=range(4)", "env.kwargs.do=slow", "sweep.devices=2")
    assert overlapping(bench)
    assert all(not set(a["cores"]) & set(b["cores"]) for a, b in overlapping(bench))
    assert {(start["threads"], start["settings"]["trainer.threads"]) for start in bench.notes()} == {("1", "1")}


@pytest.mark.parametrize(
    ("overrides", "threads"),
    [
        (["model=graph_attn"], "4"),
        (["model=graph_attn", "trainer.devices=2"], "2"),
        (["trainer.threads=3"], "3"),
    ],
)
def test_threads_match_the_share_of_cores(bench, monkeypatch, overrides, threads):
    monkeypatch.setattr(Machine, "detect", lambda: Machine(tuple(range(8)), 8))
    bench.run("seed=0,1", *overrides)
    assert [start["settings"]["trainer.threads"] for start in bench.notes()] == [threads, threads]


def test_each_kind_of_failure_is_listed_and_touches_no_other_job(bench, capsys):
    assert bench.run("env.kwargs.do=fault,raise,exit0,exit7,kill,refuse,finish") == 1
    assert bench.statuses() == ["failed"] * 6 + ["finished"]
    assert [bench.run_json(job)["status"] for job in range(5)] == ["failed"] * 5
    output = capsys.readouterr().out
    for line in [
        "job 0 (env.kwargs.do=fault) failed: The reward is NaN. Check the env.",
        "job 1 (env.kwargs.do=raise) failed: RuntimeError: the disk is on fire.",
        "job 2 (env.kwargs.do=exit0) failed: Its process exited with code 0 before the run had ended.",
        "job 3 (env.kwargs.do=exit7) failed: Its process exited with code 7",
        "job 4 (env.kwargs.do=kill) failed: Its process was killed by SIGKILL",
        "job 5 (env.kwargs.do=refuse) failed: There is no env Nope-v0.",
        "rlrun resume s",
    ]:
        assert line in output


@pytest.mark.slow
def test_a_hundred_jobs_some_failing_leave_no_process_or_file_handle(bench):
    handles = psutil.Process().num_fds()
    assert bench.run("seed=range(25)", "env.kwargs.do=finish,raise,kill,fault", "sweep.jobs_per_device=4") == 1
    assert bench.statuses().count("finished") == 25
    assert len(bench.notes()) == 100
    bench.wait_until(lambda: not bench.survivors(), 10)
    assert psutil.Process().num_fds() == handles


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_saves_the_running_jobs_and_resume_runs_the_rest(bench, number):
    sweep = bench.spawn("env.kwargs.do=finish,wait,brief", "seed=0,1", *TWO_AT_ONCE)
    bench.wait_until(lambda: len(bench.notes()) == 4)
    os.killpg(sweep.pid, number)
    output, _ = sweep.communicate()
    assert sweep.returncode == 128 + number
    assert "rlrun resume s" in output
    assert bench.statuses() == ["finished"] * 2 + ["interrupted"] * 2 + ["queued"] * 2
    assert bench.run_json(2)["status"] == "interrupted"
    bench.wait_until(lambda: not bench.survivors(), 10)
    assert bench.resume() == 0
    starts = sorted((start["job"], start["resumed"]) for start in bench.notes()[4:])
    assert starts == [("2", True), ("3", True), ("4", False), ("5", False)]


def test_a_second_ctrl_c_kills_a_job_that_hangs(bench):
    sweep = bench.spawn("env.kwargs.do=hang")
    bench.wait_until(bench.notes)
    sweep.send_signal(signal.SIGINT)
    assert any(line.startswith("Stopping") for line in iter(sweep.stdout.readline, ""))
    time.sleep(ECHO_SECONDS)
    sweep.send_signal(signal.SIGINT)
    sweep.wait(60)
    assert (sweep.returncode, bench.statuses()) == (130, ["interrupted"])
    bench.wait_until(lambda: not bench.survivors(), 10)


def test_jobs_save_and_end_when_the_sweep_is_killed(bench):
    sweep = bench.spawn("env.kwargs.do=wait", "seed=0,1", *TWO_AT_ONCE)
    bench.wait_until(lambda: len(bench.notes()) == 2)
    os.killpg(sweep.pid, signal.SIGKILL)
    sweep.wait()
    bench.wait_until(lambda: not bench.survivors(), 20)
    assert [bench.run_json(job)["status"] for job in (0, 1)] == ["interrupted"] * 2
    assert bench.resume() == 0


def test_resume_runs_only_what_is_unfinished_from_any_folder(bench, monkeypatch):
    assert bench.run("env.kwargs.do=finish,kill,timeout") == 1
    monkeypatch.chdir("/")
    assert bench.resume() == 0
    assert sorted((start["job"], start["resumed"]) for start in bench.notes()[3:]) == [
        ("1", True),
        ("2", True),
    ]
    assert bench.resume() == 0
    assert len(bench.notes()) == 5


def test_a_job_stopped_before_its_record_starts_again_but_other_files_are_never_removed(bench):
    bench.run("seed=0,1,2")
    for path in bench.folder.glob("*/run.json"):
        path.unlink()
    for name in (f"0/{USED_CONFIG}", f"1/{USED_CONFIG}", "1/train.log"):
        (bench.folder / name).touch()
    assert bench.resume() == 1
    assert bench.statuses() == ["finished", "failed", "failed"]


def test_resume_with_more_steps_extends_every_job_once(bench):
    bench.run("seed=0,1", "total_steps=10")
    assert bench.resume("total_steps=20") == bench.resume("total_steps=20") == bench.resume() == 0
    assert [bench.run_json(job)["steps"] for job in (0, 1)] == [20, 20]
    assert len(bench.notes()) == 4


def test_resume_refuses_what_it_cannot_do_and_changes_nothing(bench):
    bench.run("seed=0,1", "env.kwargs.do=kill")
    record = (bench.folder / "sweep.json").read_text()
    for line, message in [
        ("seed=4", "defines this sweep"),
        ("total_stepz=9", "Did you mean total_steps"),
        ("model.activation=relu", "cannot change"),
    ]:
        with pytest.raises(UsageError, match=message):
            bench.resume(line)
    with locked(bench.folder), pytest.raises(UsageError, match="A sweep is running"):
        bench.resume()
    assert (bench.folder / "sweep.json").read_text() == record
    (bench.folder / "sweep.json").write_text(record[:99])
    with pytest.raises(UsageError, match="damaged"):
        bench.resume()


def test_a_change_that_finished_jobs_cannot_take_is_never_ignored(bench, capsys):
    bench.run("env.kwargs.do=finish,kill", "total_steps=20")
    assert bench.resume("optim.lr=0.01") == 0
    assert "jobs that are finished, it is too late to change optim.lr" in capsys.readouterr().err
    record = (bench.folder / "sweep.json").read_text()
    for line, message in [
        ("optim.lr=0.02", r"Every job is finished.* to 0\.02"),
        ("total_steps=10", "total_steps from 20 to 10"),
        ("model.activation=relu", "cannot change"),
    ]:
        with pytest.raises(UsageError, match=message):
            bench.resume(line)
    assert (bench.folder / "sweep.json").read_text() == record


def test_json_is_all_that_standard_output_gets(bench, capfd):
    assert command.main(["--json", "env.kwargs.do=finish,fault"]) == 1
    jobs = json.loads(capfd.readouterr().out)["jobs"]
    assert [(job["status"], job["mean_return"]) for job in jobs] == [("finished", 0), ("failed", None)]


def test_the_table_shows_progress_and_keeps_running_jobs_on_a_short_terminal(bench):
    bench.run("seed=range(5)")
    sweep = Sweep.load(bench.folder)
    for job, status in zip(sweep.jobs, ["finished", "failed", "queued", "running", "finished"], strict=True):
        job.status = status
        job.device = "gpu 1"
    console = Console(file=io.StringIO(), width=100)
    console.print(table(sweep, 3))
    rows = [line.split() for line in console.file.getvalue().splitlines()[1:]]
    assert [row[2] for row in rows] == ["failed", "queued", "running"]
    assert rows[2] == ["3", "3", "running", "gpu", "1", "1,234/200,000", "56.5"]
