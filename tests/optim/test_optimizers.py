import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rlrun.config.sections.optim import AdaptiveOptim
from rlrun.optim import Hybrid, Lion
from rlrun.optim.parameters import FlatParameters, norm_of
from rlrun.optim.schedules import Schedule
from rlrun.optim.stepper import Stepper
from rlrun.training.assembly.optimizers import build_adamw


def stepped(make, start, gradients):
    parameter = nn.Parameter(torch.tensor(start))
    optimizer = make([parameter])
    for gradient in gradients:
        parameter.grad = torch.tensor(gradient)
        optimizer.step()
    return parameter.tolist()


def test_lion_by_hand():
    # Step 1: signs (+, -), after a decay by 0.95; momentum becomes (0.02, -0.01).
    # Step 2: 0.9 × momentum + 0.1 × gradient = (0.008, 0.011), so both signs are +.
    found = stepped(lambda p: Lion(p, lr=0.1, weight_decay=0.5), [1.0, 2.0], [[2.0, -1.0], [-0.1, 0.2]])
    assert found == pytest.approx([0.85 * 0.95 - 0.1, 2.0 * 0.95 - 0.1])


def test_hybrid_by_hand():
    # AdamW's second step is (1, -0.0526316) × lr, and Lion's signs are (+, -).
    length = math.hypot(1, 0.01 / 0.19) / math.sqrt(2)
    found = stepped(lambda p: Hybrid(p, lr=0.1), [1.0, 2.0], [[2.0, 1.0], [2.0, -1.0]])
    assert found == pytest.approx([0.9 - 0.1 * length, 1.9 + 0.1 * length])


def test_adamw_by_hand():
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[1.0, 2.0]])
    flat = FlatParameters(layer)
    optimizer = build_adamw(AdaptiveOptim(kind="adamw", lr=0.1, weight_decay=0.5, eps=1e-12), flat, [])
    stepper = Stepper(flat, optimizer, None)
    for gradient in ([2.0, 1.0], [2.0, -1.0]):
        flat.gradients.copy_(torch.tensor(gradient))
        stepper.step(None)
    assert layer.weight[0].tolist() == pytest.approx([0.85 * 0.95 - 0.1, 1.8 * 0.95 + 0.1 * 0.01 / 0.19])


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_hybrid_takes_lions_direction_and_adamws_length(seed):
    gradients = torch.randn(5, 6, generator=torch.Generator().manual_seed(seed)).tolist()

    def last_step(make):
        return torch.tensor(stepped(make, [0.0] * 6, gradients)) - torch.tensor(
            stepped(make, [0.0] * 6, gradients[:-1])
        )

    hybrid = last_step(lambda p: Hybrid(p, lr=1.0))
    assert torch.equal(hybrid.sign(), last_step(lambda p: Lion(p, lr=1.0)).sign())
    torch.testing.assert_close(hybrid.norm(), last_step(lambda p: torch.optim.AdamW(p, 1.0, weight_decay=0)).norm())


@pytest.mark.parametrize("cls", [Lion, Hybrid])
def test_groups_of_generators_a_scheduler_and_state_dict(cls):
    def setup(model):
        optimizer = cls([{"params": model[0].parameters(), "lr": 0.0}, {"params": model[1].parameters()}], lr=0.1)
        return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def run(model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(2)).square().sum().backward()
            optimizer.step()
            scheduler.step()

    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    initial, (optimizer, scheduler) = copy.deepcopy(model), setup(model)
    run(model, optimizer, scheduler)
    twin = copy.deepcopy(model)
    restored, its_scheduler = setup(twin)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run(model, optimizer, scheduler)
    run(twin, restored, its_scheduler)
    assert torch.equal(model[1].weight, twin[1].weight)
    assert torch.equal(model[0].weight, initial[0].weight)
    assert not torch.equal(model[1].weight, initial[1].weight)
    assert optimizer.param_groups[1]["lr"] == pytest.approx(0.1 / 64)


@pytest.mark.parametrize("cls", [Lion, Hybrid])
def test_three_ways_to_have_nothing_to_optimize(cls):
    parameters = nn.Linear(2, 2).parameters()
    cls(parameters)
    with pytest.raises(ValueError, match="already used up"):
        cls(parameters)
    with pytest.raises(ValueError, match="has no parameters"):
        cls(nn.ReLU().parameters())
    with pytest.raises(ValueError, match="frozen"):
        cls(nn.Linear(2, 2).requires_grad_(False).parameters())


@pytest.mark.filterwarnings("error")
def test_clipping_survives_an_overflowing_norm():
    flat = FlatParameters(nn.Linear(2, 1, bias=False))
    stepper = Stepper(flat, Lion([flat.weights]), 0.5)
    flat.gradients.copy_(torch.tensor([3e30, 4e30]))
    assert stepper.clip() == pytest.approx(5e30)
    assert flat.gradients.tolist() == pytest.approx([0.3, 0.4])


def test_schedules():
    assert [Schedule("constant", 100, 3).factor(i, 99) for i in (0, 1, 3, 9)] == [0.25, 0.5, 1, 1]
    assert [Schedule("linear", 100, 0, 0.6).factor(5, steps) for steps in (0, 60, 80, 100)] == pytest.approx(
        [1, 1, 0.5, 0]
    )
    assert [Schedule("cosine", 300).factor(5, steps) for steps in (0, 100, 300)] == pytest.approx([1, 0.75, 0])


def test_a_norm_is_taken_in_pieces_that_a_gpus_dot_accepts(monkeypatch):
    class Limited(torch.Tensor):
        def dot(self, other):
            assert len(self) <= 4
            return super().dot(other)

    monkeypatch.setattr("rlrun.optim.parameters.DOT_LIMIT", 4)
    vector = torch.arange(11.0)
    assert norm_of(vector.as_subclass(Limited)) == pytest.approx(385**0.5)
