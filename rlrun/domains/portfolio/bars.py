"""Tells one asset's open, high, low and close from several assets, by the numbers alone."""

from itertools import combinations, pairwise

import numpy as np

_MIN_DAYS = 15  # over fewer, separate assets too often stay in order by chance
_MIN_DAYS_AMONG_MANY = 40
MAX_DAYS = 500  # enough to judge by
_NEIGHBOURS = 8  # in order of price; an asset's fields are next to each other there
_MAX_RANGE = 8  # in daily moves; a day's range is about two


def find_bar(values: np.ndarray) -> list[int]:
    """The columns of `values` [days, columns] that behave as one asset's low, high and what lies between."""
    logs = _logs(values)
    usable = np.flatnonzero(np.isfinite(logs).sum(axis=0) >= _MIN_DAYS)
    needed = _MIN_DAYS if len(usable) <= _NEIGHBOURS else _MIN_DAYS_AMONG_MANY
    by_level = sorted(usable, key=lambda column: np.nanmean(logs[:, column]))
    for place, low in enumerate(by_level):
        above = by_level[place + 1 : place + _NEIGHBOURS]
        above = [column for column in above if not np.mean(logs[:, column] < logs[:, low]) > 0.02]
        for high in reversed(above):
            if inner := [c for c in above if c != high and _lies_in_range(logs[:, [low, c, high]], needed)]:
                return sorted(map(int, [low, *inner, high]))
    return []


def find_open_and_close(values: np.ndarray) -> list[int]:
    """Two columns of `values` [days, columns], of which one starts each day where the other ended the day before."""
    logs = _logs(values)
    usable = np.flatnonzero(np.isfinite(logs).sum(axis=0) >= _MIN_DAYS)
    needed = _MIN_DAYS if len(usable) <= _NEIGHBOURS else _MIN_DAYS_AMONG_MANY
    for pair in pairwise(sorted(usable, key=lambda column: np.nanmean(logs[:, column]))):
        both = logs[:, pair][np.isfinite(logs[:, pair]).all(axis=1)]
        for follower, leader in (both.T, both.T[::-1]):
            moves = np.diff(follower)
            wanders = min((moves > 0).sum(), (moves < 0).sum()) >= needed / 2
            if wanders and np.abs(follower[1:] - leader[:-1]).mean() < 0.7 * np.abs(moves).mean():
                return sorted(map(int, pair))
    return []


def find_volume(values: np.ndarray) -> int | None:
    """A column of `values` [days, columns] with large whole numbers that leap every day, as no price does."""
    for place, column in enumerate(values.T):
        counts = column[(column > 0) & np.isfinite(column)]
        large_and_whole = len(counts) >= _MIN_DAYS and np.median(counts) >= 1000 and not (counts % 1).any()
        if large_and_whole and np.median(np.abs(np.diff(np.log(counts)))) > 0.12:
            return place
    return None


def are_separate_assets(values: np.ndarray) -> bool:
    """Whether each column of `values` [days, columns] moves like a price, and lies far from the others."""
    logs = _logs(values)
    logs = logs[np.isfinite(logs).all(axis=1)]
    if min(logs.shape) < 2:
        return False
    moves = np.abs(np.diff(logs, axis=0)).mean(axis=0)
    gaps = [np.abs(first - second).mean() for first, second in combinations(logs.T, 2)]
    return bool(moves.max() < 0.15 and min(gaps) > 3 * moves.max())


def _logs(values: np.ndarray) -> np.ndarray:
    return np.log(np.where((values > 0) & np.isfinite(values), values, np.nan))


def _lies_in_range(logs: np.ndarray, needed: int) -> bool:
    """`logs` [days, 3] is a low, a price and a high. A few rows may be wrong, as in real files."""
    low, price, high = logs[np.isfinite(logs).all(axis=1)].T
    wide = high > low
    if wide.sum() < needed or np.mean((price < low) | (price > high)) > 0.02:
        return False
    narrow = np.mean(high - low) < _MAX_RANGE * np.abs(np.diff(price)).mean()
    # A close lands anywhere in each day's range, while an asset between two others stays near where it was.
    position = ((price - low)[wide] / (high - low)[wide]).clip(0, 1)
    return bool(narrow and np.diff(position).var() + 1e-3 >= position.var())
