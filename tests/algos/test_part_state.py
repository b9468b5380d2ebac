"""What a researcher's part commonly holds comes back from a checkpoint file, or is named."""

import collections
import dataclasses
import heapq
import pathlib
import random
import threading
import typing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from rlrun.algos.part_state import PartState
from rlrun.runs import checkpoints
from tests.algos.replay_toys import assembled

CPU = torch.device("cpu")


def resumed(build, change, tmp_path):
    first, second = build(), build()
    state = PartState(first, CPU)
    change(first)
    checkpoints.save(tmp_path / "a.ckpt", state.state_dict())
    PartState(second, CPU).load_state_dict(checkpoints.load(tmp_path / "a.ckpt"))
    return first, second, state.unsaved


def test_tables_keyed_by_numpys_numbers_and_sets_come_back(tmp_path):
    def change(part):
        state = np.array([3, 4])
        part.table[state[0]] = 0.5
        part.table[tuple(state)] = 1.5
        part.counts[tuple(state)] += 2
        part.seen.add(tuple(state))
        part.goals = frozenset(state)
        part.table["key"] = b""

    def build():
        return SimpleNamespace(table={}, counts=collections.Counter(), seen=set(), goals=None)

    first, second, unsaved = resumed(build, change, tmp_path)
    assert vars(second) == vars(first) and isinstance(second.goals, frozenset) and not unsaved


@pytest.mark.parametrize("kind", [random.Random, np.random.RandomState, np.random.default_rng])
def test_a_generator_goes_on_where_it_was(tmp_path, kind):
    first, second, _ = resumed(lambda: SimpleNamespace(rng=kind(1)), lambda part: part.rng.random(), tmp_path)
    assert second.rng.random() == first.rng.random()


def test_a_list_of_parameters_is_still_the_networks(tmp_path):
    def build():
        network = torch.nn.Linear(2, 1)
        return SimpleNamespace(listed=list(network.parameters()), named=dict(network.named_parameters()), net=network)

    first, second, _ = resumed(build, lambda part: part.net.weight.data.add_(1), tmp_path)
    assert second.listed[0] is second.named["weight"] is second.net.weight
    assert torch.equal(second.net.weight, first.net.weight)


Step = collections.namedtuple("Step", "obs action")


@dataclasses.dataclass(slots=True)
class Slotted:
    counts: np.ndarray
    total: int = 0

    def add(self, number):
        self.counts[number % 3] += 1
        self.total += number


@dataclasses.dataclass(frozen=True, order=True)
class Ranked:
    priority: float
    step: Step


def assign(container, key, value):
    container[key] = value


# How a value is built, how one more number changes it, and how it is read.
STATES = {
    "structured": (lambda: np.zeros(9, [("x", "f4", 2), ("n", "i8")]), lambda a, n: assign(a, n, ([n, 1], n)), repr),
    "objects": (lambda: np.zeros(9, object), lambda a, n: assign(a, n, (np.ones(n), n)), repr),
    "strings": (lambda: np.array(["ab"] * 9), lambda a, n: assign(a, n, str(n)), repr),
    "masked": (lambda: np.ma.zeros(9), lambda a, n: assign(a, n, np.ma.masked), repr),
    "slots": (lambda: Slotted(np.zeros(3)), Slotted.add, repr),
    "records": (lambda: collections.deque(maxlen=3), lambda d, n: d.append(Step(np.float32(n / 3), [n])), repr),
    "heap": (list, lambda heap, n: heapq.heappush(heap, Ranked(-n % 4, Step(n, n))), repr),
    "defaults": (lambda: collections.defaultdict(lambda: [0]), lambda d, n: d[n % 2].append(n), lambda d: repr({**d})),
    "bytes": (bytearray, bytearray.append, repr),
    "in a tuple": (lambda: (bytearray(), "x"), lambda pair, n: pair[0].append(n), repr),
    "sparse": (lambda: scipy.sparse.dok_array((9, 9)), lambda a, n: assign(a, (n, n), n), lambda a: repr(a.toarray())),
    "table": (lambda: pd.DataFrame({"a": [0]}), lambda table, n: assign(table.loc, n, n), repr),
    "tensors": (list, lambda rows, n: rows.append(Step(torch.arange(9).bfloat16()[n:], torch.tensor(n > 2))), repr),
    "method": (lambda: np.random.default_rng(0).integers, lambda draw, n: draw(n + 2), lambda draw: draw(10**9)),
}


@pytest.mark.parametrize("later", [False, True], ids=["built", "made later"])
@pytest.mark.parametrize("name", STATES)
def test_any_state_goes_on_as_if_it_had_never_been_saved(tmp_path, name, later):
    make, add, read = STATES[name]

    def change(part):
        part.held = make() if later else part.held
        for number in range(4):
            add(part.held, number)

    first, second, unsaved = resumed(lambda: SimpleNamespace(held=None if later else make()), change, tmp_path)
    for part in (first, second):
        for number in range(4, 7):
            add(part.held, number)
    assert read(second.held) == read(first.held) and not unsaved


