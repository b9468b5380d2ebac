"""Hydra's flags and job settings."""

import json
import os

import yaml

from rlrun.cli.config_arguments import asks_for_sweep

ENV = """
import logging, os, pathlib
from gymnasium.envs.classic_control import CartPoleEnv

def make():
    logging.getLogger("mine").debug("built")
    pathlib.Path("seen.txt").write_text(os.environ["LEVEL"])
    return CartPoleEnv()
"""


def test_cfg_prints_a_part_of_either_config(cli):
    assert cli("algo.gamma=0.5", "--cfg", "job", "--package", "algo.gamma").stdout == "0.5\n"
    folder = "hydra.run.dir=runs/${algo.name}"
    assert yaml.safe_load(cli(folder, "--cfg", "hydra").stdout)["hydra"]["run"] == {"dir": "runs/${algo.name}"}
    assert cli(folder, "-c", "hydra", "--resolve", "-p", "hydra.run").stdout == "# @package hydra.run\ndir: runs/ppo\n"
    both = json.loads(cli("-m", "hydra/sweeper=optuna", "--cfg=all", "--json").stdout)
    assert (both["seed"], both["hydra"]["sweeper"]["n_trials"]) == (0, 20)


def test_info_shows_where_the_config_comes_from_and_hides_secrets(cli):
    shown = cli("--info", "env=cartpole_novel", "env.kwargs.api_key=hunter222").stdout
    assert all(text in shown for text in ("Config search path", "preset/cartpole_novel/ppo", "gamma: 0.98"))
    assert "hunter222" not in shown
    assert "Defaults List" not in cli("--info", "searchpath").stdout


def test_a_wandb_agents_arguments_are_overrides(cli):
    arguments = ["--algo.gamma=0.9", "--optim=lion", "--model.hidden_sizes=[8, 4]", "--algo.clip_range=None"]
    arguments += ["--guards.enabled=False", "--env.kwargs={'a b': {0: None}}", "--seed=3", "--optim.lr=1e-05"]
    config = json.loads(cli(*arguments, "--cfg=job", "--json").stdout)
    assert (config["algo"]["gamma"], config["algo"]["clip_range"], config["guards"]["enabled"]) == (0.9, None, False)
    assert (config["optim"]["name"], config["optim"]["lr"], config["seed"]) == ("lion", 1e-5, 3)
    assert (config["model"]["hidden_sizes"], config["env"]["kwargs"]) == ([8, 4], {"a b": {"0": None}})


def test_the_mode_makes_a_sweep_from_the_command_line_or_a_file(cli, tmp_path):
    assert "A grid cannot list" in cli("hydra.mode=MULTIRUN", "seed=interval(0,1)").stderr
    (tmp_path / "mine.yaml").write_text("hydra:\n  mode: MULTIRUN\n  sweeper: {params: {optim.lr: 'interval(0,1)'}}")
    assert "A grid cannot list optim.lr" in cli("--config", tmp_path / "mine.yaml").stderr
    assert not asks_for_sweep(["--config", str(tmp_path / "mine.yaml"), "hydra.mode=RUN"])


def test_job_settings_hold_in_training_and_again_on_resume(train, cli, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(ENV)
    settings = ["hydra.job.env_set.LEVEL=01_0", "hydra.job.chdir=true", "hydra.verbose=mine", "trainer.backend=torch"]
    run = train("env.id=./mine.py:make", "total_steps=64", "env.num_envs=1", "algo=a2c", *settings)
    assert (run.dir / "seen.txt").read_text() == "01_0"
    assert "[mine][DEBUG] built" in capfd.readouterr().err
    assert "LEVEL" not in os.environ and os.getcwd() == str(tmp_path)
    (run.dir / "seen.txt").unlink()
    assert cli("resume", run.dir, "total_steps=128").returncode == 0
    assert (run.dir / "seen.txt").read_text() == "01_0"
    assert cli("eval", run.dir, "--episodes", "1").returncode == 0
