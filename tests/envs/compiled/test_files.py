"""A user's file: its mistakes, its edits, and its draws."""

import itertools
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.config.objects import as_reference
from rlrun.envs.factory import EnvFactory
from rlrun.errors import UsageError
from rlrun.kernels.envs import machine_code
from rlrun.training.tasks.compiled import CompiledFactory
from tests.envs.compiled.walkers import Walker

FILE = """\
import numpy as np, rlrun
from gymnasium import spaces
{top}
def reset(state, rng):
    return 0.0, 0
def step(state, action, rng):
    {step}
Env = rlrun.compiled_env(
    reset, step, observation_space=spaces.Box(-9, 9, (2,)), action_space=spaces.Discrete(2), state_size=2
)
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Each call is like a new process, which has only the cache on disk."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    counter = itertools.count()

    def call(step, top=""):
        monkeypatch.setattr(machine_code, "_BUILT", {})
        (tmp_path / "mine.py").write_text(FILE.format(step=step, top=top) + f"# {next(counter)}\n")
        env = CompiledFactory(EnvFactory(f"{tmp_path}/mine.py:Env"))()
        env.reset(seed=0)
        return env, machine_code._BUILT

    yield call
    sys.modules.pop("my_physics", None)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("return state, gravity, False", "gravity(.|\n)*mine.py, line 7: return state, gravity"),
        ("return state, state.tolist()[0], False", "tolist(.|\n)*mine.py, line 7"),
        ("return state, 1.0", r"step\(\) \(mine.py, line 6\) returns .* must return \(observation, reward"),
        ("return state, np.random.rand(), False", "draws from a global generator(.|\n)*mine.py, line 7"),
        ("return state, RNG.random(), False", "draws from a global generator(.|\n)*mine.py, line 7"),
        ("return state, 1.0, False, False, {}", "has no info(.|\n)*mine.py, line 7"),
        ("info = {'a': 1, 'b': 'c'}; return state, 1.0, False, False, info", "has no info(.|\n)*mine.py, line 7"),
        ("global RNG; RNG = 1; return state, 1.0, False", "assigns the global RNG(.|\n)*mine.py, line 7"),
        ("import math; return state, math.pi, False", "imports math(.|\n)*mine.py, line 7"),
    ],
)
def test_a_mistake_gets_a_short_error_with_its_place(build, step, words):
    with pytest.raises(UsageError, match=words) as raised:
        build(step, "RNG = np.random.default_rng(0)")
    assert len(str(raised.value)) < 400


def test_a_helper_keeps_the_types_that_it_declares(build):
    def reward(declared):
        top = f"import numba\n@numba.njit({declared})\ndef tenfold(x):\n    y = 10 * x\n    return y"
        return build("return state, tenfold(0.25), False", top)[0].step(0)[1]

    assert [reward(declared) for declared in ("", "'int64(float64)'", "locals={'y': numba.int64}")] == [2.5, 2, 2]


def test_the_class_has_the_name_that_its_module_gives_it():
    assert as_reference(Walker) == "tests.envs.compiled.walkers:Walker"
    assert pickle.loads(pickle.dumps(Walker(gain=0.5))).gain == 0.5


@pytest.mark.parametrize(
    "body", [{"gain": 5.0}, {"max_episode_steps": 20}, {"action_space": gym.spaces.MultiBinary(3)}]
)
def test_a_subclass_cannot_set_what_the_functions_would_not_see(body):
    with pytest.raises(UsageError, match=next(iter(body))):
        type("Other", (Walker,), body)()


@pytest.mark.parametrize("steps", [4, 30])
def test_a_registered_envs_limit_can_go_either_way(monkeypatch, steps):
    monkeypatch.setitem(gym.registry, "Walk-v0", gym.envs.registration.EnvSpec("Walk-v0", Walker))
    factory = EnvFactory("Walk-v0", {"max_episode_steps": steps})
    for env in (factory(), CompiledFactory(factory)()):
        env.reset(seed=0)
        assert [env.step(2)[3] for _ in range(steps)] == [False] * (steps - 1) + [True]


def test_no_edit_is_served_from_the_cache(build, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def reward(factor, table):
        (tmp_path / "my_physics.py").write_text(f"FACTOR = {factor}\ndef scaled(x):\n    return FACTOR * x\n")
        sys.modules.pop("my_physics", None)
        env, built = build("return state, my_physics.scaled(TABLE[0]), False", f"import my_physics; TABLE = {table}")
        return env.step(0)[1], next(iter(built.values())).cache_hits

    assert reward(2, "np.array([5.0])")[0] == 10
    assert reward(2, "np.array([5.0])") == (10, 1)
    assert reward(3, "np.array([5.0])")[0] == 15
    assert reward(3, "np.array([7.0])")[0] == 21


@settings(max_examples=30)
@given(st.integers(0, 2**63 - 1))
def test_machine_code_draws_what_numpy_draws(seed):
    plain, compiled = Walker(), Walker()
    compiled.code = machine_code.BoundCode(compiled, machine_code.address_of(compiled))
    assert np.array_equal(plain.reset(seed=seed)[0], compiled.reset(seed=seed)[0])
    for _ in range(5):
        assert plain.step(2)[1:] == compiled.step(2)[1:]
    assert compiled.code.generator().integers(0, 9, 5).tolist() == plain.np_random.integers(0, 9, 5).tolist()


@pytest.mark.parametrize(
    ("kwargs", "words"), [({"gian": 1}, "gain"), ({"flaw": 0.5}, "a whole number"), ({"gain": "a"}, "a number")]
)
def test_a_bad_setting_is_refused(kwargs, words):
    with pytest.raises(UsageError, match=words):
        EnvFactory("tests.envs.compiled.walkers:Walker", kwargs)()
