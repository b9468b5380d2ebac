"""Many frames train in little more memory than they take, and to the same weights."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlrun.algos import backend as backend_module
from rlrun.collect import rollout_builder


class Frames(gym.Env):
    action_space = gym.spaces.Discrete(4)

    def __init__(self, side=32, length=7):
        self.observation_space, self.length = gym.spaces.Box(0, 255, (side, side, 4), np.uint8), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length + int(self.np_random.integers(4))
        self.frame = self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)
        return self.frame, {}

    def step(self, action):
        self.left -= 1
        return self.frame + np.uint8(self.left), float(action == 1), self.left == 0, False, {}


ENV = f"env.id={__file__}:Frames"


@pytest.mark.parametrize("settings", ["algo=a2c model=cnn", "algo=reinforce model=mlp"])
def test_one_array_changes_no_bit_and_parts_change_only_rounding(train, monkeypatch, settings):
    def weights():
        sizes = ["env.num_envs=3", "algo.rollout_steps=5", "total_steps=30", "eval.final_episodes=1"]
        optimizer = ["optim=custom", "optim.id=SGD", "optim.lr=0.01", "optim.max_grad_norm=null"]
        run = train(ENV, *settings.split(), *sizes, *optimizer, "trainer.backend=torch")
        stored = torch.load(run.dir / "checkpoints" / "last.ckpt")["state_dict"]
        return torch.cat([tensor.flatten() for tensor in stored.values()])

    whole = weights()
    for module in (rollout_builder, backend_module):
        monkeypatch.setattr(module, "LARGE_BYTES", 0)
    assert torch.equal(weights(), whole)
    monkeypatch.setattr(backend_module, "CPU_ELEMENTS", 4 * 4096)
    in_parts = weights()
    assert not torch.equal(in_parts, whole)
    torch.testing.assert_close(in_parts, whole, atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak as Linux reports it")
@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_frames_take_under_twice_their_size(tmp_path, algo):
    def peak(steps):
        overrides = [ENV, "env.kwargs={side:84,length:100}", "model=cnn", f"algo={algo}", "algo.epochs=1"]
        overrides += ["env.num_envs=16", f"algo.rollout_steps={steps}", f"total_steps={32 * steps}", "logger=none"]
        overrides += ["eval.episodes=0", "eval.final_episodes=1", f"hydra.run.dir={tmp_path}/{steps}"]
        script = "import rlrun, sys; rlrun.train(sys.argv[1:]); print(open('/proc/self/status').read())"
        root = Path(__file__).parents[2]
        shown = subprocess.check_output([sys.executable, "-c", script, *overrides], cwd=root, text=True)
        return 1024 * int(shown.partition("VmHWM:")[2].split()[0])

    peak(4)  # compiling the kernels takes memory too
    assert peak(512) - peak(8) < 2 * 16 * 512 * 84 * 84 * 4
