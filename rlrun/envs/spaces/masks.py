"""Action masks as an env gives them, and as observation wrappers move or change them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rlrun.guards.values import as_numbers


class KeptMask(NamedTuple):
    """An info's `action_mask` that was taken from inside the wrappers, and so overrules the observation's."""

    mask: Any


class MaskPlace(NamedTuple):
    """Where wrappers have put the mask: `size` numbers from `start` on, in that leaf once it is flattened."""

    leaf: str
    start: int
    size: int

    def of(self, leaves: Mapping[str, Any]) -> Any:
        """[rows, size] from arrays or tensors [rows, ...]."""
        values = leaves[self.leaf]
        return values.reshape(values.shape[0], -1)[:, self.start : self.start + self.size]


def fits(mask: Any, original: Any) -> bool:
    """Whether what a wrapper made of a mask is still one, of the same form."""
    if mask is original:
        return True
    if isinstance(original, Mapping):
        same_keys = isinstance(mask, Mapping) and mask.keys() == original.keys()
        return same_keys and all(fits(mask[key], original[key]) for key in original)
    if isinstance(original, tuple) and isinstance(mask, tuple):
        return len(mask) == len(original) and all(map(fits, mask, original))
    array = as_numbers(mask)
    return array.shape == as_numbers(original).shape and bool(((array == 0) | (array == 1)).all())


def given_mask(obs: Any, info: Any) -> Any:
    """The action mask in an observation or its info, or None."""
    mask = info.get("action_mask") if info else None
    if type(mask) is KeptMask:
        return mask.mask
    return obs["action_mask"] if isinstance(obs, Mapping) and "action_mask" in obs else mask
