"""Sweeps on a machine whose GPU torch cannot use."""

import pytest
import torch

from rlrun.config.compose import compose
from rlrun.sweep.jobs import make_pool


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch without a GPU")
def test_a_job_that_holds_the_gpu_fails_and_says_why(real, monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert real.run("model=graph_attn", "logger=none", "total_steps=1") != 0
    assert real.statuses() == ["failed"]
    assert "holds GPU 0, which torch cannot use" in "".join(capfd.readouterr())


@pytest.mark.parametrize(("model", "warned"), [("graph_attn", True), ("mlp", False)])
def test_with_a_cpu_build_the_sweep_says_that_the_gpu_stays_idle(tmp_path, monkeypatch, capfd, model, warned):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.13.0+cpu")
    assert make_pool([compose([f"model={model}"]).config], is_local=True).machine.gpus == ()
    assert ("built without CUDA" in capfd.readouterr().err) == warned
