"""Playing a long episode once, where the env and the policy make every seed give that same one."""

import gc
import hashlib
import io
import pickle
from collections.abc import Collection, Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import torch
from gymnasium.utils import EzPickle

from rlrun.collect.actor import Actor
from rlrun.compat.outside_calls import OutsideCalls
from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.layers import bare, layers
from rlrun.seeding import GENERATORS, global_state

# The step at which episodes are compared. By then they have overwritten what the one before left in the env.
COMPARED_AT = 100
_SEEDED = ("_np_random", "_np_random_seed")


class Repeats:
    """Tells an episode that repeats the first by the env's whole state, and ends it early with the first's result.

    If all copies are in one state at COMPARED_AT, the first plays on `alone`. Its episode stands for any that reaches
    that state, provided that it takes no chance from anywhere and that the copy's next episode reaches that state too.
    """

    def __init__(self, envs: EnvGroup, actors: Collection[Actor], wanted: bool) -> None:
        self.envs = envs
        self.alone = False
        self._controllers: list[Any] = [actor for actor in actors if hasattr(actor, "instances_of")]  # users' own
        draws = any(getattr(actor, "draws", False) for actor in actors)
        self._possible = wanted and not draws and envs.can_pause and not envs.parallel and not envs.faults.max_resets
        self._outside = OutsideCalls()
        self._generators: list[Any] = []
        self._drawn: bytes | None = None
        self._state: bytes | None = None
        self._first: Episode | None = None
        self._waiting: Sequence[int] = []  # paused in that state, while their controllers may have chosen once more

    def skipped(self, ended: Sequence[Episode], unfinished: Sequence[int]) -> list[Episode]:
        """After a step that `ended` these episodes, end those of the `unfinished` copies that are known."""
        if self._possible and (self.alone or not self._first):
            self._possible = self._follow_first(ended, unfinished) and not self._outside.possible
            self.alone &= self._possible
        if not self._possible or self.alone or not self._first:
            return []
        due = [index for index in unfinished if self.envs.copies[index].length == COMPARED_AT]
        known = [index for index in due if index in self._waiting or self._state_of(index) == self._state]
        self._waiting = []
        for index in known:
            self.envs.end_episode(index)
        self.envs.finished.clear()
        return [self._first._replace(copy=index, repeated=True) for index in known]

    def close(self) -> None:
        """Stop watching the first episode."""
        self._outside.stop()

    def _follow_first(self, ended: Sequence[Episode], unfinished: Sequence[int]) -> bool:
        """Whether the first copy's episode may still stand for others."""
        copy = self.envs.copies[0]
        if ended:
            self._outside.stop()
            is_first = self.alone and not self._first
            self._first = ended[0]
            return is_first and self._generator_states() == self._drawn
        if copy.length == COMPARED_AT // 2 and not self.alone:
            self._note_generators(getattr(layer, "_np_random", None) for layer in layers(copy.env))
        if copy.length != COMPARED_AT:
            return True
        if self._first:
            self.alone = False
            return self._state_of(0) == self._state
        paid_alike = all(self.envs.copies[index].total == copy.total for index in unfinished)
        if paid_alike and self._generator_states() == self._drawn:
            self._state = self._state_of(0)
        if not self._state or any(self._state_of(index) != self._state for index in unfinished[1:]):
            return False
        self._note_generators(gc.get_objects())  # only now is it worth looking everywhere
        self.alone = self._drawn is not None
        if self.alone:
            self._waiting = unfinished[1:]
            self._outside.start()
        return self.alone

    def _note_generators(self, values: Iterable[Any]) -> None:
        self._generators = [value for value in values if type(value) in GENERATORS]
        self._drawn = self._generator_states()

    def _generator_states(self) -> bytes | None:
        """A seeded reset replaces `np_random`, so the one that is held here still shows what its episode drew."""
        return _digest([self._generators, global_state(), [one.streams for one in self._controllers]])

    def _state_of(self, index: int) -> bytes | None:
        """Of a copy's episode so far, its controllers, and all attributes but its `np_random`."""
        copy = self.envs.copies[index]
        own = list(layers(copy.env))
        if not all(hasattr(layer, "__dict__") for layer in own):
            return None
        attributes = [
            {name: value is None if name in _SEEDED else value for name, value in vars(layer).items()} for layer in own
        ]
        controllers = [one.instances_of(index) for one in self._controllers]
        return _digest([attributes, controllers, copy.actions, copy.total, copy.returns], own)


def _digest(value: Any, own_layers: Sequence[Any] = ()) -> bytes | None:
    """None if some state is hidden."""
    data = io.BytesIO()
    try:
        _StatePickler(data, own_layers).dump(value)
    except Exception:  # a handle, such as a socket or a simulator in C
        return None
    return hashlib.sha256(data.getbuffer()).digest()


class _StatePickler(pickle.Pickler):
    """For comparing, and never for loading: layers stand by their place, and code by its identity."""

    def __init__(self, file: io.BytesIO, own_layers: Sequence[Any]) -> None:
        super().__init__(file)
        self._places = {id(layer): place for place, layer in enumerate(own_layers)}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):  # whose pickle holds its address
            return value.numpy(force=True).tobytes()
        place = self._places.get(id(bare(value)))
        if place is None and isinstance(value, EzPickle):
            raise pickle.PicklingError("it would give its arguments in place of its state")
        return id(value) if isinstance(value, type | FunctionType | ModuleType) else place
