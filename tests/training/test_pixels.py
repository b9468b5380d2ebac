"""Byte frames through the whole loop: the lamps env, and programs over the protocol."""

import json
import os
import shlex
import signal
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import rlrun
from rlrun.envs.lamps import Lamps, reference_returns
from tests.envs.external.programs import EXAMPLES, compiled, program

TINY = ["model=cnn", "model.channels=[4,4]", "model.hidden_sizes=[16]", "algo=reinforce", "env.num_envs=2"]


def external(*command):
    return ["env=external", f'env.command="{shlex.join(command)}"']


def weights(folder):
    return torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]


def record(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture
def spotlights(tmp_path_factory):
    return compiled(EXAMPLES / "spotlights.cpp", tmp_path_factory.getbasetemp())


@pytest.mark.slow
def test_the_cpp_example_learns_and_eval_drives_it(train, cli, spotlights):
    small = ["model=cnn", "model.channels=[8]", "model.hidden_sizes=[]", "optim.lr=1e-2", "env.num_envs=4"]
    run = train(*external(spotlights), *small, "algo=reinforce", "algo.gamma=0", "total_steps=12000")
    result = json.loads(cli("eval", run.dir, "--episodes", 20, "--json").stdout)
    assert result["episodes"] == 20
    assert result["mean_return"] > 5  # of 8, where chance gives 1.33
    assert cli("eval", run.dir, "--video", run.dir / "show.gif").returncode == 2


@pytest.mark.parametrize("mode", ["one_frame", "equal_rewards", "black"])
@pytest.mark.parametrize("algo", ["reinforce", "ppo"])
def test_degenerate_episodes_give_finite_updates(train, mode, algo):
    sizes = ["env.num_envs=1", "algo.rollout_steps=1", "algo.normalize_returns=true", "total_steps=12"]
    run = train(*external(*program(mode)), *TINY, f"algo={algo}", *sizes, "eval.final_episodes=1")
    last = run.metrics
    assert (run.status, last["guards/skipped_updates"]) == ("finished", 0)
    assert last["train/updates"] >= 4
    assert np.isfinite(last["guards/gradient_norm"])
    assert all(tensor.isfinite().all() for tensor in weights(run.dir).values())


def test_the_network_sees_bytes_as_0_to_1(train):
    policy, seen = rlrun.load_policy(train("env=lamps", *TINY, "total_steps=32").dir), []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: seen.append(inputs[0]) if isinstance(module, torch.nn.Conv2d) else None
    )
    with hook:
        action = policy.act(Lamps().reset(seed=0)[0])
    assert (seen[0].min(), seen[0].max()) == (0, 1)
    assert action in Lamps().action_space


@pytest.mark.parametrize(
    ("mode", "code"),
    [
        ("exit", "external_crash"),
        ("hang", "external_hang"),
        ("stray", "external_stray_output"),
        ("huge_frame", "external_oversized"),
        ("few_rewards", "external_reward_count"),
    ],
)
def test_a_failing_program_stops_the_run(cli, tmp_path, mode, code):
    before = set(psutil.Process().children(recursive=True))
    settings = ["env.num_envs=2", "trainer.backend=torch", f"env.timeout={1 if mode == 'hang' else 30}"]
    result = cli(*external(*program(mode)), *settings, "logger=none", f"hydra.run.dir={tmp_path}")
    assert (result.returncode, record(tmp_path)["fault"]["code"]) == (3, code)
    assert "the reactor is warm" in result.stderr
    assert "Traceback" not in result.stderr
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_signal_that_also_kills_the_program_is_an_interruption(train, cli):
    settings = ["env.num_envs=1", "trainer.backend=torch", "algo=reinforce", "algo.rollout_steps=3", "total_steps=90"]
    run = train(*external(*program("whole_job", os.getpid())), *settings)
    assert (run.exit_code, run.status, run.record["fault"], run.record["steps"]) == (143, "interrupted", None, 60)
    assert cli("resume", run.dir).returncode == 0
    assert (record(run.dir)["resumes"][0]["step"], record(run.dir)["steps"]) == (60, 90)


def test_a_bad_start_or_reward_is_a_fault_too(train, cli):
    unstarted = train(*external(*program("banner")))
    assert unstarted.record["fault"]["code"] == "external_stray_output"
    assert "Welcome!" in cli("explain", unstarted.dir).stdout
    run = train(*external(*program("nan")), "env.num_envs=1", "trainer.backend=torch")
    assert run.record["fault"]["field"] == "reward"
    assert "NaN" in cli("explain", run.dir).stdout


def test_a_resumed_run_equals_an_uninterrupted_one(train, cli, spotlights):
    settings = [*external(spotlights), *TINY, "algo.rollout_steps=8", "optim.schedule=constant"]
    whole, half = train(*settings, "total_steps=64"), train(*settings, "total_steps=32")
    assert cli("resume", half.dir, "total_steps=64").returncode == 0
    torch.testing.assert_close(weights(half.dir), weights(whole.dir), rtol=0, atol=0)


@pytest.mark.slow
def test_ctrl_c_saves_before_the_program_goes(spawn, tmp_path, spotlights):
    folder = tmp_path / "run"
    settings = [*external(spotlights), *TINY, "total_steps=1e9", "logger=none", f"hydra.run.dir={folder}"]
    process, metrics = spawn(*settings, process_group=0), folder / "metrics.jsonl"
    while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
        time.sleep(0.1)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert (process.returncode, record(folder)["status"]) == (130, "interrupted")
    assert children
    assert not any(child.is_running() for child in children)


def test_eval_films_the_lamps(train, cli, tmp_path):
    run = train("env=lamps", *TINY, "total_steps=32")
    assert cli("eval", run.dir, "--video", tmp_path / "lamps.gif").returncode == 0
    with Image.open(tmp_path / "lamps.gif") as film:
        assert (film.size, film.n_frames) == ((256, 256), 16)


@pytest.mark.slow
def test_the_export_takes_byte_frames(train, cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run = train("env=lamps", *TINY, "total_steps=32")
    assert cli("export", run.dir, "--out", tmp_path / "lamps.onnx").returncode == 0
    frames = np.stack([Lamps().reset(seed=seed)[0] for seed in range(3)])
    (actions,) = runtime.InferenceSession(tmp_path / "lamps.onnx").run(["action"], {"obs": frames})
    assert actions.dtype == np.int64
    assert actions.tolist() == [rlrun.load_policy(run.dir).act(frame).tolist() for frame in frames]


@pytest.mark.slow
def test_the_lamps_preset_closes_most_of_the_gap(train):
    run = train("env=lamps", "model=cnn", "algo=reinforce", "eval.final_episodes=200")
    assert reference_returns().gap_closed(run.record["eval"]["mean_return"]) >= 0.8
