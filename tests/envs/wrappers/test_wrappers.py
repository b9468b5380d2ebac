"""What wrappers do to the score, the mask and the statistics."""

import contextlib
import warnings

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from rlrun.collect.episodes import play
from rlrun.diagnosis.wrapper_statistics import refuse_running_statistics
from rlrun.envs.drivers.vector.driver import VectorDriver
from rlrun.envs.drivers.vector.factory import VectorFactory
from rlrun.envs.factory import EnvFactory
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.layers import layers
from rlrun.envs.multiagent.factory import PettingZooFactory
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.spaces.masks import given_mask
from rlrun.envs.wrappers.masks import mask_place
from rlrun.envs.wrappers.score import OWN_SCORE, Scoring

HERE = "tests.envs.wrapped_envs"
BRIEF = ["env.num_envs=1", "algo.rollout_steps=12", "algo.epochs=1", "total_steps=12", "trainer.backend=torch"]
FLATTEN, STACK = "FlattenObservation", {"id": "FrameStackObservation", "kwargs": {"stack_size": 3}}
DELAY = {"id": "DelayObservation", "kwargs": {"delay": 1}}
DROP = {"id": "FilterObservation", "kwargs": {"filter_keys": ["z"]}}
CLIP = "{id:ClipReward,kwargs:{min_reward:0,max_reward:1}}"


def group(id, wrappers=(), wrapped=False, **settings):
    factory = EnvFactory(f"{HERE}:{id}", wrappers=wrappers, **settings)
    envs = EnvGroup(factory, 1, lambda *_: 0, FaultPolicy())
    envs.scoring = Scoring(wrapped)
    return envs


def first_episode(envs):
    def act(_, buffer):
        return np.zeros((buffer.rows, 1), np.int64)

    with contextlib.closing(envs):
        return next(ended for ended in play(envs, act, range(envs.num_envs)) if ended)[0]


def test_the_own_score_is_reported_while_the_policy_learns_from_the_wrapped_one(train, capfd):
    own = train(f"env.id={HERE}:Lives", f"env.wrappers=[{CLIP}]", *BRIEF)
    assert "ClipReward changes its rewards. env.score=wrapped" in capfd.readouterr().out
    wrapped = train(f"env.id={HERE}:Lives", f"env.wrappers=[{CLIP}]", *BRIEF, "env.score=wrapped")
    assert "not the env's own: ClipReward" in capfd.readouterr().out
    assert (own.metrics["train/return"], own.metrics["train/info/wrapped_return"]) == (60, 6)
    assert (own.record["eval"]["mean_return"], own.record["eval"]["info"]["wrapped_return"]) == (60, 6)
    assert (wrapped.metrics["train/return"], wrapped.metrics["train/info/own_return"]) == (6, 60)
    assert (wrapped.record["eval"]["mean_return"], wrapped.record["eval"]["info"]["own_return"]) == (6, 60)
    assert own.metrics["loss/value"] == wrapped.metrics["loss/value"]


def test_lives_and_clipping_inside_a_factory_are_undone_unless_they_are_asked_for(train, cli):
    run = train(f"env.id={HERE}:clipped_lives", *BRIEF, "env.vectorization=async")
    assert run.record["eval"]["mean_return"] == 60
    parts = cli("eval", run.dir, "env.score=wrapped", "env.vectorization=sync").stdout
    assert "return 2 ± 0" in parts and "OneLife cuts its episodes" in parts


@pytest.mark.parametrize(
    ("wrapper", "play_on", "total"),
    [("OneLife", "never", 20), ("OneLife", "lives", 60), ("EarlyGoal", "lives", 30), ("EarlyGoal", "always", 60)],
)
def test_an_episode_goes_on_past_a_wrappers_end_only_after_a_lost_life(wrapper, play_on, total):
    assert first_episode(group("Lives", [f"{HERE}:{wrapper}"], play_on=play_on)).total == total


