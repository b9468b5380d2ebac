"""Folders written in each released format keep opening. Add one for each new format, and never rewrite an old one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlrun
from tests import toys


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / f"format{request.param}", tmp_path / "run")


@pytest.mark.parametrize("checkpoint", ["last", "best"])
def test_its_policy_acts_as_its_weights_say(stored, checkpoint):
    weights = {key.removeprefix("policies.0."): v.numpy() for key, v in toys.weights(stored, checkpoint).items()}
    obs = np.float32([0.6, -0.8, 2.0])
    scaled = (obs - weights["normalizer_list.0.mean"]) * weights["normalizer_list.0.inverse_std"]
    hidden = np.tanh(weights["network.actor.0.weight"] @ scaled + weights["network.actor.0.bias"])
    torque = 2 * (weights["network.actor.2.weight"] @ hidden + weights["network.actor.2.bias"])
    assert rlrun.load_policy(stored, checkpoint).act(obs) == pytest.approx(torque, abs=1e-6)


def test_it_is_evaluated_compared_and_extended(stored, cli):
    final = json.loads((stored / "run.json").read_text())["eval"]["mean_return"]
    assert json.loads(cli("eval", stored, "--json").stdout)["mean_return"] == pytest.approx(final, rel=1e-3)
    assert json.loads(cli("compare", stored, "--json").stdout)["groups"][0]["mean"] == final
    resumed = json.loads(cli("resume", stored, "total_steps=1200", "--json").stdout)
    assert (resumed["status"], resumed["steps"], resumed["resumes"][0]["step"]) == ("finished", 1200, 800)
