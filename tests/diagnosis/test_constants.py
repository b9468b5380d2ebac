"""The verdict against constant actions. Most policies here are written by hand, so that their worth is known."""

import contextlib
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rlrun.algos.ranks import Ranks
from rlrun.config.compose import compose
from rlrun.config.objects import as_part
from rlrun.diagnosis.case import Case
from rlrun.diagnosis.evidence import ranked
from rlrun.diagnosis.verdict import verdict_records
from rlrun.training.controllers import load_controller
from rlrun.training.ending import play_verdict
from rlrun.training.tasks.task import make_task
from tests import toys
from tests.diagnosis.test_evidence import case as sound_case


class Trader(gym.Env):
    """Long, flat or short for a fee. With a `lag` the signal is stale, and never trading is best."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, lag=1):
        self.lag = lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.moves = self.np_random.normal(size=23).astype(np.float32)
        self.time = 1
        return self.moves[[self.time - self.lag]], {}

    def step(self, action):
        reward = float(action * self.moves[self.time] - 0.6 * abs(action))
        self.time += 1
        return self.moves[[self.time - self.lag]], reward, self.time > 20, False, {}


class Target(gym.Env):
    """Pays for nearness to one action, with noise. `flaw` is what the lowest action does instead."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, kind="box", flaw=None):
        self.action_space, self.best = {
            "box": (spaces.Box(np.float32([-30, 0]), np.float32([70, 8])), [45, 1]),
            "groups": (spaces.MultiDiscrete([3, 4, 2]), [2, 1, 0]),
            "many": (spaces.Discrete(100), 71),
            "masked": (spaces.Discrete(4), 2),
        }[kind]
        self.scale = np.array([100, 8]) if kind == "box" else 1
        self.kind = kind
        self.flaw = flaw

    def observe(self):
        self.mask = np.array([True, True, self.time != 1, True])
        return np.float32([self.np_random.random()]), {"action_mask": self.mask} if self.kind == "masked" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.lowest = 0
        return self.observe()

    def step(self, action):
        assert self.kind != "masked" or self.mask[action]
        self.lowest += not np.any(action)
        assert self.flaw != "raises" or self.lowest < 4
        if self.flaw == "stalls" and not np.any(action):
            return self.observe()[0], -1e-9, False, False, {}
        self.time += 1
        obs, info = self.observe()
        reward = 0.1 * self.np_random.normal() - np.abs((np.asarray(action) - self.best) / self.scale).sum()
        return obs, float(reward), self.time == 4, False, info


class Posts(ParallelEnv):
    """Each agent is paid for its own number."""

    possible_agents = ("north", "south")

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.agents = []
        rewards = {"north": float(actions["north"] == 2), "south": float(actions["south"] == 1)}
        return dict.fromkeys(actions, 0), rewards, dict.fromkeys(actions, True), {}, {}


def judged(policy, env, *overrides, seconds=600, steps=8000):
    config = compose([f"env.id={__file__}:{env}", *overrides]).config
    with contextlib.closing(make_task(config, Ranks(), lambda _: None)) as task:
        actors = load_controller(as_part(policy), "eval.baseline", task.specs, pytest.fail)
        evaluation = task.evaluate(actors, task.eval_request(final=True)).as_dict()
        record = {"steps": steps, "warnings": [], "eval": evaluation}
        case = Case(record, [], {})
        record["diagnosis"] = play_verdict(task, actors, {}, case, seconds)
    return case


@pytest.mark.parametrize(
    ("kind", "policy", "best", "tolerance"),
    [("box", [45, 1], [45, 1], [2, 0.2]), ("groups", [2, 1, 0], [2, 1, 0], 0), ("many", 71, 71, 0)],
)
def test_the_best_constant_is_found(kind, policy, best, tolerance):
    found = judged(lambda obs: policy, "Target", f"env.kwargs.kind={kind}").diagnosis
    assert (np.abs(np.subtract(found["constant"]["action"], best)) <= tolerance).all()


def test_a_masked_constant_falls_back_on_a_legal_action():
    found = judged(lambda obs, mask: 2 if mask[2] else 1, "Target", "env.kwargs.kind=masked").diagnosis
    assert found["constant"]["mean_return"] == pytest.approx(-2, abs=0.3)  # against -1 for the policy
    assert found["against_constant"] == "better" and "masked" in found["constant"]["text"]


def test_each_agent_has_a_constant_of_its_own():
    case = judged(lambda obs, agent: 1 + (agent == "north"), "Posts", "env=pettingzoo", "env.policies=shared")
    assert case.diagnosis["constant"]["action"] == {"north": 2, "south": 1}
    assert case.diagnosis["against_constant"] == "equal" and not list(verdict_records(case))


@pytest.mark.parametrize("flaw", ["raises", "stalls"])
def test_a_constant_that_breaks_or_stalls_the_env_is_left_out(flaw):
    case = judged(lambda obs: [2, 1, 0], "Target", "env.kwargs.kind=groups", f"env.kwargs.flaw={flaw}", steps=20_000)
    assert case.diagnosis["constant"]["action"] == [2, 1, 0]


def test_a_policy_that_reads_its_signal_beats_both():
    case = judged(lambda obs: np.sign(obs[0]) * (abs(obs[0]) > 0.6), "Trader", "env.kwargs.lag=0")
    assert case.diagnosis["verdict"] == "beats random play; beats the best constant action"
    assert not list(verdict_records(case)) and not ranked(case)


@pytest.mark.parametrize(("threshold", "warned"), [(1.3, []), (0.7, ["not_learning"])])
def test_a_policy_that_beats_random_play_but_not_idling(threshold, warned):
    case = judged(lambda obs: int(abs(obs[0]) > threshold and obs[0] % 0.1 < 0.09), "Trader")
    assert case.diagnosis["verdict"].endswith("a constant action does better: always 0") and case.diagnosis["better"]
    assert [record.code for record in verdict_records(case)] == warned
    assert "always 0 returns 0," in ranked(case)[0].message


def test_a_verdict_without_time_or_steps_could_not_tell():
    def at_random(obs):
        return np.random.randint(-1, 2)

    late = judged(at_random, "Trader", seconds=-1).diagnosis
    assert late["verdict"] == "could not tell it from random play, since the time for its episodes ran out"
    assert judged(at_random, "Trader", steps=500).diagnosis["verdict"].startswith("could not tell")


def test_a_slight_gain_hides_no_evidence():
    def codes(ours):
        case = sound_case({"train/explained_variance": 0.0})
        random = {"mean_return": -1240, "std_return": 290, "episodes": 20}
        case.record.update(eval={"mean_return": ours}, diagnosis={"random": random, "better": True})
        return [item.code for item in ranked(case)]

    assert codes(-1150) == ["critic_poor"] and codes(-200) == []


def test_a_run_that_learns_to_idle_is_told_so_without_blame(train, cli, capfd):
    learns = ["total_steps=6144", "algo.epochs=4", "optim.lr=5e-3", "algo.gamma=0", "trainer.backend=torch"]
    run = train(f"env.id={__file__}:Trader", *learns, "eval.final_episodes=20")
    said = capfd.readouterr().out
    assert "beats random play; a constant action does as well: always 0." in said and "  hint " not in said
    assert toys.codes(run) == []
    assert json.loads(cli("explain", run.dir, "--json").stdout)["evidence"][0]["code"] == "constant_as_good"
