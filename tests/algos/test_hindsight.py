"""Hindsight relabelling, on walks whose observations say what each step must pay."""

import dataclasses

import numpy as np
import pytest
import torch

import rlrun
from rlrun.envs.goals import BATCH_TRIALS
from tests import toys
from tests.algos.goal_toys import HERE, env
from tests.algos.replay_toys import assembled
from tests.conftest import ROOT

DQN = ["algo=dqn", "algo.hindsight=true", "algo.gamma=0.5", "trainer.backend=torch"]
SMALL = ["algo.learning_starts=16", "algo.minibatch_size=8", "algo.buffer_size=50", "optim.schedule=constant"]
SMALL += ["eval.final_episodes=1"]
EXAMPLES = f"env.id={ROOT}/examples/goals.py"


def wrapper(name):
    return f"env.wrappers=[{HERE}:{name}]"


def sampled(*overrides, steps=1):
    """A minibatch, with each row's start, step and goal step. Batches have had their trials by then."""
    with assembled(*DQN, "algo.buffer_size=101", *overrides) as module:
        buffer = module.algorithm().buffer
        for _ in range(8):
            buffer.add(module.collector.collect().rollouts["policy"])
        for _ in range(BATCH_TRIALS):
            buffer.sample_arrays(16)
        batch = buffer.sample_arrays(1_000, steps)
    start, time = batch.obs["obs.observation"].T
    goals, next_goals = (
        np.column_stack([array for name, array in obs.items() if "desired" in name])
        for obs in (batch.obs, batch.next_obs)
    )
    assert (goals == next_goals).all() and (goals[:, 0] == start).all()
    return batch, start, time + 1, goals[:, 1]


@pytest.mark.parametrize(
    ("case", "ends"),
    [
        (env("Walk"), False),
        ([*env("Walk", "ends=true"), "env.num_envs=3", "algo.rollout_steps=5"], True),
        (env("Single"), False),
        (env("Single", "ends=true"), True),
        (env("Smeared"), False),
        (env("Abstract", "ends=true"), True),
        ([*env("Walk", "ends=true"), wrapper("Nested")], True),
    ],
)
def test_a_step_pays_and_ends_as_it_would_have_for_its_new_goal(case, ends):
    batch, start, step, goal = sampled(*case)
    assert (batch.rewards == (step == goal)).all()
    # The fourth step meets the time limit, after which values go on.
    assert (batch.discounts == np.where(ends & (step == goal), 0, 0.5)).all()
    assert ((goal >= step) | (start % 2 == 1)).all()
    assert set(goal[(step == 2) & (start % 2 == 0)]) == {2, 3, 4, 9}
    assert (goal[start % 2 == 0] == 9).mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(("name", "ends"), [("Brink", True), ("Dense", False)])
def test_before_any_goal_is_reached_only_a_sparse_reward_is_taken_to_end_episodes(name, ends):
    with assembled(*DQN, *env(name), "algo.learning_starts=99") as module:
        module.iterate()
        batch = module.algorithm().buffer.sample_arrays(100)
    assert set(batch.discounts[batch.rewards == 0]) == {0 if ends else 0.5}


def test_only_steps_that_keep_their_goal_span_several():
    batch, start, step, goal = sampled(*env("Walk"), steps=3)
    spans = batch.next_obs["obs.observation"][:, 1] - step + 1
    assert (batch.discounts == 0.5**spans).all()
    assert (spans[(start % 2 == 0) & (goal != 9)] == 1).all()
    assert (spans[goal == 9] == np.minimum(3, 5 - step[goal == 9])).all()
    assert set(batch.rewards[(step == 1) & (goal == 3)]) == {0, 0.25}


@pytest.mark.parametrize("name", ["Walk", "Single"])
def test_a_crash_and_its_penalty_hold_under_any_goal(name):
    batch, _, step, goal = sampled(*env(name, "crash=5"))
    assert (batch.rewards == (step == goal) - 5 * (step == 4)).all()
    assert (batch.discounts == np.where(step == 4, 0, 0.5)).all()


@pytest.mark.parametrize(
    "case",
    [
        [*env("Informed"), "env.num_envs=2"],
        [*env("Informed"), "env.num_envs=2", "env.vectorization=async", "env.workers=1"],
        [*env("informed_batch"), "env.num_envs=2"],
    ],
    ids=["sync", "async", "vector"],
)
def test_compute_reward_gets_each_steps_own_info(case):
    batch, _, step, goal = sampled(*case)
    assert (batch.rewards == step * (step == goal)).all()


def test_a_wrappers_compute_reward_comes_before_the_envs():
    batch, _, step, goal = sampled(*env("Walk"), wrapper("HonestlyDoubled"))
    assert (batch.rewards == np.where(step == goal, 1, -1)).all()


