"""A sweep whose terminal, reader, folder or network disk fails it."""

import errno
import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

from rlrun.runs import files
from rlrun.sweep.launch import Launch
from rlrun.sweep.worker import NEWS, Ticket


def test_a_sweep_finishes_after_its_reader_has_left(bench):
    sweep = bench.spawn("seed=0,1", "env.kwargs.do=brief")
    assert sweep.stdout.readline().startswith("Running 2 jobs")
    sweep.stdout.close()
    assert sweep.wait(120) == 0 and bench.statuses() == ["finished"] * 2


def test_a_hangup_saves_the_jobs(bench):
    sweep = bench.spawn("env.kwargs.do=wait", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    bench.wait_until(bench.notes)
    sweep.send_signal(signal.SIGHUP)
    assert sweep.wait(120) == 143 and bench.statuses() == ["interrupted"]


@pytest.mark.slow
def test_under_nohup_a_sweep_goes_on(bench):
    sweep = bench.spawn("env.kwargs.do=slow", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    bench.wait_until(bench.notes)
    sweep.send_signal(signal.SIGHUP)
    assert sweep.wait(120) == 0 and bench.statuses() == ["finished"]


def test_a_sweep_whose_folder_was_deleted_stops_and_leaves_the_next_one_whole(bench):
    old = bench.spawn("seed=0,1,2", "sweep.devices=1", "env.kwargs.do=wait")
    bench.wait_until(bench.notes)
    old.send_signal(signal.SIGSTOP)
    os.kill(bench.notes()[0]["pids"][0], signal.SIGKILL)  # a real run looks after its own folder
    shutil.rmtree(bench.folder)
    assert bench.run("seed=5") == 0
    old.send_signal(signal.SIGCONT)
    assert old.wait(120) == 3 and "was deleted or moved" in old.stdout.read()
    assert bench.statuses() == ["finished"] and len(bench.notes()) == 2


@pytest.mark.parametrize("launcher", ["basic", pytest.param("submitit_local", marks=pytest.mark.slow)])
def test_stale_handles_on_its_files_do_not_end_a_sweep(bench, monkeypatch, launcher):
    pytest.importorskip("submitit")
    monkeypatch.setattr(files, "STALE_PAUSES", (0, 0))
    calls = Counter()
    real_open = Path.open

    def stale_every_other_time(path, *arguments, **options):
        calls[path] += 1
        if path.is_relative_to(bench.folder) and path.suffix != ".log" and calls[path] % 2:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", stale_every_other_time)
        assert bench.run(f"hydra/launcher={launcher}", "seed=0,1") == 0
    assert bench.statuses() == ["finished"] * 2


def test_a_ticket_that_cannot_be_read_is_not_withdrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "STALE_PAUSES", ())
    ticket = Ticket(tmp_path, 0)
    launch = Launch("job", "run", "log", ".", [], [])
    (tmp_path / NEWS).mkdir()
    ticket.issue(launch, {})
    ticket.beat()
    assert ticket.launch({}) == launch and ticket.is_alive()

    def stale(*_, **__):
        raise OSError(errno.ESTALE, "")

    monkeypatch.setattr(Path, "open", stale)
    ticket.beat()
    assert ticket.launch({}) == launch and ticket.is_alive() and ticket.exit_code() is None
