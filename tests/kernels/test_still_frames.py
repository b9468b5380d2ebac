import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.kernels.still_frames import first_layer
from rlrun.models.cnn import ImageEncoder


def frames(rng, shape, moving, count=7):
    batch = np.repeat(rng.integers(256, size=(1, *shape), dtype=np.uint8), count, 0)
    moved = rng.random(batch.shape) < moving
    batch[moved] = rng.integers(256, size=moved.sum())
    batch[1, ..., 0, 0] ^= 0xFF
    batch[2, ..., -1, -1] ^= 0xFF
    return torch.from_numpy(batch)


@settings(max_examples=12)
@given(st.integers(12, 60), st.integers(12, 60), st.integers(1, 4), st.booleans(), st.integers(1, 19))
def test_outputs_and_gradients_are_those_of_torch(height, width, channels, channels_last, features):
    torch.manual_seed(height)
    shape = (height, width, channels) if channels_last else (channels, height, width)
    encoder, images, taken = ImageEncoder(shape, [features, 3]), frames(np.random.default_rng(width), shape, 0.01), []
    torch.nn.init.normal_(encoder.layers[0].bias)
    upstream = torch.randn(len(images), encoder.width)

    def results(images):
        outputs = encoder(images)
        return outputs, *torch.autograd.grad(outputs, list(encoder.parameters()), upstream)

    expected = results(images / 255)
    torch.testing.assert_close(results(images), expected)
    encoder.shortcut = lambda *arguments: (taken.append(first_layer(*arguments)), taken[-1])[1]
    torch.testing.assert_close(results(images), expected, atol=1e-4, rtol=1e-3)
    assert taken[0] is not None


@pytest.mark.parametrize(("moving", "count"), [(0.5, 7), (0.0, 3)])
def test_busy_frames_and_small_batches_are_left_to_torch(moving, count):
    images = frames(np.random.default_rng(0), (2, 50, 50), moving, count)
    assert first_layer(ImageEncoder((2, 50, 50), [4]).layers[0], images) is None


def test_a_weight_that_is_not_finite_shows_in_the_outputs():
    convolution = ImageEncoder((2, 50, 50), [4]).layers[0]
    convolution.weight.data[1, 0, 3, 3] = torch.nan
    outputs = first_layer(convolution, frames(np.random.default_rng(0), (2, 50, 50), 0.01))
    assert outputs.isnan().flatten(2).any(2).tolist() == [[False, True, False, False]] * 7
