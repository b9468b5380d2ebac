"""Figures that an evaluation could get wrong: long episodes, training's own data, opponents and single episodes."""

import json

import lightning
import numpy as np
import pytest

from rlrun.envs.group import FaultPolicy
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.runs.eval_metric import EvalMetric
from rlrun.training.tasks import evaluator
from rlrun.training.tasks.zero_sum import opposed_game_length
from tests import graph_toys
from tests.envs import turn_envs
from tests.training import evaluated_envs
from tests.training.evaluated_envs import Duel, LongJob

ENVS = evaluated_envs.__name__
SMALL = ["env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=1", "total_steps=64"]
JOB = [f"env.id={ENVS}:LongJob", *SMALL, "guards.enabled=false"]
ROWS = [f"env.id={ENVS}:Rows", *SMALL, "total_steps=256", "eval.final_episodes=20", "guards.enabled=false"]


class Lengths(lightning.Callback):
    """Gives each evaluation the next of `lengths`."""

    def __init__(self, lengths):
        self.lengths = lengths

    def on_train_batch_start(self, trainer, pl_module, *_):
        pl_module.eval_envs.set_attr("length", self.lengths[pl_module.iterations])


@pytest.fixture
def impatient(monkeypatch):
    for name, steps in {"ENDLESS_STEPS": 10, "SHORT_PATIENCE": 40, "LEAST_PATIENCE": 400}.items():
        monkeypatch.setattr(evaluator, name, steps)


def test_an_episode_of_6000_steps_is_played_out(train):
    result = train(*JOB, "eval.final_episodes=3").record["eval"]
    assert (result["mean_return"], result["mean_episode_length"]) == (4000, 6000)
    assert "cut_episodes" not in result


def test_a_long_env_of_turns_is_played_out(train, impatient):
    run = train("env=pettingzoo", f"env.id={turn_envs.__name__}:TakingTurns", *SMALL)
    assert run.record["eval"]["mean_episode_length"] == 16
    assert "cut_episodes" not in run.record["eval"]


def test_an_endless_env_is_waited_for_once_and_reported_as_cut(train, cli, impatient, monkeypatch):
    monkeypatch.setattr(LongJob, "steps", 0)
    run = train(*JOB, "env.kwargs.length=0", "eval.episodes=2", "eval.every=32", "eval.final_episodes=6")
    assert LongJob.steps == 64 + (400 + 10) + (40 + 10) + (400 + 5 * 10)
    result = run.record["eval"]
    assert (result["mean_return"], result["cut_episodes"], run.record["best"]["cut_episodes"]) == (-10, 6, 2)
    assert "6 of them cut short" in cli("eval", run.dir).stdout


@pytest.mark.parametrize(("asked", "played"), [("null", 10 + 3 + 3), (5, 3 * 5)])
def test_validations_of_long_episodes_take_a_quarter_of_the_steps_unless_asked(train, monkeypatch, asked, played):
    monkeypatch.setattr(evaluator, "LONG_EPISODE", 8)
    monkeypatch.setattr(LongJob, "steps", 0)
    train(*JOB, "env.kwargs.length=8", "total_steps=288", "eval.every=96", f"eval.episodes={asked}")
    assert LongJob.steps == 288 + 8 * (played + 2)


def test_cut_episodes_neither_pick_the_best_checkpoint_nor_stop_the_run(train):
    lengths = f"trainer.callbacks=[{{_target_:{__name__}.Lengths,lengths:[2,0,0]}}]"
    evaluated = ["eval.episodes=1", "eval.every=32", "eval.max_episode_steps=9", "trainer.stop_at=50000"]
    run = train(*JOB, "env.kwargs.wage=10000", "total_steps=96", *evaluated, lengths)
    assert [row["eval/return"] for row in run.history] == [30_000, 90_000, 90_000]
    assert (run.record["best"]["step"], run.record["steps"]) == (32, 96)
    assert [warning["code"] for warning in run.record["warnings"]] == ["stop_at_cut_episodes"]


def test_a_policy_that_earns_for_ever_has_reached_its_goal(train, impatient):
    run = train(*JOB, "env.kwargs={length:0,wage:1}", "eval.episodes=1", "eval.every=32", "trainer.stop_at=8")
    assert (run.record["steps"], run.record["eval"]["lower_bound"]) == (32, True)
    assert EvalMetric().rank(run.record["eval"]) > EvalMetric().rank({"mean_return": 9})


def test_rows_that_training_saw_are_marked_and_held_out_ones_are_not(train, cli, capfd):
    run = train(*ROWS)
    assert "This is no test: 20 of the 20 episodes" in "".join(capfd.readouterr())
    assert run.record["eval"]["training_episodes"] == 20
    assert run.record["eval"]["info"]["row"] == np.mean(range(20))
    (warning,) = run.record["warnings"]
    assert "eval.env.kwargs" in warning["hint"]
    assert "eval.env.kwargs" in cli("eval", run.dir).stdout
    assert "training_episodes" not in json.loads(cli("eval", run.dir, "eval.env.kwargs.split=1", "--json").stdout)


