import json

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from rlrun.diagnosis.env_checks import run_env_experiments
from rlrun.diagnosis.lab import Lab
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.seeding import own_globals
from tests import toys
from tests.diagnosis import cases
from tests.envs import toy_envs

TINY = ["env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=1", "total_steps=32"]


def experiments(make, seconds=30.0):
    found = []
    lab = Lab(lambda: EnvGroup(make, 1, lambda *_: 0, FaultPolicy()), 0, 100, seconds)
    with own_globals(0):
        run_env_experiments(lab, found.append)
    return found


@pytest.mark.parametrize(
    ("origin", "step", "fields"),
    [(1.7e9, 0.1, ["obs[1]"]), (10**12, 1500, ["obs[1]"]), (1.7e9, 900.0, []), (101325.0, 0.0, []), (1.0, 1e-9, [])],
)
def test_a_feature_that_float32_cannot_keep_is_named(origin, step, fields):
    def make():
        env = gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"))
        space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        return gym.wrappers.TransformObservation(env, lambda obs: [obs[1], origin + step * float(obs[-1])], space)

    assert [(found.code, found.field) for found in experiments(make)] == [("obs_lost_to_rounding", f) for f in fields]


def checked(cli, *overrides):
    return json.loads(cli("check", "--json", "logger=none", *overrides).stdout)["warnings"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "code", "words"),
    [
        (cases.KeepsClock, "reset_leaves_state", "KeepsClock.t (0, then "),
        (cases.SharedBody, "copies_share_state", "SharedBody.body"),
        (lambda: cases.Drawing("numpy"), "global_randomness", "np.random"),
        (lambda: cases.Drawing("reseeded"), "global_randomness", "np.random"),
        (lambda: cases.Drawing("python"), "global_randomness", "Python's random"),
        (lambda: cases.Drawing("module"), "global_randomness", "_RNG"),
        (lambda: cases.Drawing("unseeded"), "env_not_seeded", "Drawing.rng"),
        (lambda: cases.Drawing("constructor"), "seed_ignored", "not distinct"),
        (lambda: cases.Drawing("fixed"), "seed_ignored", "every episode is the same"),
        (cases.Deaf, "actions_ignored", "change nothing"),
        (cases.BlackFrames, "obs_constant", "never varied"),
        (lambda: cases.Picture(level=1), "obs_range_unused", "divided by 255"),
    ],
)
def test_each_fault_of_an_env_is_told_from_the_others(make, code, words):
    (found,) = experiments(make)
    assert found.code == code and words in found.message


def test_an_action_that_is_idle_near_zero_is_asked_for_bounds():
    def make(most):
        newtons = gym.spaces.Box(-most, most, (1,))
        return gym.wrappers.TransformAction(cases.Homing(), lambda force: force[0] > 200, newtons)

    assert [(found.code, "bounds" in found.hint) for found in experiments(lambda: make(np.inf))] == [
        ("actions_ignored", True)
    ]
    assert experiments(lambda: make(1000.0)) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make", [cases.Cue, cases.Homing, cases.Picture, cases.Curriculum, cases.Switchback, toy_envs.Aim]
)
def test_sound_envs_pass(make):
    assert experiments(make) == []


@pytest.mark.parametrize(("delay", "immediate"), [(0, True), (1, False), (3, False)])
def test_immediate_rewards_are_told_from_late_ones(delay, immediate):
    lab = Lab(lambda: EnvGroup(lambda: cases.PaidLate(delay), 1, lambda *_: 0, FaultPolicy()), 0, 48, 30.0)
    with own_globals(0):
        run_env_experiments(lab, pytest.fail)
    assert lab.facts["policy"]["rewards_immediate"] is immediate


def test_a_slow_simulator_gets_few_steps():
    cases.Slow.calls = 0
    assert experiments(cases.Slow, seconds=0.2) == []
    assert 0 < cases.Slow.calls <= 9  # four times the planned seconds, at 0.1 s a step


@pytest.mark.parametrize("copies", [1, 8])
def test_a_factory_of_one_instance_is_refused(train, copies):
    with pytest.raises(rlrun.UsageError, match="must build a new env each time"):
        train(*cases.env("one_instance"), f"env.num_envs={copies}")


def test_a_leak_is_named_before_training_and_by_check(train, cli):
    warning = cases.warning(train(*cases.env("KeepsClock"), *TINY), "reset_leaves_state")
    assert warning["step"] == 0 and "one seed and its actions gave two results" in warning["message"]
    assert [found["code"] for found in checked(cli, *cases.env("KeepsClock"))] == ["reset_leaves_state"]


def test_equal_bounds_are_named_and_wide_ones_are_not(cli):
    assert "low and high are both 30" in checked(cli, *cases.env("Pinned"))[0]["message"]
    assert checked(cli, *cases.env("WideDial")) == []


@pytest.mark.parametrize(
    ("model", "codes"),
    [
        (cases.model("Net"), []),
        (cases.model("Flawed", flaw="log_softmax"), []),
        (cases.model("GivesProbabilities"), ["logits_are_probabilities"]),
        (cases.model("Flawed", flaw="sigmoid"), ["outputs_squashed"]),
        (cases.model("Flawed", flaw="lstm"), ["policy_not_repeatable"]),
        (cases.model("Flawed", flaw="centred_value"), ["policy_not_repeatable"]),
        (cases.model("Flawed", flaw="all_masked"), ["logits_all_masked"]),
    ],
)
def test_each_fault_of_a_model_is_named(cli, model, codes):
    assert [found["code"] for found in checked(cli, *cases.env("Cue"), *model)] == codes


def test_a_drowned_policy_is_named_unless_returns_are_scaled(train):
    shared = [*cases.model("SharedTrunk"), "total_steps=4096", "algo.epochs=2"]
    unscaled = train(*shared, "algo.normalize_values=false")
    assert "Set algo.normalize_" in cases.warning(unscaled, "value_drowns_policy")["hint"]
    assert "value_drowns_policy" not in toys.codes(train(*shared))


def test_no_experiment_changes_what_a_run_learns(train):
    """The env and the model draw from the global generators, and the run is long enough for every experiment."""
    run = [*cases.env("Drawing", source="numpy"), *toys.model("Net", flaw="forced_dropout"), "total_steps=5120"]
    on, off = (train(*run, "algo.epochs=1", f"guards.enabled={flag}") for flag in ("true", "false"))
    assert "global_randomness" in toys.codes(on) and "guards/value_gradient_ratio" in on.metrics
    assert toys.same_weights(on, off) and on.record["eval"] == off.record["eval"]
