"""Observations of several named arrays."""

import json
import shlex
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

import rlrun
from rlrun.envs.external import ExternalEnv, protocol
from rlrun.guards.diagnostics import EnvError
from tests.envs.external.programs import compiled, program

FRAME = {"name": "frame", "dtype": "uint8", "shape": [4, 4]}
SENSORS = {"name": "sensors", "dtype": "float32", "shape": [2]}
MASK = {"name": "action_mask", "dtype": "uint8", "shape": [5]}
SMALL = ["env.num_envs=1", "trainer.backend=torch", "eval.episodes=0", "eval.final_episodes=2"]
CNN = ["model=cnn", "model.channels=[2]", "model.hidden_sizes=[16]"]


def named(*arguments):
    return program(*arguments, file="named.py")


def settings(*arguments):
    return ["env=external", f'env.command="{shlex.join(named(*arguments))}"', *SMALL]


def greeting(observation, action=None):
    fields = {"observation": observation, "action": action or {"choices": [2, 3]}, "rewards": "step"}
    return protocol.parse_greeting(b"rlrun 1 " + json.dumps(fields).encode())


def test_the_order_of_a_declaration_does_not_change_what_a_policy_sees():
    one, other = (greeting(arrays) for arrays in ([FRAME, SENSORS, MASK], [SENSORS, MASK, FRAME]))
    assert list(one.observation_space.items()) == list(other.observation_space.items())
    assert one != other


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        ([], 'a list of these with a "name"'),
        (FRAME, 'a list of these with a "name"'),
        ({"frame": {"dtype": "uint8", "shape": [4]}}, 'a list of these with a "name"'),
        ([FRAME, "sensors"], "the array 2 must be a JSON object"),
        ([FRAME, {"dtype": "uint8", "shape": [4]}], "the array 2 lacks 'name'"),
        ([FRAME, FRAME], "2 arrays have the name frame"),
        ([FRAME | {"name": "left.eye"}], "letters, digits and _.*'left.eye'"),
        ([FRAME | {"name": ""}], "letters, digits and _"),
        ([FRAME, SENSORS | {"dtype": "int32"}], "dtype of sensors must be one of"),
        ([FRAME, SENSORS | {"shape": 2}], "shape of sensors must be a list"),
        ([FRAME, SENSORS | {"shap": [2]}], "the array sensors has the unknown key 'shap'"),
        ([FRAME | {"shape": [8192, 8192]}, SENSORS], r"oversized.*uint8 \[8192, 8192\] frame"),
        ([FRAME, MASK | {"shape": [2]}], r"action_mask needs the shape \[5\]"),
    ],
)
def test_a_bad_declaration_names_the_array(observation, cause):
    with pytest.raises(protocol.Violation, match=cause):
        greeting(observation)


def test_real_actions_take_no_mask():
    with pytest.raises(protocol.Violation, match="action_mask is for choices"):
        greeting([FRAME, MASK], {"low": [0], "high": [1]})


@pytest.mark.parametrize(
    ("mode", "code", "cause"),
    [
        ("short", "protocol", "15 bytes, where the uint8 [4, 4] frame it declared takes 16"),
        ("long", "oversized", "17 bytes, where the uint8 [4, 4] frame it declared takes 16"),
        ("total", "protocol", "its own size in bytes: '8 16 5 8'"),
        ("cut", "crash", "cut short 3 bytes into the array frame"),
        ("stalled", "hang", "cut short 3 bytes into the array frame"),
    ],
)
def test_bad_data_names_the_array(mode, code, cause):
    with closing(ExternalEnv(named(mode), timeout=1.0 if code == "hang" else 30.0)) as env:
        env.reset(seed=0)
        env.step(0)
        with pytest.raises(EnvError) as caught:
            env.step(0)
    assert caught.value.code == f"external_{code}"
    assert cause in caught.value.message


@pytest.mark.parametrize(
    ("mode", "code", "field"),
    [
        ("nan", "obs_not_finite", "obs.sensors[1]"),
        ("no_legal", "no_legal_action", "action_mask"),
        ("bad_mask", "mask_invalid", "action_mask"),
    ],
)
def test_the_guards_name_the_array_and_explain_repeats_the_fault(train, cli, mode, code, field):
    run = train(*settings(mode))
    assert (run.record["fault"]["code"], run.record["fault"]["field"]) == (code, field)
    assert "Reproduced" in cli("explain", run.dir).stdout


def test_a_policy_learns_from_both_arrays_within_the_mask(train):
    quick = ["model=cnn", "model.channels=[8]", "optim.lr=2e-3", "algo.gamma=0", "total_steps=1500"]
    run = train(*settings("good"), *quick, "eval.final_episodes=10")
    assert run.record["eval"]["mean_return"] == 5  # either array alone gives 2.5


def test_a_resumed_run_equals_an_uninterrupted_one(train, cli):
    common = [*settings("good"), *CNN, "algo.rollout_steps=8", "algo.epochs=1", "optim.schedule=constant"]
    whole, half = train(*common, "total_steps=32"), train(*common, "total_steps=16")
    assert cli("resume", half.dir, "total_steps=32").returncode == 0
    weights = [torch.load(run.dir / "checkpoints/last.ckpt", weights_only=True)["state_dict"] for run in (whole, half)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("side", "model", "advised"), [(32, [], True), (32, CNN, False), (4, [], False)])
def test_a_frame_under_the_mlp_names_the_cnn(train, capfd, side, model, advised):
    assert train(*settings("good", side), *model, "algo.rollout_steps=8", "total_steps=8").status == "finished"
    assert ("obs.frame is an image" in "".join(capfd.readouterr())) == advised


@pytest.mark.slow
def test_the_export_takes_each_array_by_name(train, cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run = train(*settings("good"), *CNN, "total_steps=128")
    assert cli("export", run.dir, "--out", tmp_path / "policy.onnx").returncode == 0
    with closing(ExternalEnv(named("good"))) as env:
        obs, _ = env.reset(seed=1)
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    for mask in np.eye(5, dtype=np.uint8):
        floats = {"sensors": obs["sensors"], "obs.action": obs["action"], "action_mask": mask}
        feed = {name: array[None].astype(np.float32) for name, array in floats.items()} | {"frame": obs["frame"][None]}
        assert session.run(["action"], feed)[0] == rlrun.load_policy(run.dir).act(obs | {"action_mask": mask})


def test_the_header_sends_named_arrays_and_checks_their_types(tmp_path):
    binary = compiled(Path(__file__).with_name("named.cpp"), tmp_path)
    with closing(ExternalEnv([binary])) as env:
        assert env.observation_space == Dict(
            frame=Box(0, 255, (2, 4), np.uint8),
            sensors=Box(-np.inf, np.inf, (2,), np.float32),
            clock=Box(-np.inf, np.inf, (1,), np.float64),
            action_mask=Box(0, 1, (3,), np.uint8),
        )
        first, _ = env.reset(seed=0)
        last, *rest = env.step(2)
    assert [array.tolist() for array in first.values()] == [[[1, 2, 3, 4], [5, 6, 7, 8]], [0.5, -2], [0.1], [1, 0, 1]]
    assert [array.tolist() for array in last.values()] == [[[0] * 4] * 2, [2, 7], [1.1], [0, 0, 0]]
    assert rest == [2, False, True, {}]
    with pytest.raises(EnvError) as caught:
        ExternalEnv([binary, "swapped"]).reset(seed=0)
    assert "frame has 2 values of float32, but was declared as uint8 [2, 4]" in caught.value.details
