import copy

import torch

from rlrun.optim.adamw import can_step_directly, step_directly
from rlrun.optim.parameters import FlatParameters


def test_the_direct_step_is_torchs_own_bit_for_bit():
    torch.manual_seed(0)
    model = torch.nn.Linear(7, 5)
    flats = FlatParameters(model), FlatParameters(copy.deepcopy(model))
    ours, theirs = (torch.optim.AdamW([flat.weights], 0.1, (0.8, 0.9), 1e-5, 0.2, fused=True) for flat in flats)
    assert can_step_directly(ours, flats[0])
    for step in range(6):
        flats[0].gradients.copy_(flats[1].gradients.normal_())
        ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 0.1 / (step + 1)
        step_directly(ours, flats[0])
        theirs.step()
        ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    assert torch.equal(flats[0].weights, flats[1].weights)
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"], rtol=0, atol=0)


def test_other_optimizers_keep_their_own_step():
    flat = FlatParameters(torch.nn.Linear(2, 2))
    assert not can_step_directly(torch.optim.AdamW(flat.named.values(), fused=True), flat)
    assert not can_step_directly(torch.optim.AdamW([flat.weights], fused=True, amsgrad=True), flat)
    assert not can_step_directly(torch.optim.Adam([flat.weights], fused=True), flat)
