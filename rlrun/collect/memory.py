"""The state of a policy with memory in each row of its buffer, between one step and the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.collect.actor import Acted, Actor
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.step_buffer import StepBuffer
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.models.policy import Policy
from rlrun.models.sequences import MEMORY, PLACE

_ROW_BITS = 40  # a row's places count up from its number, shifted by these


class RecurrentState:
    """A recurrent policy's hidden state for each row of a buffer.

    A row's state moves only when that row acts, and is zero at the start of its episode.
    """

    def __init__(self, policy: Policy, buffer: StepBuffer) -> None:
        self.buffer = buffer
        self.sequence_length = policy.sequence_length
        self.states = np.zeros((buffer.rows, policy.memory_size), np.float32)
        self.places = np.arange(buffer.rows, dtype=np.int64) << _ROW_BITS
        self._lengths = np.zeros(buffer.rows, np.int64)  # of each row's sequence so far

    def beside(self, obs: Arrays) -> Arrays:
        """What the policy acts on."""
        return {**obs, MEMORY: self.states.copy()}

    def recorded(self, obs: Arrays) -> Arrays:
        """What a rollout holds."""
        return {**obs, MEMORY: obs[MEMORY] if MEMORY in obs else self.states.copy(), PLACE: self.places.copy()}

    def advance(self, acted: Acted, live: np.ndarray) -> None:
        """Move the `live` rows on to the states that the policy has returned."""
        if len(acted) < 4:
            message = "the policy has a memory, but the algorithm's act() did not return its next state."
            hint = "Return all four arrays of super().act(obs, mask, noise); the last is the state."
            raise Fault(Diagnostic("memory_missing", message, hint, "algorithm", MEMORY, self.buffer.spec.who))
        np.copyto(self.states, acted[3], where=live[:, None])
        self._lengths += live
        full = self._lengths >= self.sequence_length
        self.places += live
        self.places += full
        self._lengths[full] = 0

    def end_episodes(self) -> None:
        """Give each of the buffer's endings the state that goes with its last observation, and then clear it."""
        endings = self.buffer.endings
        for position, ending in enumerate(endings):
            if ending.final:
                obs, mask = ending.final
                own = {MEMORY: self.states[[ending.row]], PLACE: self.places[[ending.row]]}
                endings[position] = ending._replace(final=(obs | own, mask))
            self.states[ending.row] = 0
            self._break(ending.row)

    def follow(self, envs: EnvGroup) -> None:
        """Clear the copies that have been restarted without an ending, and begin a new sequence in every row."""
        fresh = np.array([copy.length == 0 for copy in envs.copies])
        self.states[fresh.repeat(self.buffer.spec.slots)] = 0
        self._break(slice(None))

    def _break(self, rows: int | slice) -> None:
        self.places[rows] += 2  # a last observation has taken the next place
        self._lengths[rows] = 0

    def state_dict(self) -> dict[str, Any]:
        """The states, and each row's place in its sequence."""
        return {"states": self.states, "places": self.places}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.states[:] = state["states"]
        self.places[:] = state["places"]


def memories_of(actors: Mapping[str, Actor], envs: EnvGroup) -> dict[str, RecurrentState]:
    """A fresh state for each recurrent policy, by name."""
    policies = {name: actors[name].policy for name in envs.buffers}
    return {name: RecurrentState(policy, envs.buffers[name]) for name, policy in policies.items() if policy.memory_size}
