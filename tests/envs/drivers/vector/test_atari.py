import inspect
import re
import tomllib
from pathlib import Path

import gymnasium as gym
import pytest
from packaging.requirements import Requirement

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


# What AtariVectorEnv takes in ale-py 0.11.2, of the arguments that prepare frames and rewards.
ARGUMENTS_OF_THE_OLDEST = {
    *("img_height", "img_width", "grayscale", "stack_num", "frameskip", "maxpool", "noop_max"),
    *("episodic_life", "life_loss_info", "reward_clipping", "use_fire_reset"),
}


def test_the_oldest_ale_py_that_the_extra_allows_has_all_that_is_used():
    root = Path(__file__).parents[4]
    extra = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]["atari"]
    (allowed,) = [one.specifier for one in map(Requirement, extra) if one.name == "ale-py"]
    assert list(allowed.filter(["0.10.2", "0.11.0", "0.11.1", "0.11.2"])) == ["0.11.2"]
    wrappers = ["AtariPreprocessing", {"id": "FrameStackObservation", "kwargs": {"stack_size": 4}}]
    used, _ = native_settings(gym.spec("ALE/Pong-v5"), {}, wrappers, whole_episodes=True)
    assert used.keys() <= ARGUMENTS_OF_THE_OLDEST & inspect.signature(ale_py.AtariVectorEnv).parameters.keys()
    # All else goes through Gymnasium's interface, which every version has.
    sources = (path.read_text() for path in (root / "rlrun").rglob("*.py"))
    assert not any(re.search(r"(import|from) ale_py|\.ale\b", source) for source in sources)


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
