import copy
import functools
import importlib

import pytest
import torch

from rlrun.compat.adamw import AdamW, DirectStep, _direct_step_is_right, adamw, can_step_directly
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.stepper import Stepper


def test_the_direct_step_is_torchs_own_bit_for_bit():
    torch.manual_seed(0)
    model = torch.nn.Linear(7, 5)
    flats = FlatParameters(model), FlatParameters(copy.deepcopy(model))
    ours = AdamW([flats[0].weights], 0.1, (0.8, 0.9), 1e-5, 0.2, fused=True)
    theirs = torch.optim.AdamW([flats[1].weights], 0.1, (0.8, 0.9), 1e-5, 0.2, fused=True)
    assert can_step_directly(ours, flats[0].weights)
    for step in range(6):
        flats[0].gradients.copy_(flats[1].gradients.normal_())
        ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 0.1 / (step + 1)
        DirectStep(ours, flats[0].weights, flats[0].gradients)()
        theirs.step()
        ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    assert torch.equal(flats[0].weights, flats[1].weights)
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"], rtol=0, atol=0)


def test_other_optimizers_keep_their_own_step():
    flat = FlatParameters(torch.nn.Linear(2, 2))
    assert not can_step_directly(torch.optim.AdamW(flat.named.values(), fused=True), flat.weights)
    assert not can_step_directly(torch.optim.AdamW([flat.weights], fused=True, amsgrad=True), flat.weights)
    assert not can_step_directly(torch.optim.Adam([flat.weights], fused=True), flat.weights)


@pytest.mark.parametrize("where", ["hook", "instance", "class"])
def test_every_step_goes_through_a_hook_or_a_patch(monkeypatch, where):
    calls = []

    def counted(step):
        @functools.wraps(step)
        def wrapper(*arguments):
            calls.append(where)
            return step(*arguments)

        return wrapper

    if where == "class":
        monkeypatch.setattr(torch.optim.AdamW, "step", counted(torch.optim.AdamW.step))
    flat = FlatParameters(torch.nn.Linear(3, 2))
    stepper = Stepper(flat, adamw([flat.weights], lr=0.1), None)
    if where == "hook":
        stepper.optimizer.register_step_post_hook(lambda *_: calls.append(where))
    if where == "instance":
        stepper.optimizer.step = counted(stepper.optimizer.step)
    for _ in range(3):
        stepper.step(float)
    assert calls == [where] * 3


@pytest.fixture
def new_torch(monkeypatch):
    yield monkeypatch
    _direct_step_is_right.cache_clear()


def drop_the_kernel(patch):
    """torch's own fused step goes on by other means."""
    adam = importlib.import_module("torch.optim.adam")
    patch.setattr(adam, "_fused_adam", adam._single_tensor_adam)
    patch.delattr(torch, "_fused_adamw_")


def change_its_arguments(patch):
    kernel = torch._fused_adamw_
    # torch's own call passes grad_scale, and ours does not.
    patch.setattr(torch, "_fused_adamw_", lambda *lists, grad_scale, **settings: kernel(*lists, **settings))


def change_its_defaults(patch):
    kernel, scale = torch._fused_adamw_, torch.tensor(2.0)
    patch.setattr(torch, "_fused_adamw_", lambda *lists, **settings: kernel(*lists, **{"grad_scale": scale} | settings))


@pytest.mark.parametrize("change", [drop_the_kernel, change_its_arguments, change_its_defaults])
def test_a_torch_that_changes_its_private_kernel_continues_with_the_public_step(new_torch, change):
    def stepper(model):
        flat = FlatParameters(copy.deepcopy(model))
        return Stepper(flat, adamw([flat.weights], lr=0.1), None)

    def step(stepper, gradient):
        stepper.flat.gradients.fill_(gradient)
        stepper.step(float)

    model = torch.nn.Linear(3, 2)
    before = stepper(model)
    step(before, 1.0)
    weights, state = before.flat.weights.detach().clone(), copy.deepcopy(before.state_dict())
    step(before, -3.0)

    change(new_torch)
    _direct_step_is_right.cache_clear()
    after = stepper(model)
    after.flat.weights.detach().copy_(weights)
    after.load_state_dict(state)
    step(after, -3.0)
    torch.testing.assert_close(after.flat.weights, before.flat.weights)