@pytest.mark.parametrize(("name", "relabelled"), [("Walk", True), ("Informed", False)])
def test_logged_steps_are_relabelled_unless_that_needs_their_info(name, relabelled):
    with assembled(*DQN, *env(name)) as module:
        buffer = module.algorithm().buffer
        logged, played = (module.collector.collect().rollouts["policy"] for _ in range(2))
        buffer.add(dataclasses.replace(logged, infos=None))
        buffer.add(played)
        start, goal = buffer.sample_arrays(500).obs["obs.desired_goal"].T
    assert (1 in goal[np.isin(start, logged.obs["obs.observation"][..., 0])]) == relabelled
    assert b"unread" not in buffer.columns["info"].tobytes()


def test_a_goal_that_never_varies_does_not_hide_the_others_and_rounding_is_no_disagreement():
    with assembled(*DQN, *env("Brink"), "algo.learning_starts=99") as module:
        module.iterate()
    normalizer = module.policy().normalizers["obs.desired_goal"]
    assert normalizer(torch.tensor([[1, 1], [1, 1.5]]))[:, 1].tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize(
    ("case", "text"),
    [
        (["env=cartpole"], "a Dict with the keys achieved_goal and desired_goal"),
        ([*env("Walk"), "env.wrappers=[FlattenObservation]"], "wrapper that flattens"),
        (["env=pettingzoo", "env.id=mpe2.simple_spread_v4:parallel_env"], "single agent"),
        (env("Unequal"), "the same space"),
        (env("Silent"), "needs a method compute_reward"),
        ([*env("Walk"), wrapper("Doubled")], r"gave 0 where step\(\) paid -1"),
        (env("Walk", "ends=true", "bonus=10"), r"gave 1 where step\(\) paid 11"),
        (env("Restless"), r"compute_terminated\(\) must agree"),
        (env("Undefined"), "returned inf"),
        (env("Raising"), r"KeyError: 'absent' \(goal_toys.py"),
    ],
)
def test_an_env_that_breaks_the_convention_is_refused(case, text):
    with pytest.raises(rlrun.UsageError, match=text), assembled(*DQN, *case) as module:
        module.iterate()


@pytest.mark.parametrize("hindsight", [False, True])
def test_only_without_it_is_there_nothing_to_learn_from(train, monkeypatch, hindsight):
    monkeypatch.setattr("rlrun.guards.watchers.FLAT_STEPS", 32)
    run = train(*DQN, f"{EXAMPLES}:BitFlip", *SMALL, f"algo.hindsight={hindsight}", "total_steps=64")
    hints = [warning["hint"] for warning in run.record["warnings"] if warning["code"] == "no_learning_signal"]
    assert ["algo.hindsight=true" in hint for hint in hints] == ([] if hindsight else [True])


@pytest.mark.parametrize(
    ("case", "text"), [(["algo=ppo"], "sac"), ([*DQN, *env("Walk"), wrapper("Doubled")], "must agree with step()")]
)
def test_the_command_refuses_in_one_line(cli, tmp_path, case, text):
    result = cli(*case, "algo.hindsight=true", "logger=none", f"hydra.run.dir={tmp_path}/run")
    assert result.returncode == 2 and text in result.stderr.splitlines()[-1]


def test_a_late_disagreement_stops_the_run_at_a_checkpoint(train, cli):
    late = ["algo.learning_starts=0", "algo.updates_per_step=1", "algo.rollout_steps=1", "total_steps=200"]
    run = train(*DQN, *env("Walk", "bonus=10"), *SMALL, *late)
    assert run.record["fault"]["code"] == "goal_mismatch" and run.record["steps"] > 0
    assert cli("explain", run.dir).returncode == 0


@pytest.mark.parametrize(
    "case",
    [
        ["algo=dqn", *env("Informed"), "env.num_envs=2", "algo.rollout_steps=1", "algo.updates_per_step=0.5"],
        ["algo=dqn", *env("Walk", "ends=true"), "algo.rollout_steps=2", "trainer.backend=torch"],
        ["algo=sac", f"{EXAMPLES}:Reach"],
        pytest.param([*DQN, *env("Informed"), "algo.rollout_steps=1", "trainer.devices=2"], marks=pytest.mark.slow),
    ],
    ids=["info", "ends", "sac", "two ranks"],
)
def test_stopped_and_resumed_equals_uninterrupted(train, cli, case):
    whole, halves = (train(*case, "algo.hindsight=true", *SMALL, f"total_steps={steps}") for steps in (96, 62))
    assert cli("resume", halves.dir, "total_steps=96").returncode == 0
    torch.testing.assert_close(toys.weights(halves), toys.weights(whole), rtol=0, atol=0)
    assert "state_not_saved" not in [warning["code"] for warning in whole.record["warnings"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [["algo=dqn", f"{EXAMPLES}:BitFlip", "total_steps=60000"], ["algo=sac", f"{EXAMPLES}:Reach", "total_steps=20000"]],
    ids=["dqn", "sac"],
)
def test_it_solves_what_is_not_solved_without(train, case):
    runs = [train(*case, f"algo.hindsight={on}", "eval.final_episodes=100") for on in ("true", "false")]
    solved, without = (run.record["eval"]["info"]["is_success"] for run in runs)
    assert solved >= 0.9 and without <= 0.1
    assert runs[0].record["warnings"] == []
