"""What a sweep keeps in its folder, and what keeping it costs."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from omegaconf import OmegaConf

from rlrun.cli.config_arguments import compose_arguments, config_parser
from rlrun.config.compose import compose
from rlrun.config.groups import CONF_DIR
from rlrun.config.pinned import PinnedFiles, job_files
from rlrun.config.secrets import Secrets
from rlrun.errors import UsageError
from rlrun.sweep import record
from rlrun.sweep.display import tally
from rlrun.sweep.record import JOURNAL, Job, Sources, Sweep

SECRET = "hunter2hunter2"
SETTINGS = f"# was {SECRET}_old\noptim: {{lr: RATE}}\nenv:\n  kwargs: {{api_key: {SECRET}}}\n"
WAYS = {
    "a file of settings": ("mine.yaml", "", ["--config", "mine.yaml"]),
    "a primary config": ("conf/mine.yaml", "defaults: [_self_]\n", ["--config", "conf/mine.yaml"]),
    "an option": ("conf/experiment/mine.yaml", "# @package _global_\n", ["--config-dir", "conf", "experiment=mine"]),
    "a group of one's own": ("conf/tuning/mine.yaml", "# @package _global_\n", ["-cd", "conf", "+tuning=mine"]),
    "the search path": (
        "conf/experiment/mine.yaml",
        "# @package _global_\n",
        ["hydra.searchpath=[file://conf]", "experiment=mine"],
    ),
}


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
    sweep.mark(sweep.jobs[7], "failed", "No env.")
    sweep.add(Job(500, "500", [], "", "", 1))
    with (sweep.folder / JOURNAL).open("a") as journal:
        journal.write('{"number": 3, "sta')
    assert Sweep.load(sweep.folder).jobs == sweep.jobs
    assert tally(sweep) == "500 queued, 1 failed"
    sweep.save()
    assert json.loads((sweep.folder / "sweep.json").read_text())["jobs"][7]["cause"] == "No env."
    assert not (sweep.folder / JOURNAL).exists()


def write_config(way, rate):
    name, header, flags = WAYS[way]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(header + SETTINGS.replace("RATE", rate))
    return flags


def unstart(bench, job):
    shutil.rmtree(bench.folder / str(job))


def jobs_settings(bench):
    """The rate and the secret in the config of each job that was started, composed as the job would."""
    found = []
    for note in bench.notes("configs"):
        with mock.patch.dict(os.environ, note["variables"]), job_files():
            config = compose_arguments(config_parser("", "").parse_intermixed_args(note["argv"])).config
        found.append((config.optim.lr, config.env.kwargs["api_key"]))
    return found


@pytest.mark.parametrize("way", WAYS)
def test_jobs_run_what_was_validated_whatever_becomes_of_its_file(bench, capsys, way):
    Path("after.sh").write_text(f"sed -i 's/lr: [0-9.]*/lr: 0.5/' {WAYS[way][0]}")
    assert bench.run(*write_config(way, "0.02")) == 0
    assert "lr: 0.5" in Path(WAYS[way][0]).read_text()
    unstart(bench, 0)
    assert bench.resume() == 0
    assert f"{WAYS[way][0]} has changed" in capsys.readouterr().err
    assert jobs_settings(bench) == [(0.02, SECRET)] * 2
    assert not any(b"hunter2" in path.read_bytes() for path in bench.folder.rglob("*") if path.is_file())
    Path(WAYS[way][0]).unlink()
    shutil.rmtree("conf", ignore_errors=True)
    assert jobs_settings(bench) == [(0.02, SECRET)] * 2


def test_a_deleted_folder_still_counts_but_its_secret_must_be_given_again(bench):
    Path("after.sh").write_text("rm -rf conf")
    assert bench.run(*write_config("an option", "0.02")) == 0
    unstart(bench, 0)
    with pytest.raises(UsageError, match=r"env\.kwargs\.api_key holds a secret"):
        bench.resume()
    assert bench.resume(f"env.kwargs.api_key={SECRET}") == 0
    assert jobs_settings(bench) == [(0.02, SECRET)] * 2


def test_a_grid_over_secrets_resumes_once_they_are_listed_again(bench):
    secrets = f"env.kwargs.api_key={SECRET}a,{SECRET}b"
    assert bench.run(secrets, "seed=0,1", "sweep.devices=1") == 0
    unstart(bench, 2)
    with pytest.raises(UsageError, match="in the sweep's order"):
        bench.resume()
    with pytest.raises(UsageError, match="has 4 jobs"):
        bench.resume(f"{secrets},{SECRET}c")
    assert bench.resume(secrets) == 0
    *first, again = (start["settings"] for start in bench.notes())
    assert (len(first), again["env.kwargs.api_key"], again["seed"]) == (4, f"{SECRET}b", "0")
    assert SECRET not in (bench.folder / "sweep.json").read_text()


def test_the_later_trials_of_a_search_use_the_file_as_it_was(bench):
    pytest.importorskip("optuna")
    Path("after.sh").write_text("sed -i 's/lr: [0-9.]*/lr: 0.5/' mine.yaml")
    search = ["hydra/sweeper=optuna", "algo.gamma=interval(0.9,0.99)", "hydra.sweeper.n_trials=1"]
    assert bench.run(*write_config("a file of settings", "0.02"), *search) == 0
    assert bench.resume("hydra.sweeper.n_trials=2") == 0
    assert jobs_settings(bench) == [(0.02, SECRET)] * 2


def test_the_stored_copy_of_a_file_has_the_same_values():
    odd = "a: {b: , c: '1.10', d: 1e-3}\ne: &x [yes, 'é', 007]\nf: *x\ng: |\n  two\n  # lines\nh: ${a.c}\n"
    texts = {str(path): path.read_text() for path in CONF_DIR.rglob("*.yaml")} | {"odd": odd}
    stored = json.loads(PinnedFiles(texts).stored(Secrets()))
    for name, text in texts.items():
        assert OmegaConf.to_container(OmegaConf.create(stored[name])) == OmegaConf.to_container(OmegaConf.create(text))
        assert ("@package" in stored[name]) == ("@package" in text)


def test_a_preset_that_is_added_later_changes_nothing(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/mine.yaml").write_text("kind: gym\nid: Acrobot-v1\n")
    with PinnedFiles().in_use():
        before = compose(["env=mine"], [tmp_path]).config
        (tmp_path / "preset/mine").mkdir(parents=True)
        (tmp_path / "preset/mine/ppo.yaml").write_text("# @package _global_\ntotal_steps: 7\n")
        assert compose(["env=mine"], [tmp_path]).config == before
    assert compose(["env=mine"], [tmp_path]).config.total_steps == 7
