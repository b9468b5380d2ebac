import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlrun
from rlrun.kernels.still_frames import Shortcut
from rlrun.models.cnn import ImageEncoder


class Dot(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = np.full((16, 16, 3), 40, np.uint8)
        self.frame[tuple(self.np_random.integers(16, size=2))] = 255
        return self.frame, {}

    def step(self, action):
        return self.frame, float(action[0]), True, False, {}


def frames(rng, shape, moving, count=7):
    batch = np.repeat(rng.integers(256, size=(1, *shape), dtype=np.uint8), count, 0)
    moved = rng.random(batch.shape) < moving
    batch[moved] = rng.integers(256, size=moved.sum())
    batch[1, ..., 0, 0] ^= 0xFF
    batch[2, ..., -1, -1] ^= 0xFF
    return torch.from_numpy(batch)


@settings(max_examples=12)
@given(st.integers(12, 60), st.integers(12, 60), st.integers(1, 4), st.booleans(), st.integers(1, 40))
def test_outputs_and_gradients_are_those_of_torch(height, width, channels, channels_last, features):
    torch.manual_seed(height)
    shape = (height, width, channels) if channels_last else (channels, height, width)
    encoder, images, taken = (
        ImageEncoder(shape, [features, 3, 5][: 1 + width % 3]),
        frames(np.random.default_rng(width), shape, 0.01),
        [],
    )
    for convolution in encoder.layers[::2]:
        torch.nn.init.normal_(convolution.bias, std=0.3)
    upstream = torch.randn(len(images), encoder.width)

    def results(images):
        outputs = encoder(images)
        return outputs, *torch.autograd.grad(outputs, list(encoder.parameters()), upstream)

    expected = results(images / 255)
    torch.testing.assert_close(results(images), expected)
    encoder.shortcut = lambda images: (taken.append(Shortcut(encoder)(images)), taken[-1])[1]
    torch.testing.assert_close(results(images), expected, atol=1e-4, rtol=1e-3)
    assert taken[0] is not None


@pytest.mark.parametrize(("moving", "count"), [(0.5, 7), (0.0, 3)])
def test_busy_frames_and_small_batches_are_left_to_torch(moving, count):
    images = frames(np.random.default_rng(0), (2, 50, 50), moving, count)
    assert Shortcut(ImageEncoder((2, 50, 50), [4]))(images) is None


def test_threads_and_a_kept_background_change_only_the_rounding(monkeypatch):
    encoder, images = ImageEncoder((2, 50, 50), [8, 4]), frames(np.random.default_rng(0), (2, 50, 50), 0.01, 100)
    expected = encoder(images), *torch.autograd.grad(encoder(images).sum(), list(encoder.parameters()))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    encoder.shortcut = Shortcut(encoder)
    found = encoder(images), *torch.autograd.grad(encoder(images).sum(), list(encoder.parameters()))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    with torch.no_grad():
        encoder(images)
        torch.testing.assert_close(encoder.shortcut(images[5:6]).flatten(1), expected[0][5:6], atol=1e-5, rtol=1e-4)


def test_a_weight_that_is_not_finite_shows_in_the_outputs():
    encoder = ImageEncoder((2, 50, 50), [4])
    encoder.layers[0].weight.data[1, 0, 3, 3] = torch.nan
    outputs = Shortcut(encoder)(frames(np.random.default_rng(0), (2, 50, 50), 0.01))
    assert outputs.isnan().flatten(2).any(2).tolist() == [[False, True, False, False]] * 7


@pytest.mark.slow
def test_a_run_takes_the_kernel_and_its_export_agrees(train, cli, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    taken, call = [], Shortcut.__call__
    monkeypatch.setattr(Shortcut, "__call__", lambda *given: (taken.append(call(*given)), taken[-1])[1])
    settings = ["model=cnn", "model.channels=[4]", "algo.rollout_steps=8", "algo.epochs=1", "total_steps=128"]
    run = train(f"env.id={__file__}:Dot", *settings)
    assert sum(outputs is not None and outputs.requires_grad and len(outputs) == 64 for outputs in taken) == 2
    assert cli("export", run.dir, "--out", tmp_path / "dot.onnx").returncode == 0
    session, env = onnxruntime.InferenceSession(tmp_path / "dot.onnx"), Dot()
    seen = np.array([env.reset(seed=seed)[0] for seed in range(8)])
    exported = session.run(None, {session.get_inputs()[0].name: seen})[0]
    np.testing.assert_allclose(exported, [rlrun.load_policy(run.dir).act(one) for one in seen], atol=1e-5)
