"""Copies of an env that can be saved in mid-episode, and brought back."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs.copies import Copy, Episode, FaultPolicy
from rlrun.envs.history import History
from rlrun.envs.stepping import SteppedCopies
from rlrun.guards.records import Fault
from rlrun.guards.values import ENV_FAILURES

__all__ = ["EnvGroup", "Episode", "FaultPolicy"]


class EnvGroup(SteppedCopies):
    """Every episode starts from a recorded seed, so that seed and its actions restore or reproduce it."""

    @abstractmethod
    def _rows(self, index: int, logged: Any) -> dict[str, np.ndarray]:
        """An entry of a copy's action log as the arrays that `step` takes."""

    @abstractmethod
    def sibling(self) -> "EnvGroup":
        """A plain group of one more copy, from the same `make`."""

    def replay(self, index: int, seed: int, actions: Sequence[Any], history: Mapping[str, Any] | None = None) -> None:
        """Repeat an episode on one copy, as far as it lasts. Any fault is raised."""
        faults, self.faults = self.faults, FaultPolicy(self.faults.check)
        copy = self._holder(index)
        if history:
            self._adopt(copy, history)
        changes = copy.history.rewind() if history else {}
        try:
            try:
                self.reset(index, seed)
            except ENV_FAILURES as error:
                self._reset_failed(index, error)
            for step in range(len(actions) + 1):
                for change in changes.get(step, ()):
                    self._change(index, change.is_call, change.name, change.payload)
                if step < len(actions):
                    self._repeat(index, actions[step])
                    if not copy.length:
                        break
        finally:
            self.faults = faults
            self.finished.clear()
            for buffer in self.buffers.values():
                buffer.endings.clear()

    def _repeat(self, index: int, logged: Any) -> None:
        self.step(self._rows(index, logged), [index])

    def _adopt(self, copy: Copy, history: Mapping[str, Any]) -> None:
        """Give a copy a stored history, which its env catches up with when it is next used."""
        if copy.history:
            self._rebuild(copy)
        copy.history = History.stored(history)

    def _fingerprint(self, index: int) -> str:
        _, total, length, by_agent, *_ = self._episode(index)
        # Stored checkpoints hold digests of this very text.
        digest = hashlib.sha256(f"Episode(copy={index}, {total=}, {length=}, {by_agent=})".encode())
        for buffer in self.buffers.values():
            rows = index * buffer.spec.slots + np.arange(buffer.spec.slots)
            rows = rows[buffer.live[rows]]
            for array in buffer.obs.values():
                digest.update(array[rows].tobytes())
        return digest.hexdigest()

    def state_dict(self) -> dict[str, Any]:
        copies = [
            {
                "steps": c.steps,
                "episodes": c.episodes,
                "strikes": c.strikes,
                "fingerprint": self._fingerprint(i),
            }
            | self._log(c)
            for i, c in enumerate(self.copies)
        ]
        return {"copies": copies, "resets": self.resets, "between_episodes": self.between_episodes()}

    def between_episodes(self) -> list[dict[str, Any]]:
        """What each copy would take into a new episode, were it to begin one now."""
        return [copy.history.present(copy.env) for copy in self.copies]

    def load_between_episodes(self, histories: Sequence[Mapping[str, Any]]) -> None:
        for copy, history in zip(self.copies, histories, strict=False):
            if history:
                self._adopt(copy, history)

    def load_state_dict(self, state: dict[str, Any], replay: bool = True) -> int:
        """Bring each copy back to mid-episode. Returns how many had to begin a fresh episode instead."""
        fresh = 0
        for index, (copy, stored) in enumerate(zip(self.copies, state["copies"], strict=True)):
            restored = replay and self._restored(index, stored)
            copy.steps, copy.episodes, copy.strikes = stored["steps"], stored["episodes"], stored["strikes"]
            if not restored:
                fresh += 1
                self._begin_afresh(index, stored, state, replay)
        self.resets = state["resets"]
        return fresh

    def _restored(self, index: int, stored: Mapping[str, Any]) -> bool:
        """Whether a replay has brought the copy to where it was."""
        if stored["actions"] is None:
            return False
        try:
            self.replay(index, stored["seed"], stored["actions"], stored.get("history"))
        except Fault:
            self._rebuild(self._holder(index))
            return False
        return bool(self._fingerprint(index) == stored["fingerprint"])

    def _begin_afresh(self, index: int, stored: Mapping[str, Any], state: Mapping[str, Any], latest: bool) -> None:
        if "history" in stored:
            # After a fault, the env's latest state may be what is wrong with it.
            self._adopt(self._holder(index), state["between_episodes"][index] if latest else stored["history"])
        self._restart(index)
