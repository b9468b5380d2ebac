import json
import sys

import numpy as np
import pytest
from PIL import Image

import rlrun
from tests import oddities, toys

SMALL = ["env.num_envs=2", "algo.rollout_steps=24", "algo.epochs=1", "optim.schedule=constant", "total_steps=240"]


def edit(run, old, new):
    file = run.dir / "config.yaml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_an_edit_of_config_yaml_is_recorded_or_refused(train, cli):
    run = train(*SMALL, "optim.lr=0.125")
    edit(run, "num_envs: 2", "num_envs: 3")
    refused = cli("resume", run.dir, "total_steps=480")
    assert refused.returncode == 2 and "env.num_envs cannot change from 2 to 3" in refused.stderr
    edit(run, "num_envs: 3", "num_envs: 2")
    edit(run, "lr: 0.125", "lr: 0.001")
    assert "from 0.125 to 0.001" in cli("resume", run.dir).stderr
    assert cli("resume", run.dir, "total_steps=480", "logger=none").returncode == 0
    changes = json.loads((run.dir / "run.json").read_text())["resumes"][0]["changes"]
    assert changes["optim.lr"] == {"from": 0.125, "to": 0.001}


def test_a_short_run_also_has_a_previous_checkpoint(train, cli):
    whole, half = train(*SMALL, "total_steps=480"), train(*SMALL)
    (half.dir / "checkpoints/last.ckpt").write_bytes(b"")
    assert "last.ckpt is damaged" in cli("resume", half.dir, "total_steps=480").stdout
    assert toys.same_weights(whole, half)


@pytest.mark.parametrize("name", ["KeptInDict", "Alternating", "Smoothed"])
def test_an_unusual_optimizer_resumes_exactly(train, cli, name):
    overrides = [*SMALL, "optim=custom", f"optim.id={oddities.__file__}:{name}"]
    whole, half = train(*overrides, "total_steps=480"), train(*overrides)
    assert cli("resume", half.dir, "total_steps=480").returncode == 0
    assert toys.same_weights(whole, half)


def test_no_two_evaluations_share_a_seed(train, tmp_path):
    # The guards' experiments repeat their own seeds on purpose.
    train(*SMALL, *toys.env("Guess", log=tmp_path / "seeds"), "eval.episodes=2", "guards.enabled=false")
    seeds = (tmp_path / "seeds").read_text().split()
    assert len(seeds) == len(set(seeds)) > 40


def test_a_module_that_has_moved_can_be_pointed_to(train, cli, tmp_path, monkeypatch):
    (tmp_path / "my_worlds.py").write_text("from tests.envs.toy_envs import Guess")
    monkeypatch.syspath_prepend(tmp_path)
    run = train(*SMALL, "env.id=my_worlds:Guess")
    (tmp_path / "my_worlds.py").rename(tmp_path / "moved.py")
    del sys.modules["my_worlds"]
    assert "my_worlds.py is gone" in cli("eval", run.dir).stderr
    assert cli("resume", run.dir, "total_steps=480", f"env.id={tmp_path}/moved.py:Guess").returncode == 0


def test_a_given_mask_and_the_observations_both_count(train):
    policy = rlrun.load_policy(train(*SMALL, *toys.env("Spaces", mask="obs")).dir)
    obs = {"state": np.zeros(3, np.float32), "action_mask": np.int8([0, 1, 1])}
    assert {policy.act(obs, [1, 0, 1], deterministic=False) for _ in range(20)} == {1}
    with pytest.raises(ValueError, match="no legal action"):
        policy.act(obs, [1, 0, 0])


def test_frames_between_0_and_1_are_not_filmed_black(train, cli, tmp_path):
    cli("eval", train(*SMALL, f"env.id={oddities.__file__}:FloatFrames").dir, "--video", tmp_path / "film.gif")
    assert np.asarray(Image.open(tmp_path / "film.gif").convert("RGB")).min() == 255