@pytest.mark.parametrize(
    ("settings", "mark"),
    [
        (["env.kwargs.values=counts"], "training_episodes"),
        (["env.num_envs=1"], "training_episodes"),
        (["env.kwargs={drawn:true,rows:50}"], "training_episodes"),
        (["env.kwargs.rows=1"], "training_episodes"),
        (["env.kwargs={drawn:true,rows:200,values:pixels}"], "training_episodes"),
        (["env.kwargs.values=bits", "env.num_envs=1"], "training_episodes"),
        (["env.kwargs={drawn:true,values:one_hot}"], None),
        (["eval.env.kwargs.split=1", "eval.episodes=10"], "validation_episodes"),
        (["env.kwargs={drawn:true,rows:100000}"], None),
        (["env.kwargs={drawn:true,values:grid}"], None),
        (["env.id=FrozenLake-v1"], None),
    ],
)
def test_only_repeated_data_is_marked(train, settings, mark):
    result = train(*ROWS, *settings).record["eval"]
    assert [key for key in result if key.endswith("_episodes")] == [mark] * bool(mark)


@pytest.mark.parametrize("self_play", ["null", "false"])
def test_opponents_who_move_at_once_are_scored_against_random_play(train, self_play):
    settings = ["algo.rollout_steps=32", "optim.lr=3e-3", "total_steps=1024", "eval.episodes=20", "eval.every=512"]
    run = train(
        "env=pettingzoo", f"env.id={ENVS}:Duel", *settings, "eval.final_episodes=400", f"env.self_play={self_play}"
    )
    # Random play names the cue one time in four.
    assert run.record["eval"]["mean_return"] == pytest.approx(0.75, abs=0.07)
    assert run.record["best"]["mean_return"] == max(row.get("eval/return", 0) for row in run.history) > 0


@pytest.mark.parametrize(
    ("make", "opposed"),
    [
        (Duel, True),
        (lambda: Duel(stake=0.5), True),
        (lambda: turn_envs.Nim(loss=0.0), True),
        (lambda: Duel("apart"), False),
        (lambda: Duel("team"), False),
        (turn_envs.TakingTurns, False),
    ],
)
def test_opponents_are_told_by_a_constant_sum_of_returns(make, opposed):
    envs = MultiAgentGroup(make, 1, lambda _, episode: episode, FaultPolicy())
    assert (opposed_game_length(envs) is not None) == opposed


def test_one_episode_has_no_spread(train, cli, capfd):
    run = train(*SMALL, "eval.final_episodes=1")
    printed = "".join(capfd.readouterr()) + cli("eval", run.dir).stdout
    assert printed.count("over 1 episode\n") >= 2
    assert "± 0 " not in printed
    assert run.record["eval"]["std_return"] is None


def test_instances_that_were_trained_on_never_enter_the_test_set(train, cli, tmp_path):
    folder = tmp_path / "instances"
    folder.mkdir()
    rng = np.random.default_rng(0)
    np.save(folder / "first.npy", rng.random((10, 4, 1)))
    run = train(*graph_toys.problem("OnlyFiles", f"env.instances={folder}", "total_steps=48"))
    assert run.record["eval"]["episodes"] == 1
    np.save(folder / "later.npy", rng.random((90, 4, 1)))
    assert json.loads(cli("eval", run.dir, "--episodes", 999, "--json").stdout)["episodes"] == 1 + 90


def test_training_random_play_and_evaluation_report_in_the_files_units(train, tmp_path):
    (tmp_path / "days").mkdir()
    for day, points in enumerate(1000 * np.random.default_rng(0).random((5, 6, 2))):
        np.savetxt(tmp_path / f"days/{day}.csv", points, delimiter=",", header="x,y", comments="")
    small = [*graph_toys.TINY, "env.num_envs=2", "env.num_starts=2", "total_steps=24"]
    run = train("env=tsp", f"env.instances={tmp_path}/days", *small)
    figures = (
        run.metrics["train/return"],
        run.record["diagnosis"]["random"]["mean_return"],
        run.metrics["eval/mean_return"],
    )
    assert all(-6000 < figure < -1000 for figure in figures)


class StopAtOnce(lightning.Callback):
    def on_train_start(self, trainer, pl_module):
        trainer.should_stop = True


def test_a_callback_that_stops_before_the_first_iteration_finishes_the_run(train):
    run = train(*SMALL, f"trainer.callbacks=[{__name__}:StopAtOnce]")
    assert (run.status, run.record["steps"], run.record["eval"]["episodes"]) == ("finished", 0, 2)
