"""Sweeps on a machine whose GPU torch cannot use."""

import pytest
import torch

from rlrun.config.compose import compose
from rlrun.sweep.devices import make_pool

TOO_OLD = "raise RuntimeError('The driver is too old')"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch without a GPU")
@pytest.mark.slow
def test_a_job_that_was_told_to_use_the_gpu_fails_and_says_why(real, monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert real.run("trainer.accelerator=gpu", "logger=none", "total_steps=1") != 0
    assert real.statuses() == ["failed"]
    assert "holds GPU 0, which torch cannot use" in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("model", "init", "gpus", "warned"),
    [("graph_attn", TOO_OLD, (), True), ("graph_attn", "pass", ("0",), False), ("mlp", TOO_OLD, (), False)],
)
def test_jobs_get_cores_where_cuda_does_not_start(tmp_path, monkeypatch, capfd, model, init, gpus, warned):
    config = compose([f"model={model}"]).config
    (tmp_path / "torch.py").write_text(f"class cuda:\n    def init():\n        {init}\n")  # for the sweep's trial
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert make_pool([config], is_local=True).machine.gpus == gpus
    assert ("so the CPU trains: RuntimeError: The driver is too old." in capfd.readouterr().err) == warned
