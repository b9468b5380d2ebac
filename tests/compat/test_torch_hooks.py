import pytest
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from rlrun.compat.adamw import AdamW
from rlrun.compat.torch_hooks import has_call_hooks, has_step_hooks


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward"])
def test_a_layers_hook_is_seen_while_it_is_there(kind):
    layer = nn.Linear(1, 1)
    with getattr(layer, f"register_{kind}_hook")(print):
        assert has_call_hooks(layer)
    assert not has_call_hooks(layer)


def test_hooks_on_gradients_and_on_all_layers_and_a_replaced_forward_are_seen():
    layer = nn.Linear(1, 1)
    on_gradients = layer.bias.register_hook, layer.weight.register_post_accumulate_grad_hook
    for register in (*on_gradients, layer.register_full_backward_pre_hook, register_module_forward_hook):
        with register(print):
            assert has_call_hooks(layer)
        assert not has_call_hooks(layer)
    layer.forward = abs
    assert has_call_hooks(layer)


def test_an_optimizers_hook_is_seen_while_it_is_there():
    optimizer = AdamW(nn.Linear(1, 1).parameters())
    for register in (optimizer.register_step_pre_hook, register_optimizer_step_post_hook):
        with register(print):
            assert has_step_hooks(optimizer)
        assert not has_step_hooks(optimizer)
