import types

import numpy as np
import pytest

from rlrun.collect.episodes import EpisodeLimit, play_episodes
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.drivers.vector import driver
from rlrun.envs.drivers.vector.driver import VectorDriver
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.info import InfoReader
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from tests.envs.drivers.vector.vector_envs import Dice, mislabelled, walks

MODES = ["NextStep", "SameStep", "Disabled"]


class Reader:
    """Takes the first legal action, and values a state at 100 plus its step."""

    policy = types.SimpleNamespace(memory_size=0)

    def refresh(self):
        pass

    def act(self, obs, mask, noise):
        at = obs.get("obs", obs.get("obs.at"))
        actions = np.zeros(len(at), np.int64) if mask is None else mask.argmax(1)
        return actions[:, None], np.zeros(len(at), np.float32), 100 + at[:, 0]


def batch(make, **faults):
    return EnvGroup(make, 0, lambda _, episode: 1000 * episode, FaultPolicy(**faults), VectorDriver)


def collector(envs, steps, whole=False):
    made = StepCollector(envs, {"policy": Reader()}, Horizon(steps, whole, 100), np.random.default_rng(0))
    made.start()
    return made


def assert_true_transitions(rollout):
    name = "obs" if "obs" in rollout.obs else "obs.at"
    time, length = rollout.obs[name][rollout.valid].T
    last = time + 1 == length
    assert (time < length).all()
    np.testing.assert_array_equal(rollout.next_obs()[name][rollout.valid], np.stack([time + 1, length], 1))
    np.testing.assert_array_equal(rollout.rewards[rollout.valid], time + 1)
    np.testing.assert_array_equal(rollout.ends[rollout.valid], last)
    np.testing.assert_array_equal(rollout.terminated()[rollout.valid], last & (length % 2 == 1))
    np.testing.assert_array_equal(rollout.next_values[rollout.valid], np.where(last & (length % 2 == 1), 0, 101 + time))


@pytest.mark.parametrize("mask", [None, "obs", "info", "method"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("copies", "steps"), [(1, 1), (4, 7)])
def test_a_rollout_holds_each_real_step_and_no_other(mode, mask, copies, steps):
    envs = batch(lambda: walks(copies, mode, mask=mask))
    envs.infos = InfoReader({"one": "sum"})
    source, counted = collector(envs, steps), 0
    for _ in range(8):
        collected = source.collect()
        assert_true_transitions(collected.rollouts["policy"])
        assert collected.steps == collected.rollouts["policy"].valid.sum()
        assert collected.returns == [length * (length + 1) / 2 for length in collected.lengths]
        assert collected.infos.get("time", []) == collected.infos.get("one", []) == collected.lengths
        counted += collected.steps
    assert counted == source.steps_taken() == sum(envs.get_attr("steps"))


@pytest.mark.parametrize("mode", MODES)
def test_whole_episodes_begin_and_end_within_a_rollout(mode):
    source = collector(batch(lambda: walks(4, mode, mask="info")), 3, whole=True)
    for _ in range(10):
        collected = source.collect()
        rollout = collected.rollouts["policy"]
        assert_true_transitions(rollout)
        assert rollout.valid[0].all()
        assert not rollout.obs["obs"][0, ..., 0].any()
        assert collected.steps == rollout.valid.sum() == sum(collected.lengths)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("patience", [0, 50])
def test_evaluation_favours_no_short_episodes_and_cuts_endless_ones(mode, patience):
    envs = batch(lambda: walks(3, mode, lengths=[1, 9, 99]))
    episodes = play_episodes(envs, {"policy": Reader()}, 8, EpisodeLimit(20, patience))
    cut = sum(episode.cut for episode in episodes)
    assert [episode.length for episode in episodes] == [1, 9, 20, 1, 9, 20, 1, 9]
    assert (cut, episodes[2].total, episodes[2].info["time"]) == (2, 210, 20)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("fault", "code"), [("nan", "obs_not_finite"), ("raise", "env_raised")])
def test_a_fault_names_its_copy_and_is_replayed(mode, fault, code):
    def make():
        return walks(4, mode, lengths=[3, 2, 4, 5], fault=fault)

    with pytest.raises(Fault) as first:
        collector(batch(make), 30).collect()
    record, log = first.value.record, first.value.evidence["episode"]
    assert (record.code, record.env_index, record.env_step, record.episode) == (code, 2, 9, 3)
    with pytest.raises(Fault) as again:
        batch(make).replay(0, log["seed"], log["actions"])
    assert (again.value.record.code, again.value.record.env_index, again.value.record.env_step) == (code, 2, 9)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["nan", "raise"])
def test_a_survived_fault_leaves_no_false_transition(mode, fault):
    envs = batch(lambda: walks(4, mode, fault=fault), max_resets=2)
    assert_true_transitions(collector(envs, 30).collect().rollouts["policy"])
    assert envs.resets


@pytest.mark.parametrize(
    ("mode", "label", "code"),
    [
        ("SameStep", "NextStep", "autoreset_mismatch"),
        ("SameStep", "Disabled", "autoreset_mismatch"),
        ("NextStep", "SameStep", "final_obs_missing"),
    ],
)
def test_a_wrong_autoreset_mode_is_named(mode, label, code):
    with pytest.raises(Fault) as caught:
        collector(batch(lambda: mislabelled(4, mode, label)), 30).collect()
    assert caught.value.record.code == code


def test_the_undeclared_mode_of_a_stored_run_is_next_step_with_a_warning():
    warned = []
    dice = batch(lambda: Dice(declared=False), warn=warned.append)
    assert (dice.driver.mode.value, [record.code for record in warned]) == ("NextStep", ["autoreset_undeclared"])


@pytest.mark.parametrize("mode", MODES)
def test_a_saved_batch_goes_on_as_it_would_have_with_its_changes(mode):
    source = collector(batch(lambda: walks(3, mode)), 5)
    source.collect()
    source.envs.set_attr("bonus", [0.0, 0.25, 0.5])
    source.collect()
    other = StepCollector(batch(lambda: walks(3, mode)), source.actors, source.horizon, np.random.default_rng())
    assert other.load_state_dict(source.state_dict(), replay=True) == 0
    assert other.envs.get_attr("bonus") == (0, 0.25, 0.5)
    assert other.collect().returns == source.collect().returns


def test_a_batch_says_when_its_log_has_grown_too_long(monkeypatch):
    monkeypatch.setattr(driver, "MAX_LOGGED_STEPS", 20)
    warned = []
    source = collector(batch(lambda: walks(3, "SameStep"), warn=warned.append), 10)
    source.collect()
    assert batch(lambda: walks(3, "SameStep")).load_state_dict(source.envs.state_dict()) == 3
    assert [record.code for record in warned] == ["env_not_replayable"]


def test_an_env_written_as_one_batch_has_one_attribute_for_all_copies():
    envs = batch(Dice)
    envs.set_attr("scale", 2.0)
    assert envs.get_attr("scale") == (2.0, 2.0)
    with pytest.raises(UsageError, match="one attribute for them all"):
        envs.set_attr("scale", [1.0, 3.0])
