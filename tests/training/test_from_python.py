"""`rlrun.train` with a mapping and with objects, as in a notebook."""

import json
import re

import gymnasium as gym
import lightning
import numpy as np
import pytest
from torch import nn

import rlrun
from rlrun.config import objects
from rlrun.config.python_settings import plain_settings
from tests.conftest import ROOT

MAZE = "import gymnasium as gym\n\ndef maze(gravity=None):\n    return gym.make('CartPole-v1')\n"


@pytest.fixture
def settings(tmp_path):
    quiet = {"logger": "none", "eval": {"episodes": 0, "final_episodes": 2}, "hydra.run.dir": tmp_path / "run"}
    return quiet | {"algo": "a2c", "total_steps": np.int64(128), "env.num_envs": 2, "trainer": {"threads": 1}}


def test_objects_train_and_the_run_says_what_other_processes_need(settings, cli, capfd, tmp_path, monkeypatch):
    built, seen = [], []

    def maze(gravity):
        built.append(gravity)
        return gym.make("CartPole-v1")

    class Net(nn.Module):
        def __init__(self, observation_space, action_space, width):
            super().__init__()
            self.layer = nn.Linear(4, width)

        def forward(self, obs):
            return self.layer(obs)[:, :2], self.layer(obs)[:, 2]

    class Count(lightning.Callback):
        def on_train_batch_end(self, trainer, pl_module, *_):
            seen.append(pl_module.steps)

    gravity = np.arange(3)
    settings |= {"env.kwargs": {"gravity": gravity}, "model.kwargs.width": 3}
    run = rlrun.train(settings, env=maze, model=Net, callbacks=[Count()])
    assert (run.status, seen) == ("finished", list(range(16, 129, 16))) and built[0] is gravity
    assert re.search(r"rlrun eval needs env.id=./file.py:maze .*model.id=./file.py:Net\n", capfd.readouterr().out)
    assert rlrun.load_policy(run.dir).act(np.zeros(4)) in (0, 1)
    monkeypatch.setattr(objects, "GIVEN", {})
    with pytest.raises(rlrun.UsageError, match=r"Python object Net.*add model\.id=\./file\.py:Net"):
        rlrun.load_policy(run.dir)


def test_saved_in_a_file_the_env_resumes_the_run_elsewhere(settings, cli, tmp_path, monkeypatch):
    run = rlrun.train(settings | {"env": lambda: gym.make("CartPole-v1"), "env.vectorization": "async"})
    monkeypatch.setattr(objects, "GIVEN", {})
    refused = cli("resume", run.dir, "total_steps=256")
    assert refused.returncode == 2 and "env.id=./file.py:make" in refused.stderr
    (tmp_path / "file.py").write_text(MAZE)
    overrides = [f"env.id={tmp_path}/file.py:maze", "env.vectorization=sync", "total_steps=256", "--json"]
    resumed = json.loads(cli("resume", run.dir, *overrides).stdout)
    assert (resumed["steps"], resumed["resumes"][0]["fresh_episodes"]) == (256, 0)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"env": gym.make("CartPole-v1")}, "already built"),
        ({"model": nn.Linear(1, 1)}, "already built"),
        ({"optim": {"lrr": 1}}, "Did you mean optim.lr"),
    ],
)
def test_what_cannot_work_is_refused(settings, more, words):
    with pytest.raises(rlrun.UsageError, match=words):
        rlrun.train(settings | more)


def test_the_documented_example_runs_and_a_batch_gets_each_rows_action(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/guide/configuration.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(example.replace("20_000", '1, "logger": "none", "eval.final_episodes": 1, "eval.episodes": 0'), names)
    policy, observations = names["policy"], names["observations"]
    one_by_one = np.array([policy.act(obs) for obs in observations])
    assert policy.act_batch(observations) == pytest.approx(one_by_one, abs=1e-6)
    assert policy.act_batch(list(observations)).shape == (4, 1)
    observations[2, 0] = np.nan
    with pytest.raises(ValueError, match="on row 2"):
        policy.act_batch(observations)


def test_one_callback_needs_no_list():
    assert plain_settings({"trainer.callbacks": lightning.Callback}) == plain_settings(
        {"trainer.callbacks": [lightning.Callback]}
    )
