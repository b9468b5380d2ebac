"""Runs that start somewhere unlike a plain Linux shell."""

import os
import subprocess
import sys
import tempfile

import pytest

from rlrun.config.compose import compose
from rlrun.training.hardware import Hardware, surroundings_records
from tests import toys

BRIEF = ["total_steps=1", "env.num_envs=2", "algo.rollout_steps=4", "trainer.backend=torch"]
WIDE = "model.hidden_sizes=[300]"  # which `auto` puts on a GPU


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    """nvidia-smi lists a GPU, and torch is a build without CUDA."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", None)


def records(*overrides):
    return list(surroundings_records(compose(overrides).config, Hardware("cpu", 1, "torch")))


def test_a_gpu_that_torch_cannot_use_is_named_on_the_terminal(unusable_gpu, train, capfd):
    run = train(*BRIEF, WIDE)
    assert (run.status, toys.codes(run)) == ("finished", ["gpu_unusable"])
    assert "built without CUDA" in capfd.readouterr().err


def test_a_run_that_wants_no_gpu_hears_nothing_of_it(unusable_gpu):
    assert records() == records(WIDE, "trainer.accelerator=cpu") == []


def test_a_driver_that_is_too_old_is_named(unusable_gpu, monkeypatch):
    def refuse():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.init", refuse)
    assert "driver on your system is too old" in records(WIDE)[0].message


@pytest.mark.parametrize(
    ("variables", "launcher"),
    [
        ({"SLURM_PROCID": "2", "SLURM_NTASKS": "4"}, "srun"),
        ({"RANK": "0", "WORLD_SIZE": "4"}, "torchrun"),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4"}, "mpirun"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
    ],
)
def test_a_launcher_of_ranks_is_told_how_to_get_them(monkeypatch, variables, launcher):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    told = [launcher in record.message and "trainer.devices=4" in record.hint for record in records()]
    assert told == ([True] if launcher else [])


@pytest.mark.slow
def test_two_ranks_meet_in_a_temporary_folder_with_an_odd_name(train, tmp_path, monkeypatch):
    folder = tmp_path / "my tmp?é#%20"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    run = train(*BRIEF, "trainer.devices=2", "trainer.accelerator=cpu")
    assert (run.status, run.record["steps"], toys.codes(run)) == ("finished", 16, [])


@pytest.mark.parametrize(
    "arguments",
    [
        ["logger=[wandb,tensorboard]"],
        ["logger=wandb"],
        ["trainer.devices=2"],
        ["env.vectorization=async"],
        ["-m", "seed=0,1"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_windows_is_sent_to_wsl_for_what_needs_posix(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlrun.config.resources.sys", type(sys)("sys"))
    monkeypatch.setattr("rlrun.config.resources.sys.platform", "win32", raising=False)
    result = cli("logger=none", *BRIEF, *arguments)
    assert result.returncode == 2 and "use WSL" in result.stderr
    assert list(tmp_path.rglob("run.json")) == []


def test_a_single_run_needs_none_of_the_calls_that_windows_lacks(tmp_path):
    script = """
import os, signal, sys, types
import filelock, lightning, psutil, torch._dynamo  # each has code of its own for Windows
lightning.pytorch.trainer.connectors.signal_connector.signal = types.SimpleNamespace(**vars(signal))
for name in "SIGHUP SIGPIPE SIGUSR1 SIGUSR2 SIGCHLD SIGALRM pthread_sigmask".split():
    delattr(signal, name)
for name in "fork killpg setsid getpgid sched_getaffinity sched_setaffinity O_DIRECTORY".split():
    delattr(os, name)
sys.modules.update(resource=None, fcntl=None, termios=None)
from rlrun.cli.main import run
run()
"""
    command = [sys.executable, "-c", script, "logger=none", *BRIEF, f"hydra.run.dir={tmp_path}/run"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
