import dataclasses
import json

import numpy as np
import pytest
from gymnasium import spaces

from rlrun.algos.estimators import explained_variance
from rlrun.collect.random_play import random_actions
from rlrun.diagnosis.case import Case
from rlrun.diagnosis.evidence import ranked
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.guards.watchers import EnvWatcher
from rlrun.runs.folder import RunFolder
from tests import toys
from tests.diagnosis import cases

SHORT = ["total_steps=6144", "algo.epochs=4", "optim.lr=2e-3", "eval.final_episodes=20"]


def evidence(cli, run):
    return json.loads(cli("explain", run.dir, "--json").stdout)["evidence"]


def test_random_actions_are_uniform_and_legal():
    rng = np.random.default_rng(0)
    mask = np.tile([True, False, True, False, True], (4000, 1))
    chosen = random_actions(ActionLayout(spaces.MultiDiscrete([3, 2])), rng, 4000, mask)
    assert np.bincount(chosen[:, 0]) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03) and chosen[:, 1].all()
    layout = ActionLayout(spaces.Box(2, 6, (1,)))
    amounts = layout.for_env(random_actions(layout, rng, 4000, None))
    assert np.quantile(amounts, [0.1, 0.5, 0.9]) == pytest.approx([2.4, 4, 5.6], abs=0.1)


def test_explained_variance_by_hand():
    # The errors 0, 1, 0, 1 have variance 0.25, and the targets 5.
    assert explained_variance(np.array([0, 1, 4, 5]), np.array([0, 2, 4, 6])) == {"train/explained_variance": 0.95}
    assert explained_variance(np.ones(3), np.ones(3)) == {}


def test_a_run_that_learns_stands_beside_random_play_and_has_no_warning(train, capfd):
    run = train(*cases.env("Cue"), *SHORT)
    random = run.record["diagnosis"]["random"]
    assert random["mean_return"] == pytest.approx(10, abs=1.5) and run.record["eval"]["mean_return"] > 18
    assert f"  random return {random['mean_return']:.6g}" in capfd.readouterr().out
    assert toys.codes(run) == [] and "train/explained_variance" in run.metrics


def test_not_learning_gives_the_likeliest_cause_and_a_resume_judges_anew(train, cli):
    assert "never varied" in cases.warning(train(*cases.env("BlackFrames"), *SHORT), "not_learning")["message"]
    run = train("env=pendulum", *SHORT, "optim.lr=1e-7", "eval.deterministic=false")
    assert cases.warning(run, "not_learning")["field"] == "optim.lr"
    assert cli("resume", run.dir, "total_steps=7168").returncode == 0
    warnings = json.loads((run.dir / "run.json").read_text())["warnings"]
    assert [warning["step"] for warning in warnings if warning["code"] == "not_learning"] == [7168]


def test_eval_gap_gives_both_figures_and_the_key(train, monkeypatch):
    monkeypatch.setattr("rlrun.diagnosis.verdict.MOST_EPISODES", 20)
    run = train(*cases.env("Switchback"), *SHORT)
    gap, sampled = cases.warning(run, "eval_gap"), run.record["diagnosis"]["sampled"]["mean_return"]
    assert "returned -200" in gap["message"] and f"{sampled:.4g}" in gap["message"] and sampled > -20
    assert "eval.deterministic=false" in gap["hint"]
    assert "eval_gap" not in toys.codes(train(*cases.env("Switchback"), *SHORT, "eval.deterministic=false"))


def test_the_agent_that_stays_at_chance_is_named(train):
    run = train("env=pettingzoo", *cases.env("Pair"), *SHORT)
    assert cases.warning(run, "not_learning")["agent"] == "blind"


def test_a_batched_problem_stands_beside_random_tours(train):
    run = train("model=graph_attn", "env.num_nodes=6", "total_steps=1", "eval.final_episodes=64")
    # Two uniform points of the unit square lie 0.5214 apart on average.
    assert run.record["diagnosis"]["random"]["mean_return"] == pytest.approx(-6 * 0.5214, abs=0.4)


@pytest.mark.real_pictures
def test_immediate_rewards_under_reinforce_point_to_gamma(train, cli):
    short = [*cases.env("ManyCues"), "algo=reinforce", "total_steps=6000"]
    run = train(*short)
    assert evidence(cli, run)[0]["key"] == "algo.gamma" and "train/explained_variance" not in run.metrics
    assert (run.dir / "explain.png").read_bytes().startswith(b"\x89PNG")
    myopic = dataclasses.replace(Case.of(RunFolder.open(run.dir)), config={"algo": {"gamma": 0, "baseline": "none"}})
    assert "algo.gamma" not in [item.key for item in ranked(myopic)]


def test_one_row_of_many_copies_is_not_taken_for_a_flat_signal(train, monkeypatch):
    monkeypatch.setattr("rlrun.guards.watchers.FLAT_MIN_STEPS", 1_000)
    run = train("env.num_envs=32", "algo.rollout_steps=124", "algo.epochs=1", "total_steps=3968")
    assert len(run.history) == 1 and run.metrics["train/episodes"] >= 150 and toys.codes(run) == []
    assert list(EnvWatcher().review(steps=524_288, episodes=0, longest=128, last=True)) == []


@pytest.mark.slow
def test_cartpole_with_4096_copies_has_no_warning(train):
    assert toys.codes(train("env.num_envs=4096", "algo.epochs=1", "eval.final_episodes=20")) == []
