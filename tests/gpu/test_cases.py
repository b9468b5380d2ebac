"""Training, resuming, evaluating and solving on a mock CUDA device."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.config.compose import compose
from rlrun.config.groups import options
from rlrun.config.schema import KINDS
from tests import toys
from tests.domains.preference.text import tiny
from tests.gpu.cases import CASES, STEPS, custom
from tests.gpu.pretend import pretend_cuda

BRIEF = ["total_steps=1", "eval.max_episode_steps=5", "optim.schedule=constant"]
ON_GPU = [*BRIEF, "trainer.accelerator=gpu"]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """Drawing would take most of the time, and starts from arrays."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: Path(path).touch())


def on_gpu(cli, *arguments):
    """A command's JSON, and whether the GPU did any of its work."""
    with pretend_cuda() as gpu:
        result = cli(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), gpu.operations > 0


@pytest.mark.parametrize("case", CASES)
def test_it_trains_resumes_and_evaluates(train, cli, case):
    if "env=text" in CASES[case]:
        tiny.folder("gpt2")
    with pretend_cuda():
        run = train(*CASES[case], *ON_GPU)
    assert (run.status, run.record["hardware"]["accelerator"]) == ("finished", "cuda"), run.record["fault"]
    resumed, used = on_gpu(cli, "resume", run.dir, f"total_steps={run.record['steps'] + 1}")
    assert used and resumed["steps"] > run.record["steps"]
    evaluated, used = on_gpu(cli, "eval", run.dir)
    assert used and evaluated["mean_return"] == resumed["eval"]["mean_return"]


def test_the_cases_cover_every_kind_of_env_model_algorithm_and_optimizer():
    configs = [compose(overrides).config for overrides in CASES.values()]
    for group in ("model", "algo", "optim"):
        assert set(options(group)) - {getattr(config, group).name for config in configs} == set()
    assert set(KINDS["env"]) - {config.env.kind for config in configs} == set()


@pytest.mark.parametrize("case", ["continuous actions, normalizers", "a model with an LSTM"])
def test_stopped_and_resumed_on_a_gpu_it_learns_what_the_cpu_does(train, cli, case):
    whole = train(*CASES[case], *BRIEF, "trainer.backend=torch", "total_steps=24")
    with pretend_cuda():
        halves = train(*CASES[case], *ON_GPU)
    on_gpu(cli, "resume", halves.dir, "total_steps=24")
    torch.testing.assert_close(toys.weights(halves), toys.weights(whole))


def test_a_run_from_a_gpu_evaluates_acts_and_resumes_without_one(train, cli):
    with pretend_cuda():
        run = train(*CASES["ppo"], *ON_GPU)
    result = cli("eval", run.dir, "--json")
    assert json.loads(result.stdout)["mean_return"] == run.record["eval"]["mean_return"]
    assert "trained on a GPU" in result.stderr
    with pytest.warns(UserWarning, match="trained on a GPU"):
        assert rlrun.load_policy(run.dir).act(np.zeros(4)) in (0, 1)
    for refused in (cli("eval", run.dir, "trainer.accelerator=gpu"), cli("resume", run.dir, "total_steps=16")):
        assert refused.returncode == 2 and "trainer.accelerator=cpu" in refused.stderr
    assert cli("resume", run.dir, "total_steps=16", "trainer.accelerator=cpu").returncode == 0


def test_a_run_from_the_cpu_moves_to_a_gpu_when_asked(train, cli):
    run = train(*CASES["ppo"], *BRIEF)
    assert not on_gpu(cli, "eval", run.dir)[1]
    assert on_gpu(cli, "eval", run.dir, "trainer.accelerator=gpu")[1]
    resumed, used = on_gpu(cli, "resume", run.dir, "total_steps=16", "trainer.accelerator=gpu")
    assert used and resumed["hardware"]["accelerator"] == "cuda"


def test_a_model_that_moves_its_input_is_checked_and_loaded_on_the_gpu(train, cli):
    overrides = CASES["a model that moves its input"]
    assert on_gpu(cli, "check", *overrides)[1]
    with pretend_cuda():
        assert rlrun.load_policy(train(*overrides, *BRIEF).dir).act(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize(
    ("case", "text"),
    [
        ("tsp", "x,y\n0,0\n3,0\n3,4\n0,4\n1,1\n"),
        (
            "cvrp, shared baseline",
            "TYPE : CVRP\nDIMENSION : 4\nEDGE_WEIGHT_TYPE : EUC_2D\nCAPACITY : 5\nNODE_COORD_SECTION\n"
            "1 0 0\n2 3 0\n3 3 4\n4 0 4\nDEMAND_SECTION\n1 0\n2 2\n3 3\n4 4\nDEPOT_SECTION\n1\n-1\nEOF\n",
        ),
    ],
    ids=["tsp", "cvrp"],
)
def test_solve_finds_on_a_gpu_what_it_finds_on_the_cpu(train, cli, tmp_path, case, text):
    file = tmp_path / ("points.csv" if case == "tsp" else "depot.vrp")
    file.write_text(text)
    run = train(*CASES[case], *BRIEF)
    for mode in ("augment", "sample"):
        command = ["solve", run.dir, file, "--decode", mode]
        solutions, used = on_gpu(cli, *command)
        assert used and on_gpu(cli, *command, "trainer.accelerator=cpu") == (solutions, False)


def test_a_model_written_for_a_gpu_is_exported_without_one(train, cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    with pretend_cuda():
        run = train(*STEPS, *custom("Wired"), *BRIEF)
        actions = list(map(rlrun.load_policy(run.dir).act, observations))
    result = cli("export", run.dir, "--out", tmp_path / "a.onnx")
    assert result.returncode == 0, result.stderr
    assert runtime.InferenceSession(tmp_path / "a.onnx").run(None, {"obs": observations})[0].tolist() == actions


def test_the_fault_of_a_model_written_for_a_gpu_is_replayed(train, cli):
    with pretend_cuda():
        run = train(*STEPS, *custom("Wired", "limit=0.06"), "total_steps=400")
        on_a_gpu = json.loads(cli("explain", run.dir, "--json").stdout)
    for result in (on_a_gpu, json.loads(cli("explain", run.dir, "--json").stdout)):
        assert result["reproduced"] and "root" in result["layer"], result["finding"]