def test_what_was_one_object_still_is(tmp_path):
    def build():
        return SimpleNamespace(rows=np.zeros((3, 2)), a=torch.nn.Linear(1, 1), b=torch.nn.Linear(1, 1), gone=1)

    def change(part):
        part.episode = [1]
        part.episodes = [part.episode]
        part.row = part.rows[1]
        part.a, part.b = part.b, part.a
        part.weight = part.a.weight
        del part.gone

    first, second, _ = resumed(build, change, tmp_path)
    second.row[:] = 5
    assert second.episodes[0] is second.episode and second.rows[1].tolist() == [5, 5]
    assert second.weight is second.a.weight and second.weight == first.weight and not hasattr(second, "gone")


def test_a_network_and_an_optimizer_that_come_later_learn_on(tmp_path):
    def learn(part):
        if part.head is None:
            part.head = torch.nn.Linear(2, 1)
            part.optimizer = torch.optim.SGD([*part.body.parameters(), *part.head.parameters()], 0.1, momentum=0.9)
        part.optimizer.zero_grad()
        part.head(part.body(torch.ones(2))).sum().backward()
        part.optimizer.step()

    first, second, _ = resumed(lambda: SimpleNamespace(body=torch.nn.Linear(2, 2), head=None), learn, tmp_path)
    learn(first)
    learn(second)
    assert torch.equal(second.body.weight, first.body.weight) and torch.equal(second.head.weight, first.head.weight)


class Noisy(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.calls, self.rng = 0, np.random.default_rng(0)


def test_a_shared_models_plain_attributes_come_back_but_not_its_weights():
    first, second = (torch.nn.Sequential(Noisy()) for _ in range(2))
    state = PartState(SimpleNamespace(), CPU, [first])
    first[0].calls = first[0].rng.random()
    PartState(SimpleNamespace(), CPU, [second]).load_state_dict(state.state_dict())
    assert (second[0].calls, second[0].rng.random()) == (first[0].calls, first[0].rng.random())
    assert second[0].weight != first[0].weight


def test_settings_that_never_changed_are_not_stored():
    part = SimpleNamespace(rate=0.5, headers={"key": "hunter2"}, path=pathlib.Path("x"), token=bytearray(b"hunter2"))
    assert PartState(part, CPU).state_dict()["entries"] == []


VISITS = collections.Counter()


class Forgetful:
    seen: typing.ClassVar = []

    def __init__(self):
        self.batches, self.steps, self.lock = (n for n in range(9)), 0, threading.Lock()

    def learn(self):
        self.steps += 1
        self.seen.append(1)
        VISITS[0] += 1


def test_what_cannot_be_saved_is_named_at_once_and_again_on_resume():
    part, other = Forgetful(), Forgetful()
    state = PartState(part, CPU)
    state.check()
    assert state.unsaved == {"batches"}
    part.learn()
    loading = PartState(other, CPU)
    loading.load_state_dict(state.state_dict())
    assert loading.unsaved == {"batches", "Forgetful.seen", "the global VISITS"} and other.steps == 1


@pytest.mark.parametrize(
    "case",
    [
        ["algo.normalize_returns=true", "algo.epochs=1"],
        ["algo=reinforce"],
        ["algo=sac", "env.id=Pendulum-v1", "algo.learning_starts=0"],
        ["algo=dqn", "algo.learning_starts=0"],
        [
            "env=pettingzoo",
            "env.id=mpe2.simple_spread_v4:parallel_env",
            "algo.baseline=central_critic",
            "algo.epochs=1",
        ],
    ],
    ids=["ppo", "reinforce", "sac", "dqn", "central"],
)
def test_built_in_parts_need_no_pickle(tmp_path, case):
    with assembled(*case, "env.num_envs=2", "algo.rollout_steps=4", folder=tmp_path) as module:
        module.iterate()
        for learner in module.learners.values():
            state = learner.state.state_dict()
            assert "pickle" not in state and not state["unsaved"]


def test_transient_adds_to_that_of_the_base():
    base = type("Base", (), {"transient": ("a",)})
    part = type("Part", (base,), {"transient": "bc"})()
    state = PartState(part, CPU)
    vars(part).update(a=1, b=2, bc=3)
    assert [path for path, _ in state.state_dict()["entries"]] == [("b",)]


def test_no_object_makes_a_checkpoint_unreadable(tmp_path):
    odd = pathlib.Path("x")
    with pytest.warns(UserWarning, match="leave out"):
        checkpoints.save(tmp_path / "a.ckpt", {"list": [1, odd], "keys": {odd: 1, "a": 2}, "set": {odd, 3}})
    stored = checkpoints.load(tmp_path / "a.ckpt")
    assert (stored["list"], stored["keys"], stored["set"]) == ([1, None], {"a": 2}, {3})
