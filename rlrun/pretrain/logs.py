"""Logged behaviour as a policy sees it: checked against the env's spaces, and split for held-out figures."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.collect.rollout import FinalObservations, Rollout
from rlrun.envs.spaces.actions import ActionLayout, NestedLayout
from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.values import OBSERVATION_LIMIT, REWARD_LIMIT
from rlrun.tables import printable

ACTIONS = "actions"
MASKS = "action_masks"
REWARDS = "rewards"
STARTS = "episode_starts"
TERMINATED = "terminated"
CHUNK_ELEMENTS = 250_000  # worked on at once, so that no temporary array is of the logs' size
ROUNDING = 1e-4  # of half an action's range: what a file may have rounded past a bound
CUTS = 20  # into which the logs are divided, to hold some parts out
COMPARED_FEATURES = 32  # of each leaf, for finding where the env was reset


@dataclass(frozen=True)
class Source:
    """What a file holds for one policy, unchecked: its leaves by name, and ACTIONS and the like."""

    arrays: Arrays
    place: Callable[[str, int, int], str]  # of an array's row and column, as the user would find it


@dataclass(frozen=True)
class Logs:
    """One row for each step, in the order in which they were played."""

    obs: Arrays  # a leaf keeps a smaller dtype than the policy takes
    actions: np.ndarray  # [rows, width], as a policy gives them
    masks: np.ndarray | None = None
    starts: np.ndarray | None = None  # True in an episode's first row, if that is known
    rewards: np.ndarray | None = None
    terminated: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def observations(self, rows: np.ndarray | slice, spec: PolicySpec) -> Arrays:
        """Those of `rows`, as a rollout holds them."""
        leaves = spec.observations.leaves
        return {name: array[rows].astype(leaves[name].dtype, copy=False) for name, array in self.obs.items()}

    def rollouts(self, spec: PolicySpec, most: int) -> Iterator[Rollout]:
        """The last `most` steps, for a replay buffer. An episode's last counts only if it terminated, since the state
        that it led to is not logged.
        """
        assert self.starts is not None and self.rewards is not None
        ends = np.zeros(len(self), bool) if self.terminated is None else self.terminated
        valid = ends | ~np.append(self.starts[1:], True)
        for chunk in self.chunks():
            rows = np.arange(max(chunk.start, len(self) - most), min(chunk.stop, len(self)))
            if len(rows):
                at = rows[:, None, None]  # one copy with one agent
                last = np.minimum(rows[-1:] + 1, len(self) - 1)
                masks, last_mask = (None if self.masks is None else self.masks[own] for own in (at, last))
                zeros = np.zeros(at.shape, np.float32)
                steps = self.observations(at, spec), masks, self.actions[at], zeros, zeros, zeros, self.rewards[at]
                final = FinalObservations(self.observations(last, spec), last_mask, [])
                yield Rollout(*steps, ends[at], valid[at], final=final)

    def chunks(self) -> Iterator[slice]:
        """All rows, in parts of a bounded size."""
        return _chunks(len(self), sum(array[0].size for array in self.obs.values()))


def joined(parts: Sequence[Logs]) -> Logs:
    """One after the other. Rewards are kept only if all have them."""
    if len(parts) == 1:
        return parts[0]
    choices = max(0 if part.masks is None else part.masks.shape[1] for part in parts)
    filled = [
        dataclasses.replace(
            part,
            masks=np.ones((len(part), choices), bool) if choices and part.masks is None else part.masks,
            starts=np.arange(len(part)) == 0 if part.starts is None else part.starts,
            rewards=None if part.starts is None else part.rewards,
            terminated=np.zeros(len(part), bool) if part.terminated is None else part.terminated,
        )
        for part in parts
    ]
    columns: dict[str, Any] = {name: [vars(part)[name] for part in filled] for name in vars(parts[0]) if name != "obs"}
    return Logs(
        {name: np.concatenate([part.obs[name] for part in parts]) for name in parts[0].obs},
        **{name: np.concatenate(own) for name, own in columns.items() if not any(one is None for one in own)},
    )


def checked(source: Source, spec: PolicySpec) -> Logs:
    """Refuses the first value that the env could not have given or taken, with its row and column."""
    arrays = source.arrays
    obs = {name: _observations(source, leaf) for name, leaf in spec.observations.leaves.items()}
    masks = _masks(source, spec)
    layout = spec.actions
    actions: np.ndarray = np.empty((len(arrays[ACTIONS]), layout.width), layout.dtype)
    parts = layout.parts if isinstance(layout, NestedLayout) else []
    for part in parts:
        _read_actions(source, part.layout, part.columns, None if masks is None else masks[:, part.choices], actions)
    if not parts:
        _read_actions(source, layout, slice(0, layout.width), masks, actions)
    if REWARDS in arrays:
        _refuse(source, REWARDS, lambda values: ~(np.abs(values) < np.float64(REWARD_LIMIT)), "which is no reward")
    if TERMINATED in arrays:
        _refuse(source, TERMINATED, _is_no_flag, "which is neither true nor false")
    rewards = arrays[REWARDS].astype(np.float32, copy=False).ravel() if REWARDS in arrays else None
    terminated = arrays[TERMINATED].ravel() != 0 if TERMINATED in arrays else None
    starts = arrays.get(STARTS)
    if starts is not None:
        starts[0] = True
        if terminated is not None:
            starts[1:] |= terminated[:-1]
    return Logs(obs, actions, masks, starts, rewards, terminated)


def _chunks(rows: int, width: int) -> Iterator[slice]:
    size = max(CHUNK_ELEMENTS // max(width, 1), 1)
    return (slice(start, start + size) for start in range(0, rows, size))


def _is_no_flag(values: np.ndarray) -> np.ndarray:
    result: np.ndarray = (values != 0) & (values != 1)
    return result


def _refuse(
    source: Source, name: str, is_bad: Callable[[np.ndarray], np.ndarray], why: str, columns: slice = slice(0, None)
) -> None:
    """`is_bad` gets some rows of these `columns`, with each row flattened."""
    array = source.arrays[name]
    for rows in _chunks(len(array), array[0].size):
        values = array[rows].reshape(-1, array[0].size)[:, columns]
        with np.errstate(invalid="ignore", over="ignore"):
            bad = is_bad(values)
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            raise _misfit(source, name, rows.start + int(row), columns.start + int(column), why)


def _misfit(source: Source, name: str, row: int, column: int, why: str) -> UsageError:
    value = float(source.arrays[name][row].flat[column])
    shown = "NaN" if np.isnan(value) else f"{value:.7g}"
    fix = "Mend or delete that row, or check that the logs are of this env."
    return UsageError(printable(f"{source.place(name, row, column)} is {shown}, {why}. {fix}"))


def _observations(source: Source, leaf: Leaf) -> np.ndarray:
    array = source.arrays[leaf.name]
    if leaf.kind != "real":
        low = leaf.start.ravel() if leaf.kind == "index" else 0
        high = low + leaf.sizes.ravel() - 1 if leaf.kind == "index" else 255
        why = f"which is no value of {leaf.space}"
        if leaf.kind == "index" or array.dtype != np.uint8:
            _refuse(source, leaf.name, lambda values: (values < low) | (values > high) | (values % 1 != 0), why)
    elif array.dtype.kind == "f":
        limit = np.float64(OBSERVATION_LIMIT)
        _refuse(source, leaf.name, lambda values: ~(np.abs(values) < limit), "which no policy can read")
    return array.astype(leaf.dtype) if array.itemsize > np.dtype(leaf.dtype).itemsize else array


def _masks(source: Source, spec: PolicySpec) -> np.ndarray | None:
    """Those that are logged on their own, or else those in the observations."""
    layout = spec.actions
    name = next((name for name in (MASKS, "obs.action_mask") if name in source.arrays), None)
    if not layout.num_choices or not (name or spec.mask_place):
        return None
    if name:
        _refuse(source, name, _is_no_flag, "and an action mask holds only 0 and 1")
    masks = source.arrays[name] if name or not spec.mask_place else spec.mask_place.of(source.arrays)  # type: ignore[index]
    masks = masks.reshape(len(masks), -1) != 0
    if layout.kind == "binary" and masks.shape[1] == layout.width:
        return np.stack([np.ones_like(masks), masks], -1).reshape(len(masks), -1)  # a bit may always stay 0
    if name == MASKS and masks.shape[1] != layout.num_choices:
        found = f"begins a mask of {masks.shape[1]} entries, and {spec.action_space} needs {layout.num_choices}"
        raise UsageError(printable(f"{source.place(name, 0, 0)} {found}. Log one for each choice."))
    return masks if masks.shape[1] == layout.num_choices else None


def _read_actions(
    source: Source, layout: ActionLayout, columns: slice, masks: np.ndarray | None, actions: np.ndarray
) -> None:
    """Check the `columns` of one plain action space, and write them into `actions` in a policy's units."""
    is_box = isinstance(layout.space, spaces.Box)
    if is_box:
        low = layout.low - ROUNDING * layout.radius
        high = layout.high + ROUNDING * layout.radius
        why = f"outside the action space {layout.space}"
        _refuse(source, ACTIONS, lambda own: ~((own >= low) & (own <= high) & np.isfinite(own)), why, columns)
    else:
        end = layout.start + layout.sizes
        why = f"which is no choice of {layout.space}"
        _refuse(source, ACTIONS, lambda own: (own < layout.start) | (own >= end) | (own % 1 != 0), why, columns)
    for rows in _chunks(len(actions), 4 * layout.width):
        given = source.arrays[ACTIONS][rows, columns]
        if is_box:
            # Through float32, so that all files of the same actions give the same numbers.
            bounded = np.clip(given.astype(np.float32), layout.low, layout.high)
            actions[rows, columns] = (bounded - layout.center) / layout.radius
            continue
        chosen = actions[rows, columns] = given.astype(np.int64) - layout.start
        if masks is not None:
            legal = np.take_along_axis(masks[rows], chosen + np.cumsum([0, *layout.sizes[:-1]]), 1)
            for row, column in np.argwhere(~legal)[:1].tolist():
                why = "which that row's action mask forbids"
                raise _misfit(source, ACTIONS, rows.start + row, columns.start + column, why)


