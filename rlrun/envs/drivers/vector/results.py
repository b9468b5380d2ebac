"""Reading what a vector env returns: whole arrays where they are regular, and else copy by copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.envs.spaces.observations import Leaf
from rlrun.envs.step_buffer import StepBuffer
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import REWARD_LIMIT, as_numbers, check_result, read_flag, read_reward, summary

# A same-step env's last observations and infos, under the names of Gymnasium 1 and of those before it.
FINAL_OBS = ("final_obs", "final_observation")
FINAL_INFO = "final_info"


class CopyError(Exception):
    """An EnvError that one copy of the batch is known to have caused."""

    def __init__(self, index: int, error: EnvError) -> None:
        super().__init__(index, error)
        self.index = index
        self.error = error


def column(values: Any, name: str, count: int) -> Any:
    """`values`, once it is known to hold one entry for each copy."""
    values = values if type(values) is np.ndarray or isinstance(values, list | tuple) else as_numbers(values)
    if (values.shape[:1] if isinstance(values, np.ndarray) else (len(values),)) != (count,):
        raise EnvError(
            "batch_shape",
            f"the vector env returned {summary(values)} as {name}, not one entry for each of its {count:,} copies.",
            "Put the copies on the first axis of everything that reset() and step() return.",
            field=name,
        )
    return values


def read_flags(values: Any, name: str, count: int) -> np.ndarray:
    """`terminated` or `truncated` as a new array of booleans."""
    values = column(values, name, count)
    if type(values) is np.ndarray and values.dtype == bool and values.ndim == 1:
        return values.copy()
    flags = np.zeros(count, bool)
    for index, value in enumerate(values):
        try:
            flags[index] = read_flag(value, name)
        except EnvError as error:
            raise CopyError(index, error) from None
    return flags


def read_rewards(values: Any, counted: np.ndarray, check: bool) -> np.ndarray:
    """As float64, with 0 where not `counted`."""
    values = column(values, "reward", len(counted))
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf":
        rewards = np.where(counted, values, np.float64(0))
        if not check or rewards.dot(rewards) < REWARD_LIMIT**2:
            return rewards
    rewards = np.zeros(len(counted))
    for index in np.flatnonzero(counted).tolist():
        try:
            rewards[index] = read_reward(values[index], check)
        except EnvError as error:
            raise CopyError(index, error) from None
    return rewards


def info_of(infos: Any, index: int, count: int) -> dict[Any, Any]:
    """One copy's info. `_KEY` says which copies have KEY, and a plain number is that of them all."""
    if isinstance(infos, list | tuple | np.ndarray):
        return dict(infos[index] or {})
    own = {}
    for key, values in (infos or {}).items():
        present = infos.get(f"_{key}")
        is_flag = isinstance(key, str) and key.startswith("_") and (key[1:] in infos or key[1:] in map(str, infos))
        if is_flag or key == "env_id" or (present is not None and not present[index]):
            continue
        if key in FINAL_OBS:
            own[key] = _final_obs(values, index)
        elif isinstance(values, Mapping):
            own[key] = info_of(values, index, count)
        else:
            listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            own[key] = values[index] if listed and len(values) == count else values
    return own


def _final_obs(values: Any, index: int) -> Any:
    if isinstance(values, Mapping):
        return {key: _final_obs(part, index) for key, part in values.items()}
    return tuple(_final_obs(part, index) for part in values) if isinstance(values, tuple) else values[index]


def info_masks(infos: Any, count: int) -> Any:
    """Each copy's `action_mask` or None, or None for all."""
    if isinstance(infos, list | tuple):
        masks = [(info or {}).get("action_mask") for info in infos]
        return masks if any(mask is not None for mask in masks) else None
    if not infos or "action_mask" not in infos:
        return None
    masks = infos["action_mask"]
    present = infos.get("_action_mask")
    if isinstance(masks, Mapping) or not (present is None or np.all(present)):
        return [info_of(infos, index, count).get("action_mask") for index in range(count)]
    return masks


def observed_masks(obs: Any, count: int) -> Any:
    """Each copy's `action_mask` from a batch of Dict observations, or None."""
    masks = obs.get("action_mask") if isinstance(obs, Mapping) else None
    return [_final_obs(masks, index) for index in range(count)] if isinstance(masks, Mapping | tuple) else masks


def write_observations(buffer: StepBuffer, obs: Any, chosen: np.ndarray | None = None) -> None:
    """Copy all rows in, or the `chosen` ones."""
    for leaf in buffer.spec.observations.leaves.values():
        values = column(leaf.find(obs), leaf.name, buffer.rows)
        target = buffer.obs[leaf.name]
        if _is_regular(leaf, values):
            if chosen is None:
                target[...] = values
            else:
                target[chosen] = values[chosen]
            flat = target.reshape(-1)
            if leaf.kind != "real" or not buffer.check or np.isfinite(flat.dot(flat)):
                continue
        for index in range(buffer.rows) if chosen is None else np.flatnonzero(chosen).tolist():
            try:
                target[index] = leaf.read(values[index], buffer.check)
            except EnvError as error:
                raise CopyError(index, error) from None


def _is_regular(leaf: Leaf, values: Any) -> bool:
    if type(values) is not np.ndarray or values.shape[1:] != leaf.shape:
        return False
    if leaf.kind == "index":
        return values.dtype.kind in "iu" and bool(((values >= leaf.start) & (values < leaf.start + leaf.sizes)).all())
    return values.dtype.kind in "biuf" if leaf.kind == "real" else values.dtype == np.uint8


def write_masks(buffer: StepBuffer, masks: Any, over: np.ndarray, chosen: np.ndarray | None = None) -> None:
    """A row whose episode is `over` need have no legal action."""
    layout = buffer.spec.actions
    rows = slice(None) if chosen is None else chosen
    if masks is None or not layout.num_choices:
        if buffer.mask is not None:
            buffer.mask[rows] = True
        return
    if buffer.mask is None:
        buffer.mask = np.ones((buffer.rows, layout.num_choices), bool)
    masks = column(masks, "action_mask", buffer.rows)
    unread = np.ones(buffer.rows, bool) if chosen is None else chosen
    if len(layout.sizes) == 1 and (array := as_numbers(masks)).shape == buffer.mask.shape and array.dtype.kind != "O":
        legal = array == 1
        buffer.mask[rows] = legal[rows]
        unread = unread & ~(legal.any(1) & (legal | (array == 0)).all(1))
    for index in np.flatnonzero(unread).tolist():
        try:
            buffer.mask[index] = True if masks[index] is None else layout.read_mask(masks[index], not over[index])
        except EnvError as error:
            raise CopyError(index, error) from None


def unpacked(result: Any, call: str) -> Any:
    """`result`, once it has the form that `call` must return. Unlike an ordinary env's, its infos may be a list."""
    listed = isinstance(result, tuple) and len(result) in (2, 5) and isinstance(result[-1], list)
    if listed and not all(isinstance(info, dict | None) for info in result[-1]):
        raise EnvError("step_invalid", f"{call}() returned {summary(result[-1])} as its infos.", "Return a dict.")
    check_result((*result[:-1], None) if listed else result, call)
    return result
