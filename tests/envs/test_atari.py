import gymnasium as gym
import numpy as np
import pytest

from rlrun.envs.atari.native import native_settings
from rlrun.envs.factory import EnvFactory
from rlrun.errors import UsageError
from tests import toys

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


@pytest.mark.slow
def test_a_run_in_workers_resumes_to_the_weights_of_a_whole_one_in_one_process(train, cli):
    settings = ["env=atari", "env.num_envs=6", "env.kwargs.max_num_frames_per_episode=70", "algo.rollout_steps=24"]
    settings += ["algo.epochs=1", "optim.schedule=constant", "eval.final_episodes=1", "guards.enabled=false"]
    whole = train(*settings, "total_steps=288", "env.vectorization=sync")
    half = train(*settings, "total_steps=144", "env.vectorization=async", "env.workers=1")
    assert cli("resume", half.dir, "total_steps=288", "env.workers=2").returncode == 0
    assert toys.same_weights(whole, half)


def test_the_vector_envs_arguments_come_from_the_wrappers_and_never_override_the_users():
    spec = gym.spec("ALE/Pong-v5")

    def settings(kwargs, whole_episodes=False, **preprocessing):
        return native_settings(spec, kwargs, [{"id": "AtariPreprocessing", "kwargs": preprocessing}], whole_episodes)[0]

    assert settings({"frameskip": 1})["frameskip"] == 4
    assert settings({"frameskip": 3}, frame_skip=1)["frameskip"] == 3
    assert [settings({}, whole, terminal_on_life_loss=True)["episodic_life"] for whole in (False, True)] == [
        True,
        False,
    ]
    for name, value in {"frameskip": 2, "noop_max": 0, "img_width": 64}.items():
        with pytest.raises(UsageError, match=f"env.kwargs.{name}={value}, but env.wrappers"):
            settings({name: value})
