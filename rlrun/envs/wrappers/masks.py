"""Where an env's wrappers put its action mask, read from the wrappers themselves. It may run in a worker."""

import math
from typing import Any

import gymnasium as gym
from gymnasium import spaces, wrappers

from rlrun.envs.layers import stack
from rlrun.envs.spaces.masks import MaskPlace
from rlrun.envs.wrappers.keep import KeepNumbers
from rlrun.envs.wrappers.watch import may_set_mask

# These leave each number of an observation as it is, and in its order.
_KEEP_NUMBERS = (wrappers.FilterObservation, wrappers.DtypeObservation, wrappers.ReshapeObservation, KeepNumbers)


def mask_place(env: Any) -> MaskPlace | None:
    """Where wrappers have moved the mask in the observation. Its size is 0 if what is under its key is no longer it."""
    place: MaskPlace | None = None
    whole: MaskPlace | None = None
    for layer in stack(env):
        space = getattr(layer, "observation_space", None)
        mask = space.get("action_mask") if isinstance(space, spaces.Dict) else None
        earlier = whole
        whole = MaskPlace("obs.action_mask", 0, math.prod(mask.shape)) if mask is not None and mask.shape else None
        place = _through(layer, place) if place and layer.action_space == layer.env.action_space else None
        if not place and (not earlier or may_set_mask(layer)):
            place = whole
    if whole and not place:
        return whole._replace(size=0)
    return None if place == whole else place


def _through(layer: Any, place: MaskPlace) -> MaskPlace | None:
    inner = layer.env.observation_space
    outer = layer.observation_space
    in_dict = place.leaf != "obs"
    if isinstance(layer, wrappers.FlattenObservation):
        earlier = list(inner.values())[: list(inner.keys()).index("action_mask")] if in_dict else []
        one_hot = in_dict and isinstance(inner["action_mask"], spaces.MultiDiscrete)
        return None if one_hot else place._replace(leaf="obs", start=place.start + sum(map(spaces.flatdim, earlier)))
    if isinstance(layer, wrappers.FrameStackObservation):  # the latest frame is the last
        frame = math.prod((inner["action_mask"] if in_dict else inner).shape)
        return place._replace(start=place.start + (layer.stack_size - 1) * frame)
    if isinstance(layer, _KEEP_NUMBERS):
        return place if not in_dict or "action_mask" in outer.keys() else None  # noqa: SIM118 - `in` tests a value
    return place if outer is inner and not isinstance(layer, gym.ObservationWrapper) else None
