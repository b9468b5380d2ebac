"""Envs of other packages, and observations in unusual forms, get in or are told how."""

import re
import sys
from decimal import Decimal

import gymnasium as gym
import numpy as np
import pytest

from rlrun import UsageError
from rlrun.envs import packages
from rlrun.envs.factory import EnvFactory
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.guards.diagnostics import Fault
from tests.envs.wrapped_envs import Gives

BRIEF = ["env.num_envs=1", "algo.rollout_steps=8", "algo.epochs=1", "total_steps=8", "trainer.backend=torch"]
MAZES = """import gymnasium as gym

class Maze(gym.Env):
    def __init__(self, size=1):
        self.action_space = gym.spaces.Discrete(size)
        self.observation_space = gym.spaces.Discrete(2)
        assert size < 9

def make(size):
    return {}[size]

gym.register("Labyrinth-v0", Maze)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that rlrun has never heard of."""
    folder = tmp_path / "site-packages"
    files = {
        "mazes/__init__.py": MAZES,
        "mazes-1.dist-info/METADATA": "Name: mazes\nVersion: 1\nRequires-Dist: gymnasium>=1\n",
        "mazes-1.dist-info/RECORD": "mazes/__init__.py,,\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(folder)
    yield
    sys.modules.pop("mazes", None)
    gym.registry.pop("Labyrinth-v0", None)


def test_the_package_that_registers_an_id_is_found(installed):
    assert type(EnvFactory("Labyrinth-v0")().unwrapped).__name__ == "Maze"


def test_an_id_that_nothing_registers_names_the_form_with_a_package(monkeypatch):
    monkeypatch.setattr(packages, "KNOWN", ())
    with pytest.raises(UsageError, match=r"env\.id=package:Nowhere-v0"):
        EnvFactory("Nowhere-v0")()


@pytest.mark.parametrize(
    ("env_id", "module", "fix"),
    [("ALE/Unknown-v5", "ale_py", r"\[atari\]"), ("MiniGrid-Unknown-v0", "minigrid", r"\[minigrid\]")],
)
def test_a_missing_extra_is_named(monkeypatch, env_id, module, fix):
    monkeypatch.setitem(sys.modules, module, None)
    for written in (env_id, f"{module}:{env_id}"):
        with pytest.raises(UsageError, match=fix):
            EnvFactory(written)()


@pytest.mark.parametrize(
    ("env_id", "size", "said"),
    [
        ("Labyrinth-v0", 9, "AssertionError: assert size < 9 (mazes/__init__.py, line 7)"),
        ("Labyrinth-v0", 0, "(mazes/__init__.py, line 5)"),
        ("Labyrinth-v0", "big", "(mazes/__init__.py, line 5)"),
        ("mazes:make", 1, "KeyError: 1 (mazes/__init__.py, line 10)"),
    ],
)
def test_an_installed_constructor_that_raises_is_placed(installed, env_id, size, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        EnvFactory(env_id, {"size": size})()


@pytest.mark.parametrize(("deep", "wrapper"), [(False, "FilterObservation"), (True, "KeepNumbers")])
def test_the_wrapper_that_is_named_for_text_drops_it(train, deep, wrapper):
    settings = ["env.id=tests.envs.wrapped_envs:Talks", f"env.kwargs.deep={deep}", *BRIEF]
    with pytest.raises(UsageError, match=f"words has the space .*{wrapper}") as refusal:
        train(*settings)
    assert train(*settings, re.search("'(env.wrappers=.*)'", str(refusal.value))[1]).status == "finished"


def stepped(value):
    envs = EnvGroup(lambda: Gives(value), 1, lambda *_: 0, FaultPolicy())
    envs.start()
    envs.step({"policy": np.zeros((1, 1), np.int64)}, [0])
    return envs.buffers["policy"].obs["obs"][0].tolist()


@pytest.mark.parametrize("values", [[0.5, 1.0], [np.float32(0.5), True], [Decimal("0.5"), 1]])
def test_numbers_in_an_object_array_are_read(values):
    assert stepped(np.array(values, object)) == [0.5, 1.0]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (np.array([1 + 2j, 0]), "complex numbers as obs"),
        (np.array([1j, 0.5], object), "complex numbers as obs"),
        (np.array([0.5, None]), "obs[1] is None"),
        (np.array([0.5, "1.5"], object), "obs[1] is '1.5'"),
    ],
)
def test_what_is_no_real_number_is_named(value, said):
    with pytest.raises(Fault) as fault:
        stepped(value)
    assert said in fault.value.record.message


def test_minigrid_features_are_minigrids_own_one_hot_view():
    theirs = pytest.importorskip("minigrid.wrappers").OneHotPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))
    ours = EnvFactory("MiniGrid-DoorKey-5x5-v0", wrappers=["rlrun.domains.minigrid.features:MiniGridFeatures"])()
    cells = ours.reset(seed=3)[0][: 7 * 7 * 21].reshape(7, 7, 21)
    assert (cells[..., :20] == theirs.reset(seed=3)[0]["image"]).all()


def test_atari_starts_and_reports_the_games_own_points(train):
    pytest.importorskip("ale_py")
    run = train(
        "env=atari",
        "env.id=ALE/SpaceInvaders-v5",
        "env.vectorization=sync",
        *BRIEF,
        "eval.final_episodes=1",
        "eval.max_episode_steps=150",
    )
    assert run.status == "finished", run.record["fault"]
    score = run.record["eval"]["mean_return"]
    assert score >= 5 and score % 5 == 0  # an invader is worth 5 to 30 points, and 1 once clipped


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Empty-Random-5x5", "DoorKey-5x5"])
def test_the_minigrid_preset_learns(train, name):
    pytest.importorskip("minigrid")
    run = train("env=minigrid", f"env.id=MiniGrid-{name}-v0", "eval.final_episodes=200")
    assert run.record["eval"]["mean_return"] >= 0.95
