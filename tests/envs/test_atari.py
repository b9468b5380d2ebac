import gymnasium as gym
import numpy as np
import pytest

from rlrun.envs.factory import EnvFactory

ale_py = pytest.importorskip("ale_py")
OTHERS = [pytest.param(game, marks=pytest.mark.slow) for game in ("Breakout", "MsPacman", "Seaquest", "Skiing")]


@pytest.mark.parametrize("game", ["Pong", *OTHERS])
def test_the_shortcuts_give_gymnasiums_own_episodes_and_load_the_game_once(game):
    ours = EnvFactory(f"ALE/{game}-v5", {"frameskip": 1}, [{"id": "AtariPreprocessing", "kwargs": {"noop_max": 1}}])()
    theirs = gym.wrappers.AtariPreprocessing(gym.make(f"ALE/{game}-v5", frameskip=1), noop_max=1)
    loads, seeded, rng = [], ours.unwrapped.load_game, np.random.default_rng(0)
    seeded._load = lambda load=seeded._load: loads.append(load())
    for seed in range(8):
        np.testing.assert_array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])
        for action in rng.integers(1, ours.action_space.n, size=25):
            (frame, *rest, info), (same, *others, expected) = ours.step(action), theirs.step(action)
            np.testing.assert_array_equal(frame, same)
            assert rest == others
            assert expected.items() <= info.items()
        assert ours.unwrapped.ale.cloneState(True).serialize() == theirs.unwrapped.ale.cloneState(True).serialize()
    assert len(loads) == 1
