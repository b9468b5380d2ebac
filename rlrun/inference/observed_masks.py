"""The action mask that a stored policy can read from an observation, with no env to ask."""

import math
from typing import Any

import torch
from torch import Tensor

from rlrun.envs.spaces.actions import ActionLayout, NestedLayout
from rlrun.envs.spaces.masks import MaskPlace, given_mask
from rlrun.envs.spaces.spec import PolicySpec

MASK_LEAF = "obs.action_mask"


def place_of(spec: PolicySpec) -> MaskPlace | None:
    """Where the mask lies among the observation's leaves, if it is there as one array."""
    leaf = spec.observations.leaves.get(MASK_LEAF)
    place = spec.mask_place or (MaskPlace(MASK_LEAF, 0, math.prod(leaf.shape)) if leaf else None)
    return place if place and spec.actions.num_choices and _divided(spec.actions, place.size) else None


def observed_mask(spec: PolicySpec, obs: Any) -> Any:
    """The mask in one raw observation. None if there is none, or if wrappers have made something else of it."""
    place = place_of(spec)
    if place and spec.mask_place:
        leaf = spec.observations.leaves[place.leaf]
        return place.of({leaf.name: leaf.read(leaf.find(obs), check=False)[None]})[0]
    return None if MASK_LEAF in spec.observations.leaves and not place else given_mask(obs, None)


def full_mask(layout: ActionLayout, given: Tensor) -> Tensor:
    """[B, choices] from [B, size]. A bit with one entry may always stay 0."""
    if layout.kind == "categorical" or given.shape[1] == layout.num_choices:
        return given
    parts = _divided(layout, given.shape[1])
    columns = []
    for (own, size), mask in zip(parts, given.split([size for _, size in parts], 1), strict=True):
        columns.append(mask if size == own.num_choices else torch.stack([torch.ones_like(mask), mask], -1).flatten(1))
    return torch.cat(columns, 1)


def _divided(layout: ActionLayout, size: int) -> list[tuple[ActionLayout, int]]:
    """Each part with choices and its share of a mask of `size` entries; empty if no mask has that size."""
    if isinstance(layout, NestedLayout):
        shares = zip(layout.parts, layout.mask_sizes(size) or (), strict=False)
        return [(part.layout, share) for part, share in shares if share]
    return [(layout, size)] * (size == layout.num_choices or (layout.kind == "binary" and size == layout.width))
