import json
from pathlib import Path

import pytest

from rlrun.cli import sweep as command
from rlrun.config.secrets import REDACTED
from rlrun.errors import UsageError


def test_a_grid_is_every_combination_in_hydras_order(bench):
    assert bench.run("optim=adamw,lion", "seed=range(2)", "total_steps=5") == 0
    assert [(job["dir"], job["overrides"]) for job in bench.jobs()] == [
        ("0", ["optim=adamw", "seed=0", "total_steps=5"]),
        ("1", ["optim=adamw", "seed=1", "total_steps=5"]),
        ("2", ["optim=lion", "seed=0", "total_steps=5"]),
        ("3", ["optim=lion", "seed=1", "total_steps=5"]),
    ]
    settings = [start["settings"] for start in sorted(bench.notes(), key=lambda start: start["job"])]
    assert [s["logger.name"] for s in settings[1:3]] == ["optim=adamw seed=1", "optim=lion seed=0"]
    assert len({(s["logger.group"], s["logger.dir"]) for s in settings}) == 1


def test_lists_and_globs_can_be_swept(bench):
    bench.run("model.hidden_sizes=[8],[8,8]", "optim=glob(li*)")
    assert [job["overrides"] for job in bench.jobs()] == [
        ["model.hidden_sizes=[8]", "optim=lion"],
        ["model.hidden_sizes=[8,8]", "optim=lion"],
    ]


