"""The user's controller as an actor."""

import functools
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlrun.collect.decoding import best_solutions
from rlrun.collect.episodes import EpisodeLimit, play_episodes
from rlrun.collect.problem_calls import problem_spec
from rlrun.config.objects import as_part
from rlrun.envs.drivers.vector.driver import VectorDriver
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.routing.cvrp import CVRP
from rlrun.envs.routing.tsp import TSP
from rlrun.envs.spaces.graph import with_padded_graph
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.training.controllers import load_controller
from tests.envs.toy_envs import Guess, Spaces
from tests.envs.turn_envs import Nim
from tests.graph_toys import Roads

BOX = spaces.Box(-30, 70, (2,))
NESTED = spaces.Dict(gear=spaces.Discrete(3, start=1), push=spaces.Tuple([BOX, spaces.MultiBinary(2)]))


class Echo(gym.Env):
    """Keeps the actions that it gets. Its float64 clock would not survive float32."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)

    def __init__(self, action_space):
        self.action_space = action_space
        self.got = []

    def reset(self, *, seed=None, options=None):
        self.clock = np.array([1e9])
        return self.clock, {}

    def step(self, action):
        self.got.append(action)
        self.clock += 1
        return self.clock, 0.0, self.clock[0] == 1e9 + 3, False, {}


def group(make, copies=1, kind=EnvGroup, **more):
    return kind(make, copies, lambda copy, episode: 10 * episode + copy, FaultPolicy(), **more)


def played(controller, envs, count=1, warn=pytest.fail):
    actors = load_controller(as_part(controller), "eval.baseline", envs.specs, warn)
    return play_episodes(envs, actors, count, EpisodeLimit(100))


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (BOX, np.float32([0, 0.1])),
        (spaces.Box(-np.inf, np.inf, ()), np.float32(1e7 + 1)),
        (spaces.Discrete(3, start=-1), -1),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), np.array([[1, 2], [3, 0]])),
        (NESTED, {"gear": 3, "push": (np.float32([-30, 20]), np.int8([1, 0]))}),
    ],
)
def test_the_env_gets_the_action_that_the_controller_chose(space, action):
    envs = group(lambda: Echo(space))
    played(lambda obs: action, envs)
    np.testing.assert_equal(envs.copies[0].env.got, [action] * 3)


def test_it_gets_a_copy_of_the_envs_own_observation():
    seen = []

    def meddles(obs):
        seen.append(obs[0] - 1e9)
        obs[0] = 0
        return 0

    assert played(meddles, group(lambda: Echo(spaces.Discrete(2))))[0].length == 3
    assert seen == [0, 1, 2]


def test_it_gets_a_graph_as_the_env_gave_it():
    envs = group(lambda: with_padded_graph(Roads(), None), 2)
    assert {episode.total for episode in played(lambda obs: 1 + obs["map"].edges.argmin(), envs, 8)} == {1.0}


class Counts:
    """Right only for as long as it has one episode of 3 to 5 steps to count."""

    def reset(self):
        self.time = 0

    def act(self, obs):
        self.time += 1
        assert self.time <= 5
        return obs[0] > 0


@pytest.mark.parametrize("controller", [Counts, Counts()])
@pytest.mark.parametrize("vector", [False, True])
def test_each_copy_has_an_instance_that_is_reset_at_each_episode(controller, vector):
    makers = [functools.partial(Guess, length) for length in (3, 4, 5)]
    if vector:
        envs = group(lambda: gym.vector.SyncVectorEnv(makers), 3, driver=VectorDriver)
    else:
        envs = group(lambda: makers.pop(0)(), 3)
    assert [episode.total for episode in played(controller, envs, 7)] == [3, 4, 5, 3, 4, 5, 3]


@pytest.mark.parametrize("policies", ["shared", "separate"])
def test_agents_are_asked_in_their_turns_alone(policies):
    class Perfect:
        def reset(self):
            self.agents = set()

        def act(self, obs, mask, agent):
            self.agents.add(agent)
            assert len(self.agents) == 1 and mask.tolist() == [True, obs["stones"] > 1]
            return obs["stones"] % 3 or 1

    envs = group(lambda: Nim(fewest=7), 2, MultiAgentGroup, policies=policies)
    assert {episode.by_agent["first"] for episode in played(Perfect, envs, 6)} == {1.0}


@pytest.mark.parametrize("source", ["obs", "info", "method"])
def test_it_gets_the_mask_and_must_keep_to_it(source):
    envs = group(lambda: Spaces(mask=source))
    start = envs.specs["policy"].action_space.start
    assert played(lambda obs, action_mask: start + action_mask.argmax(), envs)[0].length == 6
    with pytest.raises(Fault, match=r"the baseline chose the action .*, which the action mask forbids"):
        played(lambda obs, mask: start + mask.argmin(), envs)


def test_its_random_numbers_are_its_own():
    def draws(obs):
        return np.random.rand() + random.random() + torch.rand(()).item() > 1.5

    before = np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate(), torch.get_rng_state()
    first, second = ([episode.total for episode in played(draws, group(Guess), 5)] for _ in range(2))
    assert first == second
    assert (np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate()) == before[:3]
    assert torch.equal(torch.get_rng_state(), before[3])


@pytest.mark.parametrize(
    ("space", "answer", "said"),
    [
        (BOX, lambda: [0, np.nan], "returned NaN in action[1]"),
        (BOX, lambda: 1.0, "an action of shape (), not (2,)"),
        (BOX, lambda: None, "returned None as its action"),
        (spaces.Discrete(2), lambda: 2, "2 in action, which is no choice of Discrete(2)"),
        (spaces.Discrete(2), lambda: 0.5, "0.5 in action"),
        (spaces.Discrete(2), lambda: 1 // 0, "raised ZeroDivisionError: integer division or modulo by zero (test_c"),
        (NESTED, lambda: {"gear": 1}, "which has no action.push[0]"),
    ],
)
def test_a_bad_action_is_blamed_on_the_baseline(space, answer, said):
    space.seed(0)
    with pytest.raises(Fault) as caught:
        played(lambda obs: answer() if obs[0] == 1e9 + 2 else space.sample(), group(lambda: Echo(space)))
    record = caught.value.record
    assert said in record.message
    assert (record.source, record.env_index, record.env_step) == ("baseline", 0, 2)


def test_an_action_out_of_bounds_is_clipped_with_one_warning():
    envs = group(lambda: Echo(BOX))
    warnings = []
    played(lambda obs: [0, 80], envs, warn=warnings.append)
    assert [(one.code, one.field) for one in warnings] == [("baseline_action_clipped", "action[1]")]
    np.testing.assert_equal(envs.copies[0].env.got[0], [0, 70])


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (lambda obs, gain: 0, "missing a required argument: 'gain'"),
        (dict, "has no method act"),
        ("no/such/run", "eval.baseline: .*no/such/run"),
        ("./missing.py:rule", "there is no file"),
    ],
)
def test_what_is_no_controller_is_refused(value, said):
    with pytest.raises(UsageError, match=said):
        played(value, group(Guess))


def test_a_function_takes_arguments():
    part = {"id": lambda obs, sign: sign * obs[0] > 0, "kwargs": {"sign": -1}}
    assert played(part, group(Guess))[0].total == 0


def nearest(obs, mask):
    distances = np.linalg.norm(obs["nodes"][:, :2] - obs["nodes"][max(obs["current"], 0), :2], axis=1)
    return np.where(mask, distances, np.inf).argmin()


def solved(controller, problem, instances):
    specs = {"policy": problem_spec(problem)}
    actor = load_controller(as_part(controller), "eval.baseline", specs, pytest.fail)["policy"]
    return best_solutions(actor.policy, problem, instances, "greedy", 0)[1]


def test_a_rule_solves_a_batched_problem_of_any_size():
    on_a_line = np.float32([[[x, 0] for x in (0.5, 0.9, 0.4, 0.0, 0.25)]])
    assert solved(nearest, TSP(3), on_a_line) == [[0, 2, 4, 3, 1]]
    with pytest.raises(Fault, match="mask forbids"):
        solved(lambda obs: 0, TSP(5), on_a_line)


def test_a_finished_solution_is_no_fault_of_the_rule():
    class Plans:
        def reset(self):
            self.left = list(range(1, 21))

        def act(self, obs, mask):
            return self.left.pop(0) if mask[self.left[0]] else 0

    problem = CVRP(20)
    tours = solved(Plans, problem, problem.test_set(8).astype(np.float32))
    assert len(set(map(len, tours))) > 1
    assert all([stop for stop in tour if stop] == list(range(1, 21)) for tour in tours)