def held_out(logs: Logs, share: float, rng: np.random.Generator) -> np.ndarray:
    """True in about that `share` of the rows: whole episodes, if there are several, and else long stretches."""
    held = np.zeros(len(logs), bool)
    edges = np.concatenate([[0], _cuts(logs), [len(logs)]])
    sizes = np.diff(edges)
    if not share or len(sizes) < 2:
        return held
    wanted = share * len(logs)
    taken = 0
    order = rng.permutation(len(sizes)).tolist()
    order.remove(sizes.argmax())  # so that something is left to train on
    for part in order:
        if abs(taken + sizes[part] - wanted) < abs(taken - wanted):
            held[edges[part] : edges[part + 1]] = True
            taken += sizes[part]
    if not taken:
        part = min(order, key=sizes.__getitem__)
        held[edges[part] : edges[part + 1]] = True
    return held


def _cuts(logs: Logs) -> np.ndarray:
    """Some of the rows that begin an episode.

    They are sought where the observations jump most, so that a file which does not mark its episodes is split as
    one that does. The marks, where there are any, have the last word.
    """
    jumps = np.zeros(len(logs), np.float32)
    for array in logs.obs.values():
        features = array.reshape(len(array), -1)
        for column in range(0, features.shape[1], -(-features.shape[1] // COMPARED_FEATURES)):
            steps = np.abs(np.diff(features[:, column].astype(np.float32)))
            if steps.any():
                jumps[1:] += steps / steps.mean()
    cuts = np.flatnonzero(jumps > max(jumps.max() / 3, 3 * jumps.mean()))
    cuts = np.sort(cuts[np.argsort(-jumps[cuts], kind="stable")[:CUTS]])
    marked = np.zeros(0, int) if logs.starts is None else np.flatnonzero(logs.starts)[1:]
    is_clear = len(cuts) > 0 and np.diff([0, *cuts, len(logs)]).max() < 0.6 * len(logs)
    if is_clear and (not len(marked) or np.isin(cuts, marked).all()):
        return cuts
    return marked if len(marked) else np.unique(np.linspace(0, len(logs), CUTS + 1, dtype=int))[1:-1]
