"""From a C++ program's own rule, through its logs and training, back to C++."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rlrun
from tests.envs.external.programs import EXAMPLES, compiled
from tests.envs.external.test_named import CNN, settings


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def contents(path):
    with np.load(path) as arrays:
        return {name: (array.dtype.name, array.tolist()) for name, array in arrays.items()}


def test_numpy_reads_what_the_recorder_writes(tmp_path):
    refusals = output(compiled(Path(__file__).with_name("recorder.cpp"), tmp_path), cwd=tmp_path).stdout
    assert contents(tmp_path / "named.npz") == {
        "obs.frame": ("uint8", [[[7, 255]]] * 3),
        "obs.clock": ("float64", [[0.1], [0.2], [0.3]]),
        "actions": ("int64", [[3, 4], [0, 1], [2, 2]]),
        "rewards": ("float64", [1.5, -2, 1e-9]),
        "episode_starts": ("bool", [True, False, True]),
        "terminated": ("bool", [False, True, False]),
    }
    assert contents(tmp_path / "plain.npz") == {
        "obs": ("float32", [[1, 2]]),
        "actions": ("float32", [[-0.25]]),
        "episode_starts": ("bool", [True]),
        "terminated": ("bool", [True]),
    }
    assert refusals.replace("rlrun: ", "").splitlines() == [
        "there is nothing to save before the first end_episode()",
        "clock has 1 values of float32, but was declared as float64 [1]",
        "the action has 1 values, but 2 were declared",
        "4 steps were recorded, but 3 rewards",
        "cannot write missing/named.npz",
    ]


@pytest.mark.slow
def test_the_export_acts_in_cpp_as_the_loaded_policy_does(train, cli, tmp_path):
    binary = compiled(Path(__file__).with_name("policy.cpp"), tmp_path, onnx=True)
    run = train(*settings("good"), *CNN, "model.memory=gru", "total_steps=256")
    assert cli("export", run.dir, "--out", tmp_path / "policy.onnx").returncode == 0
    policy = rlrun.load_policy(run.dir)
    policy.reset()
    expected = []
    for step in range(20):
        obs = {"sensors": [step % 3 - 1, 0.5], "frame": np.full((4, 4), 13 * step), "action": [step % 4]}
        expected.append(str(policy.act(obs | {"action_mask": np.arange(5) != step % 5})))
    played = output(binary, tmp_path / "policy.onnx")
    assert played.stdout.split() == expected * 2
    assert len(set(expected)) > 2
    assert re.search(r"not trained on .*frame.*\[4, 5\]", played.stderr)


@pytest.mark.slow
def test_the_example_starts_from_its_rule_and_beats_it_without_python(train, cli, tmp_path):
    parcels = compiled(EXAMPLES / "parcels.cpp", tmp_path, onnx=True)
    output(parcels, "--record", tmp_path / "rule.npz")
    story = ["env=external", f"env.command={parcels}", "model=cnn", f"pretrain.data={tmp_path}/rule.npz"]
    run = train(*story, "total_steps=20000")
    assert run.record["pretrain"]["accuracy"] > 0.9
    assert cli("export", run.dir, "--out", tmp_path / "parcels.onnx").returncode == 0
    report = output(parcels, "--policy", tmp_path / "parcels.onnx").stdout
    parcels_dropped, by_policy, by_rule = map(int, re.findall(r"\d+", report))
    assert 0.55 < by_rule / parcels_dropped < 0.65
    assert by_policy > 1.15 * by_rule
