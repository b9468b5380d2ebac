"""Faults whose symptoms point elsewhere, each beside a sound twin."""

import json

import gymnasium as gym
import pytest
from pettingzoo.utils import parallel_to_aec

import rlrun
from rlrun.diagnosis.env_checks import run_env_experiments, shadowed_time_limit
from rlrun.diagnosis.lab import Lab
from rlrun.envs.compiled.mountain_car import MountainCar
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.multiagent.adapters import AecAdapter
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.guards.watchers import EnvWatcher
from rlrun.seeding import own_globals
from rlrun.training.tasks.zero_sum import is_team_game
from tests import toys
from tests.diagnosis import cases
from tests.envs import turn_envs

TINY = ["env.num_envs=2", "total_steps=16", "algo.rollout_steps=8", "trainer.backend=torch"]


def in_turns(env):
    env.render_mode = None
    return AecAdapter(parallel_to_aec(env))


def agents(make, policies="shared"):
    return MultiAgentGroup(make, 1, lambda _, episode: episode, FaultPolicy(), policies, None, None)


@pytest.mark.parametrize(
    ("env", "algo", "model", "words"),
    [
        ("Costs", "dqn", {}, "Q-values cannot be negative, because of the last layer, actor.3 (ReLU)"),
        ("Costs", "dqn", {"layer": "function"}, "the last ReLU in Rectified.forward"),
        ("Costs", "dqn", {"layer": "Softplus"}, "actor.3 (Softplus)"),
        ("Costs", "dqn", {"layer": "Sigmoid"}, "Q-values stay between 0 and 1"),
        ("Costs", "a2c", {"head": "critic"}, "values cannot be negative, because of the last layer, critic.3 (ReLU)"),
        ("Cue", "dqn", {"layer": "Softplus"}, None),
        ("Costs", "dqn", {"layer": "LeakyReLU"}, None),
    ],
)
def test_a_last_activation_that_rules_out_negative_values_is_named(train, env, algo, model, words):
    run = train(*cases.env(env), f"algo={algo}", *cases.model("Rectified", **model), *TINY)
    found = [warning["message"] for warning in run.record["warnings"] if warning["code"] == "outputs_squashed"]
    assert [words in message for message in found] == [True] * bool(words)


def test_a_last_relu_of_sacs_q_network_is_named(train):
    model = [*toys.model("Net"), f"model.q_network={cases.__file__}:RectifiedQ"]
    run = train(*cases.env("Dial", low=0, high=2, target=1), "algo=sac", *model, *TINY)
    assert "model.q_network cannot be negative" in cases.warning(run, "outputs_squashed")["message"]


def test_a_model_that_keeps_a_recurrent_state_is_pointed_to_memory(train):
    kept = cases.warning(train(*cases.env("Cue"), *cases.model("KeepsState"), *TINY), "policy_not_repeatable")
    broken = train(*cases.env("Cue"), *cases.model("KeepsState", adapts=False), *TINY).record["fault"]
    for found in (kept, broken):
        assert "in hidden" in found["message"] + found["hint"]
        assert "model.memory" in found["hint"] and "LayerNorm" not in found["hint"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "policies", "named"),
    [
        (cases.Crew, "shared", True),
        (lambda: cases.Crew("team"), "shared", True),
        (lambda: cases.Crew("differ"), "shared", True),
        (lambda: cases.Crew("agree"), "shared", False),
        (lambda: cases.Crew(told=True), "shared", False),
        (cases.Crew, "separate", False),
        (lambda: in_turns(cases.Crew()), "shared", True),
        (lambda: in_turns(cases.Crew("differ")), "shared", True),
        (lambda: in_turns(cases.Crew("agree")), "shared", False),
        (turn_envs.Nim, "shared", False),
    ],
)
def test_agents_that_share_a_policy_and_a_view_are_named_if_they_must_differ(make, policies, named):
    found = []
    lab = Lab(lambda: agents(make, policies), 0, 48, 30.0)
    with own_globals(0):
        run_env_experiments(lab, found.append)
    assert lab.repeats
    assert [record.code for record in found] == ["agents_look_alike"] * named
    assert all("same observation" in record.message and "env.policies=separate" in record.hint for record in found)


class PaysBoth(turn_envs.Nim):
    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, dict.fromkeys(self.possible_agents, rewards.get(self.possible_agents[0], 0.0)), *rest


def test_a_game_of_turns_that_pays_all_alike_is_called_a_team(train, capfd):
    train("env=pettingzoo", f"env.id={__file__}:PaysBoth", *TINY)
    assert capfd.readouterr().err.count("train as a team") == 1
    assert is_team_game(agents(lambda: in_turns(cases.Crew("team"))))
    for other in (turn_envs.Nim, turn_envs.TakingTurns, lambda: cases.Crew("team")):
        assert not is_team_game(agents(other))


def test_a_time_limit_around_a_shorter_one_is_named_and_the_advised_key_works(train):
    car = ["env.id=MountainCar-v0", *TINY, "eval.final_episodes=1"]
    run = train(*car, "env.wrappers=[{id:TimeLimit,kwargs:{max_episode_steps:300}}]")
    assert "env.kwargs.max_episode_steps=300" in cases.warning(run, "time_limit_shadowed")["hint"]
    run = train(*car, "env.kwargs.max_episode_steps=300")
    assert toys.codes(run) == [] and run.record["eval"]["mean_episode_length"] == 300


@pytest.mark.parametrize("inner", [MountainCar, lambda: gym.wrappers.ClipReward(gym.make("MountainCar-v0"), -1, 1)])
@pytest.mark.parametrize("limit", [100, 200, 1000])
def test_only_a_longer_outer_limit_is_idle(inner, limit):
    envs = EnvGroup(lambda: gym.wrappers.TimeLimit(inner(), limit), 1, lambda *_: 0, FaultPolicy())
    assert len(list(shadowed_time_limit(envs, "env"))) == (limit > 200)


def test_a_bound_on_whole_episodes_is_refused_where_none_are_waited_for(train):
    with pytest.raises(rlrun.UsageError, match=r"env\.kwargs\.max_episode_steps=5"):
        train("algo.max_episode_steps=5", *TINY)


@pytest.mark.parametrize("declared", ["[8,1]", "[1]"])
def test_a_batch_written_as_one_env_is_pointed_to_vector_envs(cli, declared):
    fault = json.loads(cli("check", "--json", *cases.env("BatchAsOneEnv", declared=declared)).stdout)["fault"]
    assert "8 copies" in fault["hint"] and "VectorEnv" in fault["hint"]


@pytest.mark.parametrize(
    ("whole", "longest", "known", "warned"),
    [
        (0, 1_900, {}, False),
        (2_000, 1_900, {"last": True}, False),
        (0, 1_900, {"cut": True}, True),
        (0, 1_900, {"last": True}, True),
        (2_000, 200_000, {}, True),
    ],
)
def test_a_long_episode_on_many_copies_is_not_taken_for_an_endless_one(whole, longest, known, warned):
    watcher = EnvWatcher()
    watcher.see_whole_episodes(whole)
    found = watcher.review(128 * longest, 0, longest, **{"last": False} | known)
    assert [record.code for record in found] == ["no_episode_end", "no_learning_signal"] * warned
