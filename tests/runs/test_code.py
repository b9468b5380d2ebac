"""A run keeps its code."""

import importlib
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from rlrun.config.objects import as_reference
from rlrun.config.resources import usable_cores
from tests.envs.external.programs import program
from tests.runs.project import ENV, IMPORTED, TINY, record, score, write

EDITOR = """
from pathlib import Path

import lightning


class Editor(lightning.Callback):
    def on_train_start(self, *_):
        here = Path(__file__).parent
        (here / "shop.py").write_text("class Shop(")
        (here / "prices.py").write_text("BASE = 5")
        (here / "rules/inner/table.py").unlink(missing_ok=True)
        (here / "plugins/plugin_a.py").write_text("PAY = 500")
"""
MODEL = """
import torch


class Net(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = torch.nn.Linear(1, 3)

    def forward(self, obs):
        from leaning import LEAN

        out = self.layer(obs)
        return out[:, :2] + torch.tensor(LEAN), out[:, 2]
"""
SHOP = "env.id=./shop.py:Shop"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(write(tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def tiny(train, project):
    return lambda *overrides: train(*TINY, *overrides).dir


def copied(run):
    return {file.relative_to(run / "code").as_posix() for file in (run / "code").rglob("*") if file.is_file()}


def test_it_copies_what_it_imports_and_nothing_else(tiny, project):
    run = tiny(SHOP, "env.kwargs={plugin:a,data:pay.txt}")
    assert record(run)["eval"]["mean_return"] == 1111
    assert copied(run) == set(record(run)["code"]) == {*IMPORTED, "plugin_a.py"}
    assert (run / "code" / "shop.py").read_bytes() == (project / "shop.py").read_bytes()
    assert record(tiny(SHOP, "env.kwargs={plugin:a,data:pay.txt}"))["code"] == record(run)["code"]


def test_a_run_of_built_in_parts_has_no_code(tiny):
    run = tiny("env.vectorization=sync")
    assert record(run)["code"] == {} and not (run / "code").exists()


@pytest.mark.parametrize(
    "how",
    ["env.vectorization=sync", "env.vectorization=async", pytest.param("trainer.devices=2", marks=pytest.mark.slow)],
)
def test_edits_during_a_run_do_not_reach_it(tiny, project, how):
    write(project, {"editor.py": EDITOR})
    run = tiny(SHOP, how, "env.kwargs.plugin=a", "trainer.callbacks=[./editor.py:Editor]")
    assert (project / "prices.py").read_text() == "BASE = 5"
    assert (record(run)["status"], record(run)["eval"]["mean_return"]) == ("finished", 111)
    assert set(record(run)["code"]) == {*IMPORTED, "plugin_a.py", "editor.py"}


def test_the_jobs_of_a_sweep_use_the_code_that_it_started_with(project, cli, tmp_path):
    write(project, {"editor.py": EDITOR})
    settings = [*TINY, SHOP, "env.kwargs.plugin=a", "trainer.callbacks=[./editor.py:Editor]", "seed=0,1"]
    one_at_a_time = [f"trainer.threads={usable_cores()}"]
    done = cli("-m", *settings, *one_at_a_time, f"hydra.sweep.dir={tmp_path}/sweep")
    assert done.returncode == 0, done.stdout + done.stderr
    first, second = (record(tmp_path / "sweep" / name) for name in "01")
    assert first["eval"]["mean_return"] == second["eval"]["mean_return"] == 111
    assert first["code"] == second["code"]


@pytest.mark.slow
def test_a_resumed_sweep_takes_the_code_that_is_asked_for(project, cli, tmp_path):
    sweep = tmp_path / "sweep"
    assert cli("-m", *TINY, SHOP, "env.kwargs.plugin=a", "seed=0,1", f"hydra.sweep.dir={sweep}").returncode == 0
    write(project, {"prices.py": "BASE = 2"})
    assert cli("resume", sweep, "total_steps=16", "--code", "run").returncode == 0
    assert [record(sweep / name)["eval"]["mean_return"] for name in "01"] == [111, 111]
    assert "code" not in record(sweep / "0")["resumes"][0]
    assert "prices.py has changed" in cli("resume", sweep, "total_steps=24").stderr
    assert [record(sweep / name)["eval"]["mean_return"] for name in "01"] == [112, 112]
    assert list(record(sweep / "0")["resumes"][1]["code"]) == ["prices.py"]


def test_only_a_change_of_meaning_is_another_version(tiny, project, tmp_path, monkeypatch):
    first = record(tiny(SHOP))["code"]
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "elsewhere"))
    tidied = ENV.replace("An env that", "This env").replace("(0, 1, (1,))", "(\n0,  1,\n(1,),  # wide\n)")
    write(Path(), {"shop.py": tidied, "prices.py": '"""Prices."""\n\n# in cents\nBASE=1'})
    assert record(tiny(SHOP))["code"] == first
    write(Path(), {"rules/inner/table.py": "BONUS = 20\n"})
    edited = record(tiny(SHOP))
    assert edited["eval"]["mean_return"] == 21
    assert [name for name in first if edited["code"][name] != first[name]] == ["rules/inner/table.py"]


