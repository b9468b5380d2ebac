"""A user's own objective, estimator and algorithm get guards, metrics and exact resume."""

import json
import math

import numpy as np
import pytest
import torch

import rlrun
from tests import toys
from tests.conftest import ROOT

PARTS = "tests.algos.own_parts"
SMALL = ["total_steps=512", "env.num_envs=2", "algo.rollout_steps=32", "optim.schedule=constant"]
AUXILIARY = ROOT / "examples" / "auxiliary_loss.py"
PREDICTOR = ["model=custom", f"model.id={AUXILIARY}:Predictor", "algo.epochs=2"]
Q_LEARNING = ["algo=custom", f"algo.id={PARTS}:QLearning"]


def test_the_auxiliary_loss_changes_the_shared_weights_and_falls(train):
    objective = f"algo.objective={{id:'{AUXILIARY}:WithPrediction',kwargs:{{weight:%s}}}}"
    without, run = (train(*SMALL, *PREDICTOR, "optim.lr=1e-2", "trainer.log_every=64", objective % w) for w in (0, 1))
    body = "policies.0.network.model.body.0.weight"
    assert not torch.equal(toys.weights(run.dir)[body], toys.weights(without.dir)[body])
    assert run.history[-1]["loss/prediction"] < without.history[-1]["loss/prediction"] / 2
    assert run.record["hardware"]["backend"] == "torch"


@pytest.mark.parametrize(
    "part",
    [
        [*PREDICTOR, f"algo.objective={AUXILIARY}:WithPrediction"],
        [f"algo.estimator={PARTS}:Centred", "algo.normalize_returns=true", "algo.epochs=2"],
        Q_LEARNING,
        ["algo=custom", "algo.id=rlrun:PolicyGradient"],
        ["algo=custom", f"algo.id={ROOT}/tests/algos/own_parts.py:Imitator"],
    ],
    ids=["objective", "estimator", "algorithm", "ppo", "records"],
)
def test_it_resumes_bit_for_bit_and_is_evaluated(train, cli, part):
    whole, half = train(*SMALL, *part), train(*SMALL, *part, "total_steps=256")
    assert cli("resume", half.dir, "total_steps=512").returncode == 0
    assert toys.same_weights(whole, half)
    assert "state_not_saved" not in [warning["code"] for warning in whole.record["warnings"]]
    assert json.loads(cli("eval", half.dir, "--json").stdout)["mean_return"] == whole.record["eval"]["mean_return"]
    assert rlrun.load_policy(half.dir).act(np.zeros(4, np.float32)) in (0, 1)


@pytest.mark.parametrize("env", [[], ["env=tsp", "env.num_nodes=5", "model=graph_attn", "model.embed_dim=8"]])
def test_a_subclass_that_changes_nothing_trains_as_the_built_in_objective(train, env):
    settings = [*SMALL, *env, "trainer.backend=torch", "algo.epochs=2", "algo.clip_range=0.01", "algo.entropy_coef=0.1"]
    assert toys.same_weights(train(*settings), train(*settings, f"algo.objective={PARTS}:Unchanged"))


def test_a_function_is_an_objective_and_gets_scheduled_coefficients(train):
    schedule = ["algo.entropy_coef=0.8", "algo.entropy_schedule=linear", "algo.clip_schedule=cosine"]
    objective = f"algo.objective={{_target_:{PARTS}.pushed_left,weight:2}}"
    run = train(*SMALL, *schedule, objective, "trainer.log_every=64", "optim.lr=0.01", "algo.epochs=4")
    done = np.arange(8) / 8
    assert [row["loss/coefficient"] for row in run.history] == pytest.approx(0.8 * (1 - done))
    assert [row["train/clip_range"] for row in run.history] == pytest.approx(0.1 * (1 + np.cos(math.pi * done)))
    assert run.history[-1]["loss/total"] == pytest.approx(2 * run.history[-1]["loss/left"])
    assert run.history[-1]["loss/left"] < 0.1 and "loss/kl" in run.history[-1]


@pytest.mark.parametrize(
    ("flaw", "code", "words"),
    [
        ("nan", "loss_not_finite", "the mine loss is NaN"),
        ("gradient", "gradient_not_finite", "the mine loss is finite, but its gradient is not"),
        ("shape", "loss_invalid", "the mine loss has shape [64]"),
        ("raises", "objective_raised", "KeyError: 'absent' (own_parts.py, line"),
    ],
)
def test_an_objectives_fault_is_traced_to_its_term(train, cli, flaw, code, words):
    run = train(*SMALL, f"algo.objective={{id:'{PARTS}:Flawed',kwargs:{{flaw:'{flaw}'}}}}")
    fault = run.record["fault"]
    assert (fault["code"], fault["source"]) == (code, "objective") and words in fault["message"]
    explained = json.loads(cli("explain", run.dir, "--json").stdout)
    assert explained["reproduced"] and explained.get("loss_term", "mine") == "mine"


@pytest.mark.parametrize(
    ("flaw", "words"), [("shape", "shape [64], not [32, 2, 1]"), ("nan", "not finite"), ("no_values", "no value")]
)
def test_an_estimators_result_is_checked(train, flaw, words):
    run = train(*SMALL, f"algo.estimator={{id:'{PARTS}:flawed_estimate',kwargs:{{flaw:'{flaw}'}}}}")
    assert run.record["fault"]["code"] == "estimate_invalid" and words in run.record["fault"]["message"]


def test_an_algorithm_gets_metrics_and_guards(train):
    run = train(*SMALL, *Q_LEARNING, "algo.kwargs.flaw=logged_nan")
    assert run.status == "finished" and run.metrics["guards/skipped_updates"] == 0
    assert (run.metrics["train/rounds"], run.metrics["train/lr_scale"]) == (8, 0.05) and "loss/scale" in run.metrics
    fault = train(*SMALL, *Q_LEARNING, "algo.kwargs.flaw='nan'", "guards.max_skipped_updates=2").record["fault"]
    assert (fault["code"], fault["field"]) == ("loss_not_finite", "loss/scale")
    fault = train(*SMALL, *Q_LEARNING, "algo.kwargs.flaw=raises").record["fault"]
    assert "QLearning.learn() raised IndexError: too far (own_parts.py" in fault["message"]
    warnings = train(*SMALL, *Q_LEARNING, "algo.kwargs.flaw=unsaved").record["warnings"]
    unsaved = [(warning["field"], warning["step"]) for warning in warnings if warning["code"] == "state_not_saved"]
    assert unsaved == [("counter", 0), ("later", 0)]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([f"algo.objective={{id:'{PARTS}:Flawed',kwargs:{{flaw:parameters}}}}"], "no optimizer would train"),
        ([f"algo.objective={{id:'{PARTS}:Unchanged',kwargs:{{clip_range:1}}}}"], "Set algo.clip_range"),
        ([f"algo.objective={PARTS}:Unchanged", "trainer.backend=numba"], "does not cover algo.objective"),
        (["algo.objective=3"], "is written as package.module:Name"),
        (["algo=custom", f"algo.id={PARTS}:Memory"], "subclass of rlrun.Algorithm"),
        (["algo.entropy_schedule=linear"], "nothing to lower"),
    ],
)
def test_a_part_that_cannot_work_is_refused(train, overrides, words):
    with pytest.raises(rlrun.UsageError, match=words):
        train(*SMALL, *overrides)
