"""A distribution over a Tuple or Dict action, as one for each plain part."""

import copy
from typing import NamedTuple

from rlrun.envs.actions import ActionLayout
from rlrun.envs.nested_actions import ActionPart, NestedLayout
from rlrun.models.distributions import Categorical, Distribution, Gaussian, Joint


class Piece(NamedTuple):
    layout: ActionLayout
    distribution: Categorical | Gaussian


def suffixes(layout: ActionLayout) -> list[str]:
    """What follows `action` in each part's name, such as `.move` or `[1]`."""
    return [part.name.removeprefix("action") for part in layout.parts] if isinstance(layout, NestedLayout) else [""]


def pieces(layout: ActionLayout, distribution: Distribution) -> list[Piece]:
    if isinstance(distribution, Joint):
        return [Piece(part.layout, own) for part, own in distribution.parts]
    if isinstance(layout, NestedLayout):
        return [Piece(part.layout, _cut(distribution, part)) for part in layout.parts]
    return [Piece(layout, distribution)]


def _cut(whole: Categorical | Gaussian, part: ActionPart) -> Categorical | Gaussian:
    if isinstance(whole, Gaussian):
        return Gaussian(whole.mean[:, part.columns], whole.log_std[part.columns])
    own = copy.copy(whole)
    own.sizes = part.layout.sizes
    own.log_probs = whole.log_probs[:, part.columns, : max(own.sizes)]
    return own
