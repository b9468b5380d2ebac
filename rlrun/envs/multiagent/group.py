"""The copies of an env with several agents."""

import functools
from collections.abc import Callable, Mapping
from typing import cast

from rlrun.config.sections.model import MAX_ACTION_RANGE
from rlrun.envs.group import EnvGroup, FaultPolicy, Make, Seeds
from rlrun.envs.multiagent.central_state import CentralStateReader
from rlrun.envs.multiagent.reader import AgentsReader


class MultiAgentGroup(EnvGroup):
    """An EnvGroup of parallel envs, which also tells where the agents of each copy stand."""

    def __init__(
        self,
        make: Make,
        count: int,
        seeds: Seeds,
        faults: FaultPolicy,
        policies: str | Mapping[str, str] = "separate",
        scored_agent: str | Callable[[int], str] | None = None,
        state_source: str | None = None,
        max_action_range: float = MAX_ACTION_RANGE,
    ) -> None:
        """`policies` is env.policies. With `state_source`, an algo.critic_input, the buffers hold the whole state."""
        kind = functools.partial(CentralStateReader, source=state_source) if state_source else AgentsReader
        make_reader = functools.partial(kind, policies=policies, max_action_range=max_action_range)
        super().__init__(make, count, seeds, faults, reader=make_reader)
        self.scored_agent = scored_agent
        reader = cast(AgentsReader, self.driver.reader)
        self.seats = reader.seats
        self.acting = reader.acting
        self.rosters = reader.rosters
