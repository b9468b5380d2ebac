"""Machines with a GPU that a run does not need, or that torch cannot use."""

import json
import os

import pytest
import torch

from tests import toys
from tests.gpu.pretend import pretend_cuda

BRIEF = ["total_steps=1", "env.num_envs=2", "algo.rollout_steps=4", "trainer.backend=torch"]
WIDE = "model.hidden_sizes=[300]"  # which `auto` puts on a GPU
TORCHS_OPTIMIZER = ["optim=custom", "optim.id=torch.optim:Adam"]


@pytest.fixture
def old_driver(monkeypatch):
    """NVML counts a GPU, so torch says that CUDA is available, and starting it fails. Gives the attempts."""
    attempts = []

    def start(*_):
        attempts.append(True)
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.random.device_count", lambda: 1)
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: torch.device("cuda"))
    for name in ("torch.cuda._lazy_init", "torch.cuda.random._lazy_init", "torch.accelerator.current_stream"):
        monkeypatch.setattr(name, start)
    return attempts


@pytest.mark.parametrize("overrides", [[], [WIDE, "trainer.accelerator=cpu", *TORCHS_OPTIMIZER]])
def test_a_run_on_the_cpu_never_starts_cuda(old_driver, train, cli, overrides):
    run = train(*BRIEF, *overrides)
    assert (run.status, toys.codes(run)) == ("finished", [])
    assert cli("eval", run.dir).returncode == cli("check", *BRIEF, *overrides).returncode == 0
    assert not old_driver


def test_an_export_never_starts_cuda(old_driver, train, cli, tmp_path):
    pytest.importorskip("onnxscript")
    assert cli("export", train(*BRIEF).dir, "--out", tmp_path / "policy.onnx").returncode == 0
    assert not old_driver


def test_with_a_driver_that_is_too_old_the_cpu_trains_unless_the_gpu_was_asked_for(old_driver, train, cli, tmp_path):
    run = train(*BRIEF, WIDE, *TORCHS_OPTIMIZER)
    assert (run.status, run.record["hardware"]["accelerator"]) == ("finished", "cpu")
    (warning,) = run.record["warnings"]
    assert warning["code"] == "gpu_unusable" and "driver on your system is too old" in warning["message"]
    assert json.loads(cli("eval", run.dir, "--json").stdout)["mean_return"] == run.record["eval"]["mean_return"]
    refused = cli(*BRIEF, "trainer.accelerator=gpu", "logger=none", f"hydra.run.dir={tmp_path}/refused")
    assert refused.returncode == 2 and "too old" in refused.stderr


class Flags(torch.optim.SGD):
    """Notes the flags under which it steps."""

    def step(self):
        cublas = os.environ.get("CUBLAS_WORKSPACE_CONFIG")
        type(self).seen = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark, cublas


@pytest.mark.parametrize(("asked", "flags"), [("true", (True, False, ":4096:8")), ("false", (False, True, None))])
def test_deterministic_algorithms_are_in_force_during_the_run_that_asks(train, monkeypatch, asked, flags):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with pretend_cuda():
        monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
        train(*BRIEF, WIDE, "optim=custom", f"optim.id={__name__}:Flags", f"trainer.deterministic={asked}")
    assert Flags.seen == flags
    assert not torch.are_deterministic_algorithms_enabled() and torch.backends.cudnn.benchmark
