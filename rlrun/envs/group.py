"""The copies of an env that one part of a run steps together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs import access, replay
from rlrun.envs.drivers.base import Driver, FaultPolicy, Make
from rlrun.envs.drivers.local import LocalDriver
from rlrun.envs.drivers.workers import WorkerDriver, Workers
from rlrun.envs.episode_log import Episode, EpisodeLog, Seeds
from rlrun.envs.reader import GymReader, MakeReader
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault

__all__ = ["EnvGroup", "Episode", "FaultPolicy", "Make", "Seeds"]


def _of_log(name: str) -> Any:
    """An attribute of the group's EpisodeLog, which documents it."""
    return property(lambda group: getattr(group.log, name), lambda group, value: setattr(group.log, name, value))


class EnvGroup:
    """Steps copies of an env through its `driver`, into `buffers`, and keeps their episodes in its `log`.

    Every episode starts from a recorded seed, so that seed and its actions restore or reproduce it. What a callback
    changes is recorded too, for a resumed run, a replay and a copy that is rebuilt after a fault.
    """

    seeds = _of_log("seeds")
    finished = _of_log("finished")
    on_drop = _of_log("on_drop")
    infos = _of_log("infos")
    scoring = _of_log("scoring")
    scored_agent = _of_log("scored_agent")

    def __init__(
        self,
        make: Make,
        count: int,
        seeds: Seeds,
        faults: FaultPolicy,
        driver: type[Driver] | None = None,
        reader: MakeReader = GymReader,
    ) -> None:
        """`make` builds one env, or for a VectorDriver all of them. `Workers` as `make` get a WorkerDriver."""
        driver = driver or (WorkerDriver if isinstance(make, Workers) else LocalDriver)
        self.make = make
        self.faults = faults
        self.log = EpisodeLog(seeds)
        self.driver = driver(make, count, self.log, faults, reader)
        self.copies = self.log.copies
        self.num_envs = len(self.copies)
        self.specs = self.driver.reader.specs
        self.buffers = self.driver.reader.buffers
        self.parallel = self.driver.parallel
        self.can_pause = not self.driver.batched  # a copy that is left out of a step goes on later from where it was
        self.delayed_rewards = self.driver.delayed_rewards
        self.time_limit = self.driver.time_limit
        self._make_reader = reader

    @property
    def resets(self) -> int:
        """How many faults have been survived by a restart."""
        return self.driver.resets

    @property
    def idle_steps(self) -> int:
        """The steps that active copies of a vector env have spent on a reset, which are no env steps."""
        return self.driver.idle_steps

    def start(self) -> None:
        """Begin a new episode in every copy."""
        for index in self.driver.holders:
            self.driver.restart(index)

    def step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        """Step the `active` copies. `actions` is [rows, width] for each policy and must not change later."""
        self.driver.step(actions, active)

    def episode_so_far(self, index: int) -> Episode:
        """What `end_episode` would report of a copy now. The copy plays on."""
        self.driver.update(index)
        return self.log.as_reported(index)

    def end_episode(self, index: int) -> None:
        """Put a copy's episode into `finished` as it stands, and let another begin."""
        self.driver.end_episode(index)

    def locate(self, index: int, record: Diagnostic) -> Fault:
        """A fault at the current step of a copy, with what replays its episode."""
        return self.driver.locate(index, record)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each copy's attribute, from the outermost wrapper that has it, or else from the env."""
        return self.driver.get_attr(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an existing attribute in every copy. A list or tuple holds one value for each copy."""
        self.driver.set_attr(name, values)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every copy, and return the results."""
        if name in ("reset", "step", "close"):
            raise UsageError(f"call({name!r}) is not allowed, since the run itself resets, steps and closes its envs.")
        return self.driver.call(name, args, kwargs)

    def apply(self, index: int, function: Callable[..., Any]) -> Any:
        """`function(env)` for a copy's env, run in the process that holds it. What it changes is not recorded."""
        return self.driver.reach(index, access.apply, function)

    def warn_of_unsaved_state(self) -> None:
        """Warn of an env or wrapper that has only one of `state_dict` and `load_state_dict`."""
        if self.faults.warn and (found := self.apply(0, access.half_kept)):
            name, has, lacks = found
            message = f"{name} has {has}() but no {lacks}(), so a resumed run will not get its state back."
            self.faults.warn(Diagnostic("env_state_not_saved", message, f"Define {name}.{lacks}() too.", "env", lacks))

    def replay(self, index: int, seed: int, actions: Sequence[Any], history: Mapping[str, Any] | None = None) -> None:
        """Repeat an episode on one copy, as far as it lasts. Any fault is raised."""
        replay.replay(self.driver, index, seed, actions, history)

    def state_dict(self) -> dict[str, Any]:
        """What brings every copy back to mid-episode."""
        return replay.save(self.driver)

    def load_state_dict(self, state: Mapping[str, Any], mid_episode: bool = True) -> int:
        """Bring each copy back. Returns how many begin a fresh episode, which without `mid_episode` all do."""
        return replay.restore(self.driver, state, mid_episode)

    def between_episodes(self) -> list[dict[str, Any]]:
        """What each env would take into a new episode, were it to begin one now."""
        return replay.between_episodes(self.driver)

    def load_between_episodes(self, histories: Sequence[Mapping[str, Any]]) -> None:
        """Give new envs what `between_episodes` returned."""
        replay.load_between_episodes(self.driver, histories)

    def built(self) -> list[Any]:
        """The env objects, each once."""
        return [self.copies[index].env for index in self.driver.holders]

    def sibling(self) -> "EnvGroup":
        """A group of one more copy from the same `make`, which survives no fault."""
        return EnvGroup(self.make, 1, self.seeds, FaultPolicy(), type(self.driver), self._make_reader)

    def render(self) -> Any:
        """The first copy's frame."""
        return self.driver.render()

    def close(self) -> None:
        """Close every env."""
        self.driver.close()
