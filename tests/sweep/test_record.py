"""What a sweep keeps in its folder, and what keeping it costs."""

import json

from rlrun.sweep import record
from rlrun.sweep.display import Board
from rlrun.sweep.record import JOURNAL, Job, Sources, Sweep


def new_sweep(folder, size):
    folder.mkdir()
    jobs = [Job(number, str(number), [f"seed={number:05}"], "", "", 1) for number in range(size)]
    sweep = Sweep(folder, folder, Sources(), [], "group", jobs)
    sweep.save()
    return sweep


def test_the_bytes_written_for_a_job_do_not_grow_with_the_sweep(tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(record, "write_atomically", lambda _, data: written.append(len(data)))
    costs = []
    for size in (200, 2000):
        sweep = new_sweep(tmp_path / str(size), size)
        written.clear()
        for job in sweep.jobs[:200]:
            sweep.mark(job, "finished")
        costs.append(sum(written))
    assert 0 < costs[1] < 1.2 * costs[0]


def test_a_killed_sweep_has_lost_no_change_and_a_saved_one_needs_no_journal(tmp_path):
    sweep = new_sweep(tmp_path / "s", 500)
    board = Board(sweep)
    sweep.mark(sweep.jobs[7], "failed", "No env.")
    sweep.add(Job(500, "500", [], "", "", 1))
    with (sweep.folder / JOURNAL).open("a") as journal:
        journal.write('{"number": 3, "sta')
    assert Sweep.load(sweep.folder).jobs == sweep.jobs
    assert board.update() == [sweep.jobs[7]] and board.tally() == "500 queued, 1 failed"
    sweep.save()
    assert json.loads((sweep.folder / "sweep.json").read_text())["jobs"][7]["cause"] == "No env."
    assert not (sweep.folder / JOURNAL).exists()