@pytest.mark.parametrize("wrapper", ["Skip", "Nosy", "Holder"])
def test_a_wrapper_sees_its_env_as_it_is_and_its_own_methods_stay(wrapper):
    envs = group("Lives", [f"{HERE}:{wrapper}"])
    assert not any({"step", "reset"} & vars(layer).keys() for layer in layers(envs.copies[0].env))
    episode = first_episode(envs)
    assert episode.total == 60
    assert episode.info.get("wrapped_return") == {"Skip": None, "Nosy": 3, "Holder": 6}[wrapper]


def test_rewards_that_come_at_the_end_are_the_envs_own():
    assert first_episode(group("PaysLate", [STACK])).total == 60


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_own_score_lies_beneath_the_wrappers_around_and_inside_a_vector_env(kind, mode):
    factory = VectorFactory(f"{HERE}:scaled_batch", {"kind": kind, "mode": mode}, ["NormalizeReward"], count=2)
    envs = EnvGroup(factory, 2, lambda *_: 0, FaultPolicy(), VectorDriver)
    assert first_episode(envs).total == 60
    assert "TransformReward and NormalizeReward change" in envs.scoring.note


@pytest.mark.parametrize("turns", [False, True])
def test_each_agents_own_score_lies_beneath_the_wrappers(turns):
    envs = MultiAgentGroup(PettingZooFactory(f"{HERE}:halved_pair", {"turns": turns}), 1, lambda *_: 0, FaultPolicy())
    episode = first_episode(envs)
    assert (episode.total, episode.by_agent, episode.info["wrapped_return"]) == (9, {"a": 6, "b": 12}, 4.5)
    assert "Halve changes" in envs.scoring.note


def test_a_time_limit_is_no_lost_life_and_a_plain_env_is_not_watched():
    env = EnvFactory(f"{HERE}:Lives", wrappers=[STACK, {"id": "TimeLimit", "kwargs": {"max_episode_steps": 1}}])()
    env.reset(seed=0)
    assert env.step(0)[4][OWN_SCORE] == (10, (), None)
    assert type(EnvFactory("CartPole-v1")()) is gym.wrappers.TimeLimit


@pytest.mark.parametrize(
    "settings",
    [
        ["env.wrappers=[NormalizeObservation]"],
        ["eval.env.wrappers=[NormalizeObservation]", "guards.enabled=false"],
        ["env.wrappers=[NormalizeObservation]", "env.vectorization=native"],
        [f"env.id={HERE}:scaled_batch", "env.kwargs.normalized=true"],
        [f"env.id={HERE}:scaled_batch", "env.kwargs.normalized=true", "env.kwargs.kind=async"],
        [f"env.wrappers=[{HERE}:Centre]"],
    ],
)
def test_running_statistics_in_a_wrapper_are_refused(train, tmp_path, settings):
    with pytest.raises(
        rlrun.UsageError, match=r"Remove (NormalizeObservation|Centre) and set model.normalize_obs=true"
    ):
        train(*settings, *BRIEF)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrapper", ["frozen", "FixedCentre", "Extremes"])
def test_statistics_that_stay_or_change_no_observation_are_let_through(wrapper):
    refuse_running_statistics(group("Lives", [f"{HERE}:{wrapper}"]), lambda: group("Lives", [f"{HERE}:{wrapper}"]))


def test_statistics_are_refused_in_an_env_whose_episodes_are_all_alike():
    with pytest.raises(rlrun.UsageError, match="Remove Centre"):
        refuse_running_statistics(group("Lives", [f"{HERE}:Centre"]), lambda: group("Lives", [f"{HERE}:Centre"]))


@pytest.mark.parametrize(
    ("wrapper", "refused"), [("Peak", True), ("TensorCentre", True), ("FadingNoise", False), ("Shaken", False)]
)
def test_a_wrapper_is_refused_if_earlier_observations_change_later_ones(wrapper, refused):
    def build():
        return EnvGroup(EnvFactory("CartPole-v1", wrappers=[f"{HERE}:{wrapper}"]), 1, lambda *_: 0, FaultPolicy())

    with pytest.raises(rlrun.UsageError, match=f"Remove {wrapper}") if refused else contextlib.nullcontext():
        refuse_running_statistics(build(), build)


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
