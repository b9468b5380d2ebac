"""A user's project, whose env pays what its helper modules say. An episode has one step."""

import json
import textwrap
from pathlib import Path

ENV = '''
"""An env that pays a constant."""
import importlib
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from prices import BASE


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, plugin=None, data=None):
        self.extra = 0
        if plugin:
            sys.path.append(str(Path(__file__).parent / "plugins"))
            self.extra += importlib.import_module(f"plugin_{plugin}").PAY
        if data:
            self.extra += int((Path(__file__).parent / data).read_text())

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        from rules.bonus import amount

        return np.zeros(1, np.float32), float(BASE + amount() + self.extra), True, False, {}


if __name__ == "__main__":
    import unused
'''
FILES = {
    "shop.py": ENV,
    "prices.py": "BASE = 1\n",
    "rules/__init__.py": "",
    "rules/bonus.py": "from .inner.table import BONUS\n\n\ndef amount():\n    return BONUS\n",
    "rules/inner/table.py": "BONUS = 10\n",
    "plugins/plugin_a.py": "PAY = 100\n",
    "unused.py": "",
    "pay.txt": "1000",
}
IMPORTED = {"shop.py", "prices.py", "rules/__init__.py", "rules/bonus.py", "rules/inner/table.py"}
TINY = [
    *("logger=none", "trainer.threads=1", "trainer.backend=torch", "guards.enabled=false", "eval.episodes=0"),
    *("eval.final_episodes=2", "total_steps=8", "env.num_envs=2", "algo=a2c", "algo.rollout_steps=2"),
]


def write(folder, files=FILES):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def score(done):
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return result.get("eval", result)["mean_return"]
