"""Whole runs of envs with turns: learning, guards, resuming, self-play and the central critic."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.collect.opponents import OpponentPool
from rlrun.envs.group import FaultPolicy
from rlrun.envs.multiagent.factory import PettingZooFactory, RllibFactory
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.training.tasks.agents import agent_lines
from rlrun.training.tasks.self_play import Games, figures, outcome
from rlrun.training.tasks.zero_sum import fitting_entropy, is_zero_sum_game
from tests.envs import parallel_envs, turn_envs
from tests.envs.multiagent.test_agents import record, rows, weights

FILE = Path(turn_envs.__file__)
FORMS = {
    "parallel": ["env=pettingzoo", f"env.id={FILE}:TakingTurns"],
    "aec": ["env=pettingzoo", f"env.id={FILE}:AsAec"],
    "rllib": ["env=rllib", f"env.id={FILE}:AsRllib"],
}
# An odd length, so that rollouts end between an agent's turns.
SMALL = ["env.num_envs=2", "algo.rollout_steps=7", "algo.epochs=2", "total_steps=70"]
NIM = [*FORMS["aec"], "env.kwargs.game=Nim"]


def group(make):
    return MultiAgentGroup(make, 1, lambda _, episode: episode, FaultPolicy())


@pytest.mark.parametrize("form", FORMS)
def test_both_agents_learn_and_act_when_loaded(train, form, capfd):
    run = train(*FORMS[form], "total_steps=2048", "algo.rollout_steps=33", "eval.final_episodes=10")
    result = record(run)["eval"]
    assert min(result["return/controller"], result["return/trader"]) >= 7.5
    assert "by agent: controller 8, trader 8" in "".join(capfd.readouterr())
    policy = rlrun.load_policy(run.dir)
    assert [policy.act({"controller": cue}) for cue in (0, 1)] == [{"controller": 0}, {"controller": 1}]


@pytest.mark.parametrize("form", FORMS)
def test_a_bad_reward_off_turn_names_its_agent_and_replays(train, cli, form):
    run = train(*FORMS[form], *SMALL, "total_steps=600", "env.kwargs.spoiled=controller")
    fault = record(run)["fault"]
    assert (fault["code"], fault["agent"]) == ("reward_not_finite", "controller")
    assert json.loads(cli("explain", run.dir, "--json").stdout)["reproduced"]


@pytest.mark.parametrize(
    "settings",
    [
        [*FORMS["rllib"], "algo.baseline=central_critic", "model.normalize_obs=true"],
        [*NIM, "env.pool_size=3", "env.policies=shared", "eval.final_episodes=8"],
    ],
    ids=["central critic", "self-play"],
)
def test_resuming_between_turns_is_exact(train, cli, settings):
    settings = [*SMALL, *settings, "optim.schedule=constant"]
    whole, half = train(*settings, "total_steps=210"), train(*settings)
    assert cli("resume", half.dir, "total_steps=210").returncode == 0
    torch.testing.assert_close(weights(half), weights(whole), rtol=0, atol=0)
    assert json.loads(cli("eval", half.dir, "--json").stdout).items() >= record(whole)["eval"].items()


def test_a_zero_sum_game_gets_self_play_and_is_judged_by_outcomes(train, capfd):
    run = train(
        *NIM,
        "total_steps=5000",
        "algo.rollout_steps=32",
        "optim.lr=3e-3",
        "eval.every=2500",
        "eval.episodes=20",
        "eval.final_episodes=100",
    )
    stored, last = record(run), rows(run)[-1]
    assert stored["eval"]["random/wins"] > 0.8
    assert stored["eval"]["mean_return"] == pytest.approx(
        stored["eval"]["random/wins"] - stored["eval"]["random/losses"]
    )
    assert sum(last[f"eval/earlier/{name}"] for name in ("wins", "draws", "losses")) == pytest.approx(1)
    assert stored["best"]["value"] == max(row["eval/score"] for row in rows(run) if "eval/score" in row)
    assert "against random play: " in "".join(capfd.readouterr())
    assert not stored["warnings"]
    policy = rlrun.load_policy(run.dir)
    assert [policy.act({"first": {"stones": n, "action_mask": [1, 1]}})["first"] for n in (2, 4, 5)] == [2, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ([*FORMS["aec"], "per_policy.controller.optim.lr=1e-9"], ["controller"]),
        # From 8 stones the second player loses every game against the trained first, however well it plays.
        ([*NIM, "env.kwargs.fewest=8", "eval.final_episodes=100"], []),
        ([*NIM, "per_policy.second.optim.lr=1e-9", "eval.final_episodes=1000"], ["second"]),
    ],
)
def test_not_learning_names_only_an_agent_that_stays_at_chance(train, settings, named):
    run = train("total_steps=8000", "algo.rollout_steps=32", "optim.lr=3e-3", "eval.final_episodes=20", *settings)
    assert [warning["agent"] for warning in record(run)["warnings"] if warning["code"] == "not_learning"] == named


def test_the_pools_moves_are_not_learned_from(train, monkeypatch):
    seen = []

    def estimator(rollout):
        seen.append(rollout.valid.sum())
        return rlrun.Targets(rollout.rewards, rollout.rewards)

    monkeypatch.setattr(turn_envs, "estimator", estimator, raising=False)
    settings = [*NIM, "algo.estimator=tests.envs.turn_envs:estimator", "total_steps=1024", "env.policies=shared"]
    train(*settings, "env.pool_share=1")
    assert 0.4 * 1024 < seen[-1] < 0.6 * 1024


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (turn_envs.Nim, True),
        (PettingZooFactory("pettingzoo.classic.tictactoe.tictactoe:env"), True),
        (lambda: turn_envs.Nim(loss=-0.5), False),
        (turn_envs.TakingTurns, False),
        (PettingZooFactory("pettingzoo.classic.rps.rps:parallel_env"), False),
        (parallel_envs.Relay, False),
    ],
)
def test_games_are_told_by_how_they_play(make, expected):
    assert is_zero_sum_game(group(make)) == expected


def test_a_longer_game_gets_a_smaller_entropy_bonus():
    assert [fitting_entropy(group(env)) for env in (turn_envs.TakingTurns, turn_envs.Script)] == [1.6 / 16, 0.2]


def test_the_pool_spans_the_run_evenly():
    pool, policy = OpponentPool(4), torch.nn.Linear(1, 1)
    for iteration in range(26):
        policy.bias.data[:] = iteration
        pool.offer({"policy": policy})
        assert len(pool.members) <= 4
    assert [member["policy"]["bias"].item() for member in pool.members] == [0, 8, 16, 24]


def test_losing_to_earlier_checkpoints_lowers_the_score_and_beating_them_does_not_raise_it():
    random = Games([], [1, 1, 1, 0])
    assert figures({"random": random, "earlier": Games([], [1, 1])})["score"] == 0.75
    assert figures({"random": random, "earlier": Games([], [-1, 0])})["score"] == 0.25
    assert [outcome(returns, "a", 2) for returns in ({"a": 1}, {"b": 1}, {"a": 0.5, "b": 0.5}, {})] == [1, -1, 0, 0]


@pytest.mark.parametrize("has_state", [True, False])
def test_a_central_critic_knows_what_only_another_agent_sees(train, has_state):
    settings = [f"env.id={FILE}:Secret", f"env.kwargs.has_state={has_state}", "algo.normalize_returns=false"]
    run = train(
        "env=pettingzoo", *settings, "algo.baseline=central_critic", "total_steps=1536", "algo.rollout_steps=32"
    )
    # The reward is 0 or 2, so a critic with the agent's own observation alone cannot get below 1.
    assert rows(run)[-1]["loss/value/blind"] < 0.1


def test_an_aec_env_whose_two_accounts_differ_is_stopped():
    envs = group(PettingZooFactory(f"{FILE}:AsAec", {"game": "Script", "forgets_to_zero": True}))
    envs.start()
    with pytest.raises(Fault, match=r"agent b a reward of 1\d|agent a a reward of 15"):
        for _ in range(6):
            envs.step({name: np.zeros((1, 1), np.int64) for name in "ab"}, [0])


def test_an_rllib_file_loads_without_ray(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    (tmp_path / "old_style.py").write_text(
        "from gymnasium.spaces import Dict, Discrete\n"
        "from ray.rllib.env.multi_agent_env import MultiAgentEnv\n"
        "class Game(MultiAgentEnv):\n"
        "    def __init__(self, env_config):\n"
        "        self._agent_ids = {'b', 'a'}\n"
        "        self.observation_space = Discrete(env_config['size'] + env_config.worker_index)\n"
        "        self.action_space = Dict(a=Discrete(2), b=Discrete(3))\n"
    )
    env = RllibFactory(f"{tmp_path}/old_style.py:Game", {"size": 5})()
    assert [(env.observation_space(a).n, env.action_space(a).n) for a in env.possible_agents] == [(5, 2), (5, 3)]
    assert "ray" not in sys.modules


def test_an_rllib_env_inherits_what_rllib_gives_it_and_imports_outside_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    (tmp_path / "new_style.py").write_text(
        "from gymnasium.spaces import Discrete\n"
        "from ray.rllib.env import MultiAgentEnv\n"
        "from ray.rllib.utils.annotations import PublicAPI, override\n"
        "from ray.rllib.utils.typing import MultiAgentDict\n"
        "@PublicAPI\n"
        "class Game(MultiAgentEnv):\n"
        "    def __init__(self, config=None):\n"
        "        self.agents = ['a', 'b']\n"
        "        super().__init__()\n"
        "        self.action_spaces = {'a': Discrete(self.num_agents), 'b': Discrete(self.max_num_agents + 1)}\n"
        "        self.observation_space = self.get_action_space('b')\n"
        "    @override(MultiAgentEnv)\n"
        "    def reset(self, *, seed=None, options=None) -> MultiAgentDict:\n"
        "        return {agent: self.get_observation_space(agent).n - 1 for agent in self.get_agent_ids()}, {}\n"
    )
    env = RllibFactory(f"{tmp_path}/new_style.py:Game")()
    assert [(env.observation_space(a).n, env.action_space(a).n) for a in env.possible_agents] == [(3, 2), (3, 3)]
    with rlrun.rllib_imports():
        own = runpy.run_path(f"{tmp_path}/new_style.py")["Game"]()
    assert own.reset()[0] == {"a": 2, "b": 2}
    own.num_agents = 5
    assert own.num_agents == 5


@pytest.mark.parametrize(
    ("factory", "name", "advice"),
    [(PettingZooFactory, "AsRllib", "env=rllib"), (RllibFactory, "AsAec", "env=pettingzoo")],
)
def test_the_other_interface_is_named(factory, name, advice):
    with pytest.raises(UsageError, match=advice):
        factory(f"{FILE}:{name}")()


def test_many_agents_are_summed_up_by_policy_with_the_lowest_named():
    result = {f"return/ant {number}": float(number) for number in range(1, 30)} | {"return/queen": 2.0}
    specs = {
        "ants": PolicySpec(None, None, tuple(f"ant {n}" for n in range(1, 30))),
        "queen": PolicySpec(None, None, ("queen",)),
    }
    assert agent_lines(result, specs) == ["by agent: ants 15 (lowest of 29: ant 1 1), queen 2"]


@pytest.mark.slow
def test_async_copies_of_a_game_give_the_same_weights(train):
    settings = [*NIM, *SMALL, "algo.baseline=central_critic"]
    sync, remote = train(*settings), train(*settings, "env.vectorization=async")
    torch.testing.assert_close(weights(sync), weights(remote), rtol=0, atol=0)
