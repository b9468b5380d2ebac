"""What one policy sees and does, in a form that a checkpoint can hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.config.sections.model import MAX_ACTION_RANGE
from rlrun.envs.spaces.actions import ActionLayout, action_layout
from rlrun.envs.spaces.masks import MaskPlace
from rlrun.envs.spaces.observations import ObservationLayout

SOLE_POLICY = "policy"  # the name of the policy of an env without agents


@dataclass(frozen=True, eq=False)
class PolicySpec:
    """One policy's spaces and agents."""

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    agents: tuple[str, ...] = ()  # those it acts for; empty in an env without agents
    batched: bool = False  # it solves the instances of a batched problem
    coordinates: int = 0  # how many of the first node features are a position
    mask_place: MaskPlace | None = None  # of a mask that observation wrappers have moved
    max_action_range: float = MAX_ACTION_RANGE

    @cached_property
    def observations(self) -> ObservationLayout:
        """The layout of its observations."""
        return ObservationLayout(self.observation_space)

    @cached_property
    def actions(self) -> ActionLayout:
        """The layout of its actions."""
        return action_layout(self.action_space, self.max_action_range)

    @property
    def slots(self) -> int:
        """Its rows in each env copy."""
        return len(self.agents) or 1

    @property
    def who(self) -> str | None:
        """The agents, as messages name them."""
        return ", ".join(self.agents) or None

    def state_dict(self) -> dict[str, Any]:
        """As plain data."""
        return {
            "observation_space": _stored(self.observation_space),
            "action_space": _stored(self.action_space),
            "agents": list(self.agents),
            "batched": self.batched,
            "coordinates": self.coordinates,
            "max_action_range": self.max_action_range,
        } | ({"mask_place": list(self.mask_place)} if self.mask_place else {})

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "PolicySpec":
        """From what `state_dict` gave."""
        return cls(
            _restored(state["observation_space"]),
            _restored(state["action_space"]),
            tuple(state["agents"]),
            state["batched"],
            state["coordinates"],
            MaskPlace(*state["mask_place"]) if "mask_place" in state else None,
            state.get("max_action_range", MAX_ACTION_RANGE),
        )


def _stored(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [(key, _stored(child)) for key, child in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [_stored(child) for child in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
    return {"type": "Box", "low": space.low, "high": space.high, "dtype": str(space.dtype)}


def _restored(stored: dict[str, Any]) -> spaces.Space[Any]:
    arguments = {name: value for name, value in stored.items() if name != "type"}
    if stored["type"] == "Dict":
        return spaces.Dict([(key, _restored(child)) for key, child in stored["spaces"]])
    if stored["type"] == "Tuple":
        return spaces.Tuple([_restored(child) for child in stored["spaces"]])
    classes: dict[str, Any] = {c.__name__: c for c in (spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)}
    return classes.get(stored["type"], spaces.Box)(**arguments)
