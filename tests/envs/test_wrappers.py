"""What wrappers do to the score, the mask and the statistics."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from rlrun.envs.factory import EnvFactory
from rlrun.envs.masks import given_mask
from rlrun.envs.wrappers.survey import mask_place
from rlrun.envs.wrappers.watch import OWN_SCORE

HERE = "tests.envs.wrapped_envs"
BRIEF = ["env.num_envs=1", "algo.rollout_steps=12", "algo.epochs=1", "total_steps=12", "trainer.backend=torch"]
FLATTEN, STACK = "FlattenObservation", {"id": "FrameStackObservation", "kwargs": {"stack_size": 3}}
DELAY = {"id": "DelayObservation", "kwargs": {"delay": 1}}
DROP = {"id": "FilterObservation", "kwargs": {"filter_keys": ["z"]}}
CLIP = "{id:ClipReward,kwargs:{min_reward:0,max_reward:1}}"


def warning(run, code):
    return next((record for record in run.record["warnings"] if record["code"] == code), None)


def test_a_reward_wrapper_is_announced_beside_the_envs_own_return(train, capfd):
    run = train(f"env.id={HERE}:Lives", f"env.wrappers=[{CLIP}]", *BRIEF)
    assert (run.record["eval"]["mean_return"], run.record["eval"]["info"]["own_return"]) == (6, 60)
    assert run.metrics["train/info/own_return"] == 60
    assert "ClipReward changes its rewards" in warning(run, "score_changed")["message"]
    assert "own return is 60" in capfd.readouterr().out


def test_lives_and_clipping_inside_a_factory_are_announced_and_can_be_undone(train, cli):
    run = train(f"env.id={HERE}:clipped_lives", *BRIEF, "env.vectorization=async")
    assert run.record["eval"]["mean_return"] == 2
    assert "OneLife cuts its episodes" in run.record["eval"]["score_note"]
    whole = cli("eval", run.dir, "env.score=own", "env.vectorization=sync").stdout
    assert "return 60 ± 0" in whole and "not the env's own" not in whole


def test_the_own_score_is_reported_while_the_policy_learns_from_the_wrapped_one(train):
    own, wrapped = (
        train(f"env.id={HERE}:Lives", f"env.wrappers=[{CLIP}]", *BRIEF, f"env.score={score}")
        for score in ("own", "wrapped")
    )
    assert (own.metrics["train/return"], own.metrics["eval/mean_return"], wrapped.metrics["train/return"]) == (
        60,
        60,
        6,
    )
    assert own.metrics["loss/value"] == wrapped.metrics["loss/value"]
    assert not warning(own, "score_changed") and not warning(wrapped, "score_changed")


def test_wrappers_that_keep_the_return_get_no_word(train):
    run = train(f"env.id={HERE}:Lives", f"env.wrappers=[{HERE}:Skip,{CLIP.replace('1}', '99}')}]", *BRIEF)
    assert not warning(run, "score_changed")
    assert "score_note" not in run.record["eval"] and list(run.record["eval"]["info"]) == ["lives"]


def test_a_time_limit_is_no_lost_life_and_a_plain_env_is_not_watched():
    env = EnvFactory(f"{HERE}:Lives", wrappers=[STACK, {"id": "TimeLimit", "kwargs": {"max_episode_steps": 1}}])()
    env.reset(seed=0)
    assert env.step(0)[4][OWN_SCORE] == (10, (), None)
    assert "step" not in vars(EnvFactory("CartPole-v1")())


def test_running_statistics_in_a_wrapper_are_warned_of(train):
    run = train("env.wrappers=[NormalizeObservation]", *BRIEF)
    assert "model.normalize_obs=true" in warning(run, "wrapper_statistics")["hint"]


@pytest.mark.parametrize(
    ("wrappers", "findable"),
    [
        ([FLATTEN], True),
        ([STACK], True),
        ([FLATTEN, STACK], True),
        ([STACK, FLATTEN], True),
        ([DELAY], False),
        ([DROP], False),
        ([FLATTEN, "NormalizeObservation"], False),
        ([f"{HERE}:Rotate", FLATTEN], True),
    ],
)
def test_the_mask_survives_observation_wrappers(wrappers, findable):
    env = EnvFactory(f"{HERE}:Masked", wrappers=wrappers)()
    place = mask_place(env)
    assert bool(place and place.size) == findable
    obs, info = env.reset(seed=0)
    for _ in range(8):
        mask = given_mask(obs, info)
        if findable:
            leaves = {place.leaf: np.array([obs if place.leaf == "obs" else obs["action_mask"]])}
            assert place.of(leaves)[0].tolist() == mask.tolist()
        obs, *_, info = env.step(mask.argmax())  # which raises if it is illegal


@pytest.mark.parametrize(
    ("wrapper", "vectorization"), [(FLATTEN, "async"), ("{id:FrameStackObservation,kwargs:{stack_size:3}}", "sync")]
)
def test_a_loaded_policy_finds_a_moved_mask(train, wrapper, vectorization):
    run = train(f"env.id={HERE}:Masked", f"env.wrappers=[{wrapper}]", f"env.vectorization={vectorization}", *BRIEF)
    assert run.status == "finished", run.record["fault"]
    env = EnvFactory(f"{HERE}:Masked", wrappers=[FLATTEN if wrapper == FLATTEN else STACK])()
    policy, obs = rlrun.load_policy(run.dir), env.reset(seed=0)[0]
    with warnings.catch_warnings(action="error"):
        for _ in range(8):
            obs = env.step(policy.act(obs))[0]


def test_acting_without_the_mask_that_it_was_trained_with_warns_once(train):
    policy = rlrun.load_policy(train("env.id=Taxi-v4" if "Taxi-v4" in gym.registry else "env.id=Taxi-v3", *BRIEF).dir)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert policy.act(0, [0, 0, 1, 0, 0, 0]) == 2
        assert not caught
        policy.act(0)
        policy.act(1)
    assert [("trained with action masks" in str(one.message), one.filename) for one in caught] == [(True, __file__)]
