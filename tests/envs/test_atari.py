import gymnasium as gym
import pytest

from rlrun.envs.drivers.vector.atari import native_settings
from rlrun.errors import UsageError
from tests import toys

ale_py = pytest.importorskip("ale_py")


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
