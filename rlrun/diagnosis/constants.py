"""Actions that never change, and the search for the best one, which a policy should beat."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlrun.collect.random_play import ConstantActor
from rlrun.collect.rollout import Rollout
from rlrun.envs.spaces.actions import ActionLayout, NestedLayout, shown_action
from rlrun.envs.spaces.spec import PolicySpec

Constant = tuple[float, ...]  # the action rows of all agents, one after another

# Of so few choices, each is tried. More are taken for amounts, as those of a Box are.
FEW_CHOICES = 16
STRIDES = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 0)  # of an element's range, and at least one choice
MOST_CANDIDATES = 64
MOST_CHARACTERS = 120


class _Element(NamedTuple):
    """One number of an action row."""

    low: float
    high: float
    idle: float  # what the env gets as 0, or the nearest to that
    choices: int  # 0 for a Box

    def nearest(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        return float(round(value) if self.choices else value)

    def near(self, value: float, stride: float) -> list[float]:
        if 0 < self.choices <= FEW_CHOICES:
            return list(map(float, range(self.choices)))
        step = max(stride * (self.high - self.low), 1 if self.choices else 0)
        return [self.nearest(value - step), self.nearest(value + step)]


def _elements(layout: ActionLayout) -> list[_Element]:
    if isinstance(layout, NestedLayout):
        return [element for part in layout.parts for element in _elements(part.layout)]
    if layout.sizes:
        idle = np.clip(-layout.start, 0, np.subtract(layout.sizes, 1)).tolist()
        return [_Element(0, size - 1, zero, size) for size, zero in zip(layout.sizes, idle, strict=True)]
    values = np.array([layout.low, layout.high, np.clip(0, layout.low, layout.high)])
    rows = np.clip((values - layout.center) / layout.radius, -1, 1)
    return [_Element(low, high, idle, 0) for low, high, idle in rows.T.tolist()]


class Constants:
    """The constant actions of a task's agents."""

    def __init__(self, specs: Mapping[str, PolicySpec], rollouts: Mapping[str, Rollout]) -> None:
        """`rollouts` are training's last, if it has any. They show where in a large space the policy has settled."""
        self.specs = specs
        self._actors: dict[Constant, dict[str, ConstantActor]] = {}
        self._elements: list[_Element] = []
        self._usual: list[float] = []
        for name, spec in specs.items():
            elements = _elements(spec.actions)
            rollout = rollouts.get(name)
            for slot in range(spec.slots):
                self._elements += elements
                taken = (
                    rollout.actions[:, :, slot][rollout.valid[:, :, slot]]
                    if rollout is not None
                    else np.zeros((0, len(elements)))
                )
                self._usual += map(_usual, elements, taken.T)

    @property
    def candidates(self) -> int:
        """About how many a search tries."""
        tries = [one.choices if 0 < one.choices <= FEW_CHOICES else 2 * len(STRIDES) + 3 for one in self._elements]
        return min(sum(tries), MOST_CANDIDATES)

    def actors(self, constant: Constant) -> dict[str, ConstantActor]:
        """What plays it, by policy."""
        if constant in self._actors:
            return self._actors[constant]
        ends = np.cumsum([spec.slots * spec.actions.width for spec in self.specs.values()])
        actors = self._actors[constant] = {}
        for (name, spec), values in zip(self.specs.items(), np.split(np.array(constant), ends), strict=False):
            # In float64, so that an idle action reaches the env as 0 exactly.
            dtype = np.int64 if spec.actions.dtype is np.int64 else np.float64
            actors[name] = ConstantActor(spec, values.reshape(spec.slots, -1).astype(dtype))
        return actors

    def describe(self, constant: Constant) -> dict[str, Any]:
        """Its `action` as the env gets it, by agent if there are several, and a `text` for sentences."""
        by_agent: dict[str, Any] = {}
        for actor in self.actors(constant).values():
            spec = actor.policy.spec
            by_agent |= dict(
                zip(spec.agents or [""], map(shown_action, spec.actions.for_env(actor.actions)), strict=True)
            )
        action = by_agent.get("", by_agent)
        text = str(action) if len(str(action)) <= MOST_CHARACTERS else f"{str(action)[:MOST_CHARACTERS]}..."
        if any(actor.was_masked for actor in self.actors(constant).values()):
            text += " (where that is masked, the first legal choice)"
        return {"action": action, "text": f"always {text}"}

    def search(self, scores: Mapping[Constant, float]) -> Iterator[Constant]:
        """New candidates: the plainest, and then the best so far with one element changed.

        The caller puts each one's score into `scores` before it takes the next.
        """

        def plainest() -> Iterator[Constant]:
            yield tuple(one.idle for one in self._elements)
            yield tuple(self._usual)
            levels = max([3, *(one.choices for one in self._elements if one.choices <= FEW_CHOICES)])
            for share in np.linspace(0, 1, levels).tolist():
                yield tuple(one.nearest(one.low + share * (one.high - one.low)) for one in self._elements)

        def changed() -> Iterator[Constant]:
            for stride in STRIDES:
                for place, element in enumerate(self._elements):
                    best = max(scores, key=scores.__getitem__)
                    yield from (
                        (*best[:place], value, *best[place + 1 :]) for value in element.near(best[place], stride)
                    )

        for stage in (plainest, changed):
            yield from (one for one in stage() if one not in scores and len(scores) < MOST_CANDIDATES)


def _usual(element: _Element, taken: np.ndarray) -> float:
    if not len(taken):
        return element.idle
    if element.choices:
        return float(np.bincount(taken.astype(int)).argmax())
    return float(np.median(taken))  # which the env clips, and which may lie far out where there are no bounds
