import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlrun.envs.lamps import Lamps, reference_returns, room


def aim_by_sight(frame):
    """Find each moth in the pixels, and point its lamp at the nearest spot."""
    rows, columns = np.nonzero(frame == 255)
    thirds = (np.degrees(np.arctan2(columns - 31.5, 31.5 - rows)) % 360 // 120).astype(int)
    action = []
    for lamp in range(3):
        moth = np.array([rows[thirds == lamp].mean(), columns[thirds == lamp].mean()])
        action += divmod(int(np.linalg.norm(room().aims[lamp] - moth, axis=-1).argmin()), 6)
    return action


def mean_return(policy, episodes):
    env, total = Lamps(), 0.0
    for seed in range(episodes):
        frame, _ = env.reset(seed=seed)
        done = False
        while not done:
            frame, reward, done, _, _ = env.step(policy(frame))
            total += reward
    return total / episodes


def test_it_is_a_valid_gymnasium_env():
    check_env(Lamps(), skip_render_check=True)


def test_play_agrees_with_the_exact_reference_returns():
    exact, rng = reference_returns(), np.random.default_rng(0)
    mean_light = [light[where].mean(0) for light, where in zip(room().light, room().reachable, strict=True)]
    constant = [choice for table in mean_light for choice in divmod(int(table.argmax()), 6)]
    assert mean_return(aim_by_sight, 60) == pytest.approx(exact.best, abs=0.15)
    assert mean_return(lambda _: rng.integers(6, size=6), 300) == pytest.approx(exact.random, abs=0.15)
    assert mean_return(lambda _: constant, 300) == pytest.approx(exact.blind, abs=0.25)


def test_ignoring_the_frame_closes_little_of_the_gap():
    exact = reference_returns()
    assert 0 < exact.gap_closed(exact.blind) < 0.3


def test_the_picture_shows_the_light_where_it_was_aimed():
    env = Lamps(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step([0, 5, 0, 0, 0, 0])
    after = env.render()
    assert (after.shape, after.dtype) == ((256, 256, 3), np.uint8)
    # Direction 0 of lamp 0 is 10° clockwise from the top, and distance 5 is 28 pixels.
    row, column = round(4 * (32 - 28 * np.cos(np.radians(10)))), round(4 * (32 + 28 * np.sin(np.radians(10))))
    assert after[row, column, 0] - before[row, column, 0] > 100
