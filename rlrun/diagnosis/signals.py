"""Figures of one rollout that go into each row of metrics, for `rlrun explain` to read later."""

import numpy as np

from rlrun.collect.rollout import Rollout
from rlrun.envs.spaces.actions import ActionLayout

MOST_DECISIONS = 8_192


def rollout_signals(rollout: Rollout, targets: np.ndarray | None, layout: ActionLayout) -> dict[str, float]:
    """The share of unusual rewards and of clipped actions, and the critic's explained variance.

    `targets` are what the critic should have said, if there is one.
    """
    valid = np.flatnonzero(rollout.valid)
    if len(valid) < 2:
        return {}
    kept = valid[:: (len(valid) // MOST_DECISIONS) | 1]  # odd, so that it does not keep meeting the same copies
    rewards = rollout.rewards.ravel()[kept]
    usual = np.partition(rewards, len(kept) // 2)[len(kept) // 2]
    signals: dict[str, float] = {"train/reward_rate": float(np.mean(rewards != usual))}
    if targets is not None:
        signals |= explained_variance(rollout.values.ravel()[kept], targets.ravel()[kept])
    if layout.kind == "gaussian":
        actions = rollout.actions.reshape(-1, layout.width)[kept] * layout.radius + layout.center
        clipped = ((actions <= layout.low) | (actions >= layout.high)) & (layout.low < layout.high)
        signals["train/actions_at_bounds"] = float(clipped.mean(0).max())
    return signals


def explained_variance(values: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """1 is a perfect critic, and 0 one no better than a constant. Targets that do not vary have no such figure."""
    targets = targets.astype(np.float64)
    variance = targets.var()
    return {"train/explained_variance": float(1 - (targets - values).var() / variance)} if variance > 0 else {}
