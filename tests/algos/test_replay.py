"""The replay buffer, against an env whose observations say what must follow them."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlrun
from rlrun.guards.diagnostics import Fault
from tests.algos.replay_toys import assembled, env

DQN = ["algo=dqn", "trainer.backend=torch", "algo.gamma=0.5", *env("Counter")]


def fill(module, buffer, rollouts):
    """Returns each step added, as (episode, time)."""
    steps = []
    for _ in range(rollouts):
        rollout = module.collector.collect().rollouts["policy"]
        buffer.add(rollout)
        steps += map(tuple, rollout.flattened(rollout.obs["obs"]).astype(int).tolist())
    return steps


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(1, 7), st.integers(6, 90), st.integers(1, 4))
def test_samples_are_the_envs_own_transitions(copies, rollout_steps, size, span):
    with assembled(*DQN, f"env.num_envs={copies}", f"algo.rollout_steps={rollout_steps}") as module:
        buffer = rlrun.ReplayBuffer(module.algorithm().setup, size)
        steps = fill(module, buffer, 12)
    batch = buffer.sample_arrays(2_000, span)
    name, time = batch.obs["obs"].astype(int).T
    reached = batch.next_obs["obs"][:, 1].astype(int)
    length, latest = 1 + name % 5, {episode: step + 1 for episode, step in steps}
    assert (batch.next_obs["obs"][:, 0] == name).all()
    assert (reached == np.minimum(time + span, [latest[episode] for episode in name])).all()
    sums = [sum(0.5**k * (t + k + 1) for k in range(end - t)) for t, end in zip(time, reached, strict=True)]
    assert batch.rewards.tolist() == sums
    assert (batch.discounts == np.where((reached == length) & (name % 2 == 0), 0, 0.5 ** (reached - time))).all()
    assert (buffer.reaches_end(buffer.drawn, span) == (reached == [latest[episode] for episode in name])).all()
    assert (batch.masks == (np.arange(3) != time[:, None] % 3)).all()
    assert (batch.next_masks == (np.arange(3) != reached[:, None] % 3)).all()
    assert (batch.actions[:, 0] != time % 3).all()
    drawn = set(zip(name.tolist(), time.tolist(), strict=True))
    assert len(drawn) == len(buffer) and drawn <= set(steps[-size - copies :])
    # Each observation once, in the space's dtype.
    assert buffer.count == len(steps) + len(latest) and buffer.columns["obs"].dtype == np.int16


@settings(max_examples=8)
@given(st.integers(1, 3), st.integers(1, 7), st.integers(6, 60))
def test_episodes_are_the_steps_that_are_left_of_them_in_order(copies, rollout_steps, size):
    with assembled(*DQN, f"env.num_envs={copies}", f"algo.rollout_steps={rollout_steps}") as module:
        buffer = rlrun.ReplayBuffer(module.algorithm().setup, size)
        for rollouts in (1, 1, 2, 9, 1):
            fill(module, buffer, rollouts)
            indices = np.unique(buffer.draw(2_000))
            name, time = buffer.transitions(indices).obs["obs"].T
            futures = buffer.future(indices.repeat(100)).reshape(-1, 100)
            for row, index in enumerate(indices):
                own = name == name[row]
                assert buffer.episode(index).tolist() == indices[own][time[own].argsort()].tolist()
                assert set(futures[row]) == set(indices[own & (time >= time[row])])


def test_a_copy_that_begins_afresh_is_not_joined_to_its_old_episode():
    with assembled(*DQN, "algo.rollout_steps=1") as module:
        buffer = module.algorithm().buffer
        for _ in range(30):
            fill(module, buffer, 1)
            module.collector.start()
    batch = buffer.sample_arrays(300, 3)
    assert (batch.next_obs["obs"] - batch.obs["obs"] == [0, 1]).all()


def test_a_value_that_the_declared_dtype_cannot_hold_is_named():
    with assembled(*DQN) as module:
        rollout = module.collector.collect().rollouts["policy"]
        rollout.obs["obs"][...] += 0.5
        with pytest.raises(Fault, match="declared int16"):
            module.algorithm().buffer.add(rollout)


def test_each_save_writes_only_what_is_new_and_loads_to_the_same_buffer(tmp_path):
    with assembled(*DQN, "algo.rollout_steps=5", "algo.buffer_size=40", folder=tmp_path) as module:
        buffer, setup = module.algorithm().buffer, module.algorithm().setup
        for _ in range(15):
            fill(module, buffer, 1)
            state = buffer.state_dict()
            loaded = rlrun.ReplayBuffer(setup, 40)
            loaded.load_state_dict(state)
            assert len(loaded) == len(buffer)
            rng = setup.rng.bit_generator.state
            expected = buffer.sample_arrays(50, 3)
            setup.rng.bit_generator.state = rng
            np.testing.assert_equal(loaded.sample_arrays(50, 3), expected)
    assert sum(len(np.load(file)["reward"]) for file in tmp_path.rglob("*.npz")) == buffer.count


@pytest.mark.parametrize("lose", ["the folder", "one file", "a file's end"])
def test_what_is_lost_under_a_live_run_is_written_again(tmp_path, lose):
    with assembled(*DQN, "algo.rollout_steps=5", "algo.buffer_size=40", folder=tmp_path) as module:
        buffer, setup = module.algorithm().buffer, module.algorithm().setup
        for _ in range(9):
            fill(module, buffer, 1)
            file = tmp_path / "arrays" / buffer.state_dict()["pieces"][-1][0]
        if lose == "the folder":
            shutil.rmtree(file.parent)
        elif lose == "one file":
            file.unlink()
        else:
            file.write_bytes(file.read_bytes()[:-9])
        fill(module, buffer, 1)
        loaded = rlrun.ReplayBuffer(setup, 40)
        loaded.load_state_dict(buffer.state_dict())
    np.testing.assert_equal(loaded.columns, buffer.columns)