def test_commands_use_the_current_code_with_a_notice_or_the_runs_own(tiny, project, cli, tmp_path):
    run = tiny(SHOP, "env.kwargs={plugin:a,data:pay.txt}")
    earlier = record(run)["code"]
    write(project, {"plugins/plugin_a.py": "PAY = 200"})
    repeat = ["--config", run / "config.yaml", "--json"]
    for command in (["eval", run, "--json"], repeat):
        current, own = cli(*command), cli(*command, "--code", "run")
        assert (score(current), score(own)) == (1211, 1111)
        assert "plugin_a.py has changed" in current.stderr and "--code run" in current.stderr
        assert "changed" not in own.stderr
    assert score(cli("resume", run, "total_steps=16", "--code=run", "--json")) == 1111
    assert score(cli("resume", run, "total_steps=24", "--json")) == 1211
    assert [entry.get("code") for entry in record(run)["resumes"]] == [None, {"plugin_a.py": earlier["plugin_a.py"]}]
    assert (run / "code_before_resume_2" / "plugin_a.py").read_text() == "PAY = 100\n"
    assert score(cli("eval", run, "--code", "run", "--json")) == 1211


def test_a_resume_that_is_refused_leaves_the_copy_as_it_was(tiny, project, cli):
    run = tiny(SHOP)
    before = record(run)
    write(project, {"prices.py": "BASE = ("})
    done = cli("resume", run, "total_steps=16")
    assert done.returncode == 2 and "SyntaxError" in done.stderr
    assert record(run) == before | {"error": None}
    assert score(cli("eval", run, "--code", "run", "--json")) == 11


@pytest.mark.parametrize("env", ["./shop.py:Shop", "shop:Shop", "registers:Shop-v0"])
def test_the_folder_is_enough_once_the_project_is_gone(tiny, project, cli, tmp_path, monkeypatch, env):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    monkeypatch.setattr(gym, "registry", gym.envs.registration.registry)
    register = "import gymnasium as gym\ngym.register('Shop-v0', 'shop:Shop')\ngym.register('Other-v0', 'unused:X')"
    write(project, {"registers.py": register})
    run = tiny(f"env.id={env}", "env.kwargs.plugin=a").rename(tmp_path / "archived")
    assert copied(run) - {"registers.py"} == {*IMPORTED, "plugin_a.py"}
    monkeypatch.chdir(write(tmp_path / "other", {"prices.py": "BASE = 7"} if env.startswith(".") else {"a.txt": ""}))
    shutil.rmtree(project)
    evaluated = cli("eval", run, "--json")
    assert score(evaluated) == 111 and "gone, so the run's own copy is used" in evaluated.stderr
    assert score(cli("resume", run, "total_steps=16", "--json")) == 111
    assert score(cli("--config", run / "config.yaml", "--json")) == 111
    assert "code" not in record(run)["resumes"][0]


def test_a_project_that_moves_with_its_runs_keeps_its_data_and_takes_fixes(project, cli, tmp_path, monkeypatch):
    assert cli(*TINY, SHOP, "env.kwargs.data=pay.txt", "hydra.run.dir=run").returncode == 0
    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "moved")
    evaluated = cli("eval", moved / "run", "--json")
    assert score(evaluated) == 1011 and not evaluated.stderr
    write(moved, {"prices.py": "BASE = 2"})
    assert score(cli("eval", moved / "run", "env.id=moved/shop.py:Shop", "--json")) == 1012
    for choice in ("current", "run"):
        assert score(cli("eval", moved / "run", "--code", choice, "--json")) == 1011
    assert score(cli("resume", moved / "run", "total_steps=16", "--json")) == 1011
    assert score(cli("eval", moved / "run", "--json")) == 1011


