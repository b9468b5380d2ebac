"""An env's own state, and changes from outside, through checkpoints, faults and replay."""

import contextlib
import functools
import os
import signal

import numpy as np
import pytest

from rlrun.envs import history
from rlrun.envs.drivers.workers import Workers
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.step_buffer import StepBuffer
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.runs import checkpoints
from tests.envs.stateful_envs import Drift, wrapped_drift, wrapped_pair


@pytest.fixture
def group():
    with contextlib.ExitStack() as stack:

        def build(make=wrapped_drift, count=2, remote=False, **faults):
            kind = MultiAgentGroup if make is wrapped_pair else EnvGroup
            make = Workers(make, 30, size=1) if remote else make
            envs = kind(make, count, lambda copy, episode: 100 * copy + episode, FaultPolicy(**faults))
            return stack.enter_context(contextlib.closing(envs))

        yield build


def play(envs, steps):
    """Everything that the envs showed."""
    shown = []
    for _ in range(steps):
        actions = {name: np.ones((buffer.rows, 1), np.int64) for name, buffer in envs.buffers.items()}
        envs.step(actions, range(envs.num_envs))
        shown += [buffer.obs["obs"][buffer.live].tobytes() for buffer in envs.buffers.values()]
    return shown


def stored(envs, tmp_path):
    checkpoints.save(tmp_path / "envs.ckpt", envs.state_dict())
    return checkpoints.load(tmp_path / "envs.ckpt")


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("make", [wrapped_drift, wrapped_pair])
def test_state_and_changes_in_mid_episode_resume_exactly(group, tmp_path, make, remote):
    first, second = group(make, 1, remote), group(make, 1, remote)
    first.set_attr("level", 0.5)
    first.start()
    for level, steps in ((1.0, 9), (2.0, 8), (3.0, 1)):
        play(first, steps)
        first.set_attr("level", level)
        if make is wrapped_drift:
            first.call("push", by=2)
    assert second.load_state_dict(stored(first, tmp_path)) == 0
    assert play(second, 20) == play(first, 20)
    assert second.get_attr("level") == (3.0,)
    with pytest.raises(UsageError, match="Did you mean level"):
        first.set_attr("levle", 1)


@pytest.mark.parametrize("seed", range(10))
def test_any_order_of_changes_and_resumes_matches_one_run(group, tmp_path, seed):
    rng = np.random.default_rng(seed)
    whole, resumed = group(), group()
    whole.start()
    resumed.start()
    for what, amount in rng.integers((4, 9), size=(25, 2)).tolist():
        if what == 0:
            state, resumed = stored(resumed, tmp_path), group()
            assert resumed.load_state_dict(state) == 0
        elif what == 1:
            assert whole.call("push", amount) == resumed.call("push", amount)
        elif what == 2:
            for envs in (whole, resumed):
                envs.set_attr("level", [amount, -amount])
        assert play(whole, amount) == play(resumed, amount)


def test_a_change_reaches_the_env_inside_its_wrappers(group):
    envs = group(wrapped_pair)
    envs.set_attr("level", [1, 2])
    assert [copy.env.env.level for copy in envs.copies] == [1, 2]


def test_bad_requests_are_explained(group):
    envs = group()
    envs.start()
    with pytest.raises(UsageError, match=r"\[value\] \* envs.num_envs"):
        envs.set_attr("level", [1, 2, 3])
    with pytest.raises(AttributeError, match="Drift has no attribute 'nothing'"):
        envs.get_attr("nothing")
    with pytest.raises(UsageError, match="not allowed"):
        envs.call("reset")
    with pytest.raises(UsageError, match="cannot be pickled"):
        envs.set_attr("level", (one for one in ()))
    with pytest.raises(Fault, match=r"push\(\) raised TypeError"):
        envs.call("push", "far")


@pytest.mark.parametrize("noticed_by", ["step", "callback"])
def test_a_rebuilt_copy_gets_its_state_and_changes_again(group, noticed_by):
    envs = group(count=1, remote=True, max_resets=2)
    envs.start()
    envs.call("push", 2)
    play(envs, 8)
    envs.set_attr("level", 4.0)
    envs.call("push", 3)
    os.kill(envs.copies[0].env.process.pid, signal.SIGKILL)
    if noticed_by == "step":
        play(envs, 1)
    assert envs.get_attr("level") == (4.0,)
    assert envs.get_attr("pushes") == (5,)
    assert envs.get_attr("seen") == ({"episodes": 3},)
    assert envs.resets == 1


def test_a_fault_that_hangs_on_earlier_episodes_is_replayed(group):
    make = functools.partial(Drift, nan_in_episode=3)
    envs = group(make, 1)
    envs.start()
    with pytest.raises(Fault) as fault:
        play(envs, 30)
    episode = fault.value.evidence["episode"]
    with pytest.raises(Fault, match="NaN in reward"):
        group(make, 1).replay(0, episode["seed"], episode["actions"], episode["history"])


def test_an_episode_that_cannot_be_replayed_keeps_the_latest_state(group, tmp_path):
    first, second = group(count=1), group(count=1)
    first.start()
    play(first, 10)
    first.call("push")
    state = stored(first, tmp_path)
    state["copies"][0]["fingerprint"] = "another"
    assert second.load_state_dict(state) == 1
    assert second.get_attr("wear") == first.get_attr("wear")
    assert second.get_attr("pushes") == (1,)


def test_changes_take_bounded_memory(group, monkeypatch):
    monkeypatch.setattr(history, "MAX_CHANGES", 20)
    warnings = []
    envs = group(count=1, warn=warnings.append)
    envs.start()
    kept = envs.copies[0].history
    for level in range(100):
        envs.set_attr("level", level)
        play(envs, 1)
    assert len(kept.earlier) == 1
    assert not warnings
    for _ in range(100):
        envs.call("push")
        assert len(kept.earlier) + len(kept.during) <= 20
    assert warnings[0].code == "env_changes_forgotten"


@pytest.mark.parametrize("make", [wrapped_drift, wrapped_pair])
def test_a_resume_converts_and_checks_only_the_rows_of_the_copy_that_it_replays(group, monkeypatch, make):
    first, second = group(make, 30), group(make, 30)
    first.start()
    play(first, 3)
    rows, for_env = [], ActionLayout.for_env
    monkeypatch.setattr(ActionLayout, "for_env", lambda self, given: rows.append(len(given)) or for_env(self, given))
    monkeypatch.setattr(StepBuffer, "sound", lambda self: pytest.fail("it looked at the rows of all copies"))
    assert second.load_state_dict(first.state_dict()) == 0
    assert set(rows) == {1} and len(rows) <= 30 * 3 * len(first.buffers)
