"""A kind of env outside rlrun, on public names."""

import json
import re
import shutil

import numpy as np
import pytest
import torch

import rlrun
from tests.conftest import ROOT
from tests.training.test_measuring import weights

FILE = ROOT / "examples/bandit.py"
BANDIT = ["env=task", f"env.id={FILE}:Bandit", "env.num_envs=2", "eval.final_episodes=500", "optim.schedule=constant"]


def test_it_uses_only_public_names():
    text = FILE.read_text()
    assert not re.search(r"(from|import) rlrun\.", text)
    assert all(isinstance(getattr(rlrun, name), type) for name in re.findall(r"rlrun\.(\w+)", text))


def test_from_a_package_it_learns_resumes_exactly_and_is_evaluated(train, cli, tmp_path, monkeypatch):
    (tmp_path / "own_kinds").mkdir()
    (tmp_path / "own_kinds/__init__.py").touch()
    shutil.copy(FILE, tmp_path / "own_kinds")
    monkeypatch.syspath_prepend(tmp_path)
    settings = [*BANDIT, "env.id=own_kinds.bandit:Bandit", "optim.lr=3e-3", "eval.episodes=50"]
    whole = train(*settings, "total_steps=4096")
    half = train(*settings, "total_steps=2048")
    assert cli("resume", half.dir, "total_steps=4096").returncode == 0
    torch.testing.assert_close(weights(half.dir), weights(whole.dir), rtol=0, atol=0)
    assert whole.record["eval"]["regret"] < 0.15  # random play has about 0.8
    assert whole.record["warnings"] == []
    assert json.loads(cli("eval", whole.dir, "--json").stdout).items() >= whole.record["eval"].items()
    assert rlrun.load_policy(whole.dir).act(np.zeros(8, np.float32)) in range(4)


@pytest.mark.parametrize("algo", [["algo=reinforce"], ["algo=dqn", "algo.learning_starts=0"]], ids=str)
def test_other_algorithms_take_its_rollouts(train, algo):
    run = train(*BANDIT, *algo, "algo.rollout_steps=16", "total_steps=64", "trainer.backend=torch")
    assert run.status == "finished" and run.metrics["train/updates"] > 0


def test_an_exception_in_it_is_a_fault_that_names_the_method(train, cli, tmp_path):
    (tmp_path / "broken.py").write_text(FILE.read_text().replace("actions[:, 0]]", "actions[:, 1]]"))
    settings = [*BANDIT, f"env.id={tmp_path}/broken.py:Bandit"]
    assert "Batches.collect() raised IndexError" in train(*settings).record["fault"]["message"]
    assert cli("check", *settings).returncode == 3


def edited(tmp_path, *replacements):
    text = FILE.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "edited.py").write_text(text)
    return [*BANDIT, f"env.id={tmp_path}/edited.py:Bandit", "algo.rollout_steps=8", "total_steps=16"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("rewards=shaped(rewards)", "rewards=rewards[None]", "rewards as [1, 16], not [1, 16, 1]"),
        ("rewards=shaped(rewards)", "rewards=shaped(rewards * np.nan)", "NaN or inf in rewards"),
        ('act({"obs": obs}', 'act({"state": obs}', "observations of actor.act() are state"),
        ('Collected({"policy": rollout}, self.size', 'Collected({"policy": rollout}, 0', "took 0 steps"),
        ('Collected({"policy"', 'Collected({"agent"', "the policies are ['policy']"),
        ("Evaluation(earned.tolist()", "Evaluation(earned * np.nan", "Bandit.evaluate() gave a NaN"),
    ],
)
def test_a_wrong_result_is_named(train, tmp_path, old, new, said):
    fault = train(*edited(tmp_path, (old, new)), "trainer.backend=torch").record["fault"]
    assert fault["code"] == "task_contract" and said in fault["message"]


def test_numpys_own_types_and_generators_are_taken(train, cli, tmp_path):
    settings = edited(
        tmp_path,
        (".astype(np.float32)", ""),
        (".tolist()", ""),
        ("float(np.mean(", "np.float32(np.mean("),
        ("self.rng.bit_generator.state", "self.rng"),
        ("        return 0\n", ""),
    )
    half = train(*settings, "trainer.backend=torch")
    assert cli("resume", half.dir, "total_steps=32").returncode == 0
    whole = train(*settings, "trainer.backend=torch", "total_steps=32")
    torch.testing.assert_close(weights(half.dir), weights(whole.dir), rtol=0, atol=0)
    assert type(whole.record["eval"]["regret"]) is float


def test_a_recurrent_model_is_refused(train):
    with pytest.raises(rlrun.UsageError, match="no recurrent state"):
        train(*BANDIT, "model.memory=gru", "trainer.backend=torch")


def test_another_class_is_refused(train):
    with pytest.raises(rlrun.UsageError, match=r"no subclass of rlrun\.Task"):
        train("env=task", f"env.id={FILE}:Batches")


def test_the_documented_off_policy_algorithm_learns_it(train):
    algorithm = ["algo=custom", f"algo.id={ROOT}/examples/q_learning.py:QLearning"]
    run = train(*BANDIT, *algorithm, "optim.lr=3e-3", "total_steps=1024")
    assert run.record["eval"]["regret"] < 0.15
