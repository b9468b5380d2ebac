"""Making torch's recurrent layers trainable on a GPU, where cuDNN runs them.

It replaces a layer's public `flatten_parameters`, which a release of torch without that method would not miss.
"""

import warnings

from torch import nn


def allow_recurrent_training(model: nn.Module) -> None:
    """Call it on a model in eval mode. What the model computes stays the same."""
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):
            # cuDNN refuses a backward pass in eval mode, which otherwise differs only by its dropout.
            layer.dropout = 0.0
            layer.training = True
            # It would move the weights out of the buffer that the optimizer steps, at every `.to()`.
            layer.flatten_parameters = _stay_in_place  # type: ignore[method-assign]
            warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


def _stay_in_place() -> None:
    pass
