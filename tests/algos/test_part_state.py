"""What a researcher's part commonly holds comes back from a checkpoint file, or is named."""

import collections
import pathlib
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlrun.algos.part_state import PartState
from rlrun.runs import checkpoints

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


def test_a_network_that_comes_later_is_named_when_it_is_saved(tmp_path):
    def change(part):
        part.target = torch.nn.Linear(1, 1)

    assert resumed(lambda: SimpleNamespace(target=None), change, tmp_path)[2] == {"target"}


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