def test_an_experiment_file_can_hold_the_grid_and_the_command_line_wins(bench):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\nhydra:\n  sweeper:\n    params:\n      algo: a2c,ppo\n      seed: 1,2,3\n"
    )
    bench.run("experiment=mine", "--config-dir", "conf", "seed=7")
    assert [job["overrides"] for job in bench.jobs()] == [
        ["experiment=mine", "seed=7", "algo=a2c"],
        ["experiment=mine", "seed=7", "algo=ppo"],
    ]
    assert bench.notes()[0]["settings"]["--config-dir"] == str(bench.root / "conf")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algo.gamma=0.9,1.5", "seed=0,1"], r"between 0 and 1.*algo.gamma=1.5"),
        (["algo=ppo,pop"], "Did you mean ppo"),
        (["optim=adamw,lion", "seed=0,-1"], "seed must be at least 0"),
        (["env.id=CartPole-v1,Acrobat-v1"], "Did you mean Acrobot-v1"),
        (["env.id=./gone.py:Env"], "no file ./gone.py"),
        (["env.id=CartPole-v1,no_such_package.envs:Env"], "No module named 'no_such_package'"),
        (["env=portfolio", "env.prices=gone.csv"], "env.prices: there is no file or folder gone.csv"),
        (["init_from=gone", "seed=0,1"], "init_from: there is no file or folder gone"),
        (["optim.lrr=1,2"], "Did you mean optim.lr"),
        (["optim.lr=interval(0.1,0.2)"], "hydra/sweeper=optuna"),
        (["seed=range(0)"], "has no values"),
        (["seed=range(1000)", "total_steps=range(1,1001)"], "1,000,000 jobs"),
        (["sweep.devices=0,1"], r"sweep.devices=\[0,1\]"),
        (["sweep.devices=all"], "must be auto"),
        (["hydra/sweeper=optna"], "Did you mean optuna"),
        (["hydra/launcher=slurm"], "submitit_slurm"),
        (["trainer.accelerator=gpu"], "none is visible"),
        (["seed=0,1", "hydra.sweep.subdir=same"], "jobs 0 and 1 the same folder"),
        (["hydra.sweep.subdir=../up"], "inside the sweep's folder"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_starts(bench, overrides, message):
    with pytest.raises(UsageError, match=message):
        bench.run(*overrides)
    assert not bench.folder.exists()
    assert not bench.notes()


@pytest.mark.parametrize(
    ("overrides", "warns"),
    [
        (["model=mlp,graph_attn"], True),
        (["model=mlp,graph_attn", "env=tsp"], False),
        (["env.id=CartPole-v1,Acrobot-v1"], False),
    ],
)
def test_an_env_that_changes_unasked_gets_a_warning(bench, capsys, overrides, warns):
    assert bench.run(*overrides) == 0
    assert ("model=mlp uses CartPole-v1, model=graph_attn uses tsp" in capsys.readouterr().err) == warns


def test_job_folders_follow_hydra_sweep_subdir(bench):
    subdir = "hydra.sweep.subdir=${hydra.job.override_dirname}/${seed}-${hydra.job.num}"
    bench.run("seed=4,5", "algo=a2c", subdir, "hydra.job.config.override_dirname.exclude_keys=[seed]")
    assert [job["dir"] for job in bench.jobs()] == ["algo=a2c/4-0", "algo=a2c/5-1"]
    assert bench.run_json("algo=a2c/5-1")["status"] == "finished"


def test_sweeps_of_one_second_get_their_own_folders_and_groups(bench, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "noon")
    assert command.main([]) == command.main([]) == 0
    records = [json.loads(path.read_text()) for path in Path("outputs").glob("*/sweep.json")]
    assert len({record["group"] for record in records}) == 2


def test_a_folder_that_holds_a_sweep_or_a_run_is_refused(bench):
    bench.run("seed=0,1")
    with pytest.raises(UsageError, match="rlrun resume s"):
        bench.run("seed=2,3")
    (bench.folder / "sweep.json").unlink()
    with pytest.raises(UsageError, match="holds a run"):
        bench.run("seed=2,3")
    assert len(bench.notes()) == 2


def test_secrets_reach_the_jobs_but_not_the_record(bench, capsys):
    bench.run("env.kwargs.api_key=hunter2hunter2", "env.kwargs.do=finish,refuse")
    assert bench.notes()[0]["settings"]["env.kwargs.api_key"] == "hunter2hunter2"
    assert "hunter2" not in (bench.folder / "sweep.json").read_text() + capsys.readouterr().out
    with pytest.raises(UsageError, match=r"env\.kwargs\.api_key is a secret"):
        bench.resume()
    with (bench.folder / "0/config.yaml").open("a") as config:  # as a real run stores it
        config.write(f"\nenv: {{kwargs: {{api_key: '{REDACTED}'}}}}")
    assert bench.resume("env.kwargs.api_key=hunter2hunter2") == 1
    assert "hunter2" not in (bench.folder / "sweep.json").read_text()


def test_folder_names_can_use_any_key_of_the_config(bench):
    folders = ["hydra.sweep.dir=${env.name}-${total_steps}", "hydra.sweep.subdir=${algo.name}-${seed}"]
    assert command.main(["algo=a2c,ppo", "env=acrobot", "total_steps=5", *folders]) == 0
    assert sorted(map(str, Path().glob("*/*/run.json"))) == ["acrobot-5/a2c-0/run.json", "acrobot-5/ppo-0/run.json"]


def test_own_code_is_found_as_a_single_run_finds_it_and_is_not_imported(bench, monkeypatch):
    monkeypatch.setenv("HOME", str(bench.root))
    Path("mine.py").write_text("raise SystemExit")
    assert bench.run("env.id=mine.py:A,mine:B,'~/mine.py:C'") == 0
    assert [job["label"] for job in bench.jobs()][:2] == ["env.id=mine.py:A", "env.id=mine:B"]


def test_values_outside_hydras_grammar_are_swept_too(bench):
    bench.run("env.kwargs.city=Zürich,Genève", "env.kwargs.text='é,è'")
    kwargs = {(s["settings"]["env.kwargs.city"], s["settings"]["env.kwargs.text"]) for s in bench.notes()}
    assert kwargs == {("Zürich", "é,è"), ("Genève", "é,è")}


def test_a_misspelt_class_is_refused_before_any_job_starts(bench):
    (bench.root / "maze.py").write_text("class Maze: ...\n")
    with pytest.raises(UsageError, match=r"env\.id.*Maze"):
        bench.run("env.id=./maze.py:Maz", "seed=0,1")
    assert not bench.folder.exists()