def test_the_runs_own_code_is_used_in_the_place_that_an_override_names(tiny, project, cli, tmp_path, monkeypatch):
    run = tiny(SHOP, "env.kwargs={plugin:a,data:pay.txt}").rename(tmp_path / "archived")
    monkeypatch.chdir(tmp_path)
    write(project.rename(tmp_path / "moved"), {"prices.py": "BASE = 2", "rules/inner/table.py": "BONUS = 20"})
    pointed = ["env.id=moved/shop.py:Shop", "--json"]
    own = cli("eval", run, *pointed, "--code", "run")
    assert score(own) == 1111 and not own.stderr
    assert score(cli("resume", run, "total_steps=16", *pointed, "--code", "run")) == 1111
    assert score(cli("eval", run, "--json")) == 1122


def test_policies_of_two_versions_act_side_by_side(tiny, project, monkeypatch):
    write(project, {"net.py": MODEL, "leaning.py": "LEAN = [50.0, 0.0]"})
    run = tiny(SHOP, "model=custom", "model.id=./net.py:Net")
    write(project, {"leaning.py": "LEAN = [0.0, 50.0]"})
    own = rlrun.load_policy(run, code="run")
    with pytest.warns(UserWarning, match="leaning.py has changed"):
        current = rlrun.load_policy(run)
    assert [policy.act(np.zeros(1)) for policy in (own, current, own, current)] == [0, 1, 0, 1]
    monkeypatch.syspath_prepend(project)
    assert importlib.import_module("leaning").LEAN == [0, 50]
    with pytest.raises(rlrun.UsageError, match="'run' or 'current'"):
        rlrun.load_policy(run, code="old")


def test_the_modules_behind_a_python_object_are_kept(project, tmp_path, monkeypatch):
    write(project, {"stall.py": "def make():\n    import shop\n    return shop.Shop()"})
    monkeypatch.syspath_prepend(project)
    stall = importlib.import_module("stall")
    run = rlrun.train([*TINY, f"hydra.run.dir={tmp_path}/run"], env=lambda: stall.make())
    del sys.modules["stall"]
    assert set(run.record["code"]) >= {*IMPORTED, "stall.py"}


def test_the_runs_own_code_is_refused_where_there_is_none(tiny, cli):
    run = tiny(SHOP)
    (run / "code" / "prices.py").unlink()
    done = cli("eval", run, "--code", "run")
    assert done.returncode == 2 and "prices.py is missing" in done.stderr
    assert score(cli("eval", run, "--json")) == 11
    assert "needs a run" in cli("--code", "run").stderr


def test_a_scripts_class_has_one_name_until_its_meaning_changes():
    def named(script):
        scope = {"__name__": "__main__"}
        exec(script, scope)
        return as_reference(scope["Maze"])

    script = "SIZE = 3\nclass Maze:\n    def step(self):\n        return [SIZE * k for k in (1, 2)]"
    assert named(script) == named("# A maze.\n\n" + script.replace("):", "):  # one step\n"))
    assert len({named(script), named(script.replace("3", "4")), named(script.replace("*", "+"))}) == 3


def test_a_program_is_followed_and_an_edit_of_it_is_noticed(project, cli, tmp_path, monkeypatch):
    shutil.copy(program("good")[3], "program.py")
    command = f"env.command=[{sys.executable},-I,-S,program.py,good]"
    assert cli("env=external", *TINY, command, "hydra.run.dir=run").returncode == 0
    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "moved")
    assert cli("resume", moved / "run", "total_steps=16").returncode == 0
    assert "cannot change" in cli("resume", moved / "run", "total_steps=24", "env.command=other").stderr
    (moved / "program.py").write_text((moved / "program.py").read_text() + "EDITED = True\n")
    assert "program.py has changed" in cli("eval", moved / "run").stderr


def test_a_resume_keeps_what_the_user_has_put_in_code(project, cli, monkeypatch):
    monkeypatch.setenv("RLRUN_TRUST", "1")
    run = shutil.copytree(Path(__file__).parent / "stored" / "format1_project", project / "old") / "custom_model"
    write(run / "code", {"mine.py": "# my backup", "notes.py": "# my notes"})
    assert cli("resume", run, "total_steps=160").returncode == 0
    assert (run / "code" / "notes.py").exists() and list(record(run)["code"]) == ["mine.py"]
    assert (run / "code_before_resume_1" / "mine.py").read_text() == "# my backup"
