"""Playing a long episode once, where the env and the policy make every seed give that same one."""

import hashlib
import io
import pickle
import random
import sys
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.layers import bare, layers
from rlrun.seeding import global_state

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# The step at which episodes are compared. By then they have overwritten what the one before left in the env.
COMPARED_AT = 100
_SEEDED = ("_np_random", "_np_random_seed")


class Repeats:
    """Tells an episode that repeats the first by the env's whole state, and ends it early with the first's result.

    If all copies are in one state at COMPARED_AT, the first plays on `alone`. Its episode stands for any that reaches
    that state, provided that it draws no random number and that the copy's next episode reaches that state too.
    """

    def __init__(self, envs: EnvGroup, deterministic: bool) -> None:
        """`deterministic` says whether the actions follow from the observations alone."""
        self.envs = envs
        self.alone = False
        self._possible = deterministic and envs.can_pause and not envs.parallel and not envs.faults.max_resets
        self._generators: list[Any] = []
        self._drawn = b""
        self._state: bytes | None = None
        self._first: Episode | None = None

    def skipped(self, ended: Sequence[Episode], unfinished: Sequence[int]) -> list[Episode]:
        """After a step that `ended` these episodes, end those of the `unfinished` copies that are known."""
        if self._possible and (self.alone or not self._first):
            self._possible = self._follow_first(ended, unfinished)
            self.alone &= self._possible
        if not self._possible or self.alone or not self._first:
            return []
        due = [index for index in unfinished if self.envs.copies[index].length == COMPARED_AT]
        known = [index for index in due if _state_of(self.envs, index) == self._state]
        for index in known:
            self.envs.end_episode(index)
        self.envs.finished.clear()
        return [self._first._replace(copy=index) for index in known]

    def _follow_first(self, ended: Sequence[Episode], unfinished: Sequence[int]) -> bool:
        """Whether the first copy's episode may still stand for others."""
        copy = self.envs.copies[0]
        if ended:
            is_first = self.alone and not self._first
            self._first = ended[0]
            return is_first and self._generator_states() == self._drawn
        if copy.length == COMPARED_AT // 2 and not self.alone:
            self._generators = _generators_of(copy.env)
            self._drawn = self._generator_states()
        if copy.length != COMPARED_AT:
            return True
        if self._first:
            self.alone = False
            return _state_of(self.envs, 0) == self._state
        paid_alike = all(self.envs.copies[index].total == copy.total for index in unfinished)
        if paid_alike and self._generator_states() == self._drawn:
            self._state = _state_of(self.envs, 0)
        self.alone = bool(self._state) and all(_state_of(self.envs, index) == self._state for index in unfinished[1:])
        return self.alone

    def _generator_states(self) -> bytes:
        """A seeded reset replaces `np_random`, so the one that is held here still shows what its episode drew."""
        states = global_state()
        tensors = [states.pop(name) for name in ("torch", "cuda")]
        return pickle.dumps([self._generators, states, [one.numpy() for one in tensors if one is not None]])


def _generators_of(env: Any) -> list[Any]:
    """Those that the env and its wrappers hold, or their classes or modules."""
    owners = [owner for layer in layers(env) for owner in (layer, type(layer), sys.modules.get(type(layer).__module__))]
    values = [value for owner in owners for value in getattr(owner, "__dict__", {}).values()]
    return [value for value in values if type(value) in GENERATORS]


def _state_of(envs: EnvGroup, index: int) -> bytes | None:
    """A digest of a copy's episode so far and of all attributes but its `np_random`. None if some state is hidden."""
    copy = envs.copies[index]
    own = list(layers(copy.env))
    data = io.BytesIO()
    try:
        attributes = [
            {name: value is None if name in _SEEDED else value for name, value in vars(layer).items()} for layer in own
        ]
        _StatePickler(data, own).dump([attributes, copy.actions, copy.total, copy.returns])
    except Exception:  # a handle, such as a socket or a simulator in C
        return None
    return hashlib.sha256(data.getbuffer()).digest()


class _StatePickler(pickle.Pickler):
    """For comparing, and never for loading: layers stand by their place, and code by its identity."""

    def __init__(self, file: io.BytesIO, own_layers: Sequence[Any]) -> None:
        super().__init__(file)
        self._places = {id(layer): place for place, layer in enumerate(own_layers)}

    def persistent_id(self, value: Any) -> int | None:
        place = self._places.get(id(bare(value)))
        if place is None and isinstance(value, EzPickle):
            raise pickle.PicklingError("it would give its arguments in place of its state")
        return id(value) if isinstance(value, type | FunctionType | ModuleType) else place
