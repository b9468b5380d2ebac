"""State that an env keeps between episodes without a state_dict, through checkpoints."""

import contextlib
import functools
import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrun.envs.carried import CarriedState
from rlrun.envs.drivers.vector.driver import VectorDriver
from rlrun.envs.drivers.workers import Workers
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.runs import checkpoints
from tests.envs.carrying_envs import Alternates, Bonus, Harder, Plain, Session, normalized

LATE = functools.partial(Harder, late=6)


@pytest.fixture
def group():
    with contextlib.ExitStack() as stack:

        def build(make, kind="local", warn=None):
            makers = {"local": make, "vector": lambda: gym.vector.SyncVectorEnv([make] * 2)}
            maker = Workers(make, 60, 1) if kind == "workers" else makers[kind]
            driver = VectorDriver if kind == "vector" else None
            envs = EnvGroup(maker, 2, lambda copy, episode: 100 * copy + episode, FaultPolicy(warn=warn), driver)
            return stack.enter_context(contextlib.closing(envs))

        yield build


def play(envs, steps):
    envs.finished.clear()
    buffer, shown = envs.buffers["policy"], []
    for _ in range(steps):
        envs.step({"policy": np.ones((2, 1), np.int64)}, range(2))
        shown.append((buffer.obs["obs"].tolist(), buffer.reward.tolist()))
    return shown, list(envs.finished)


@pytest.mark.parametrize("steps", [15, 17])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        *((make, "local") for make in (Harder, LATE, Alternates, Bonus, normalized)),
        (Bonus, "vector"),
        (Harder, "vector"),
        (Harder, "workers"),
    ],
)
def test_a_resumed_env_goes_on_as_it_would_have(group, tmp_path, make, kind, steps):
    warned = []
    whole, resumed = group(make, kind), group(make, kind, warned.append)
    whole.start()
    if kind == "vector":  # whose replay begins at its last reset
        play(whole, 8)
        whole.start()
    play(whole, steps)
    checkpoints.save(tmp_path / "envs.ckpt", whole.state_dict())
    assert resumed.load_state_dict(checkpoints.load(tmp_path / "envs.ckpt")) == 0
    assert play(resumed, 30) == play(whole, 30)
    assert not warned


def test_a_fresh_episode_and_the_next_evaluation_go_on_from_the_state(group):
    first, after_fault, evaluating = (group(Harder) for _ in range(3))
    first.start()
    play(first, 17)
    assert after_fault.load_state_dict(first.state_dict(), mid_episode=False) == 2
    evaluating.load_between_episodes(first.between_episodes())
    evaluating.start()
    assert (first.get_attr("extra"), after_fault.get_attr("extra"), evaluating.get_attr("extra")) == (
        (4, 4),
        (4, 4),
        (5, 5),
    )


def test_text_and_handles_are_never_put_back_but_named(group):
    warned = []
    first, second = group(Session), group(Session, warn=warned.append)
    first.start()
    state = first.state_dict()
    assert "secret" not in str(state)
    assert second.load_state_dict(state) == 0
    assert not set(first.get_attr("pid")) & set(second.get_attr("pid"))
    assert "Session.pid, Session.token" in warned[0].message


def test_what_the_constructor_set_follows_the_code_and_settings_of_the_resume(group):
    first, second = group(LATE), group(functools.partial(Harder, late=9))
    first.start()
    second.load_state_dict(first.state_dict())
    assert second.get_attr("late") == (9, 9)


NUMBERS = st.none() | st.booleans() | st.integers() | st.floats() | st.floats(width=32).map(np.float32)
KEYS = st.text(max_size=3) | st.tuples(st.integers(), st.integers())
VALUES = st.recursive(
    NUMBERS, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner), max_leaves=12
)


@given(VALUES)
def test_a_value_comes_back_with_its_types(value):
    first, second = Plain(), Plain()
    saved, restored = CarriedState(first), CarriedState(second)
    first.value = value
    assert restored.restore(json.loads(json.dumps(saved.state_dict()["now"]))) == []
    assert repr(second.value) == repr(value)
