"""Which policy and buffer row each agent of an env has, and where the agents of an episode stand."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlrun.config.user_code import describe
from rlrun.envs.info import NO_AGENT, EpisodeInfo, InfoReader
from rlrun.envs.spec import PolicySpec
from rlrun.envs.step_buffer import StepBuffer
from rlrun.envs.teams import assign_policies
from rlrun.errors import UsageError


class Seat(NamedTuple):
    """Where one agent of one copy sits. `agent` is the env's own key, which need not be a string."""

    agent: Any
    name: str
    policy: str
    buffer: StepBuffer
    row: int


@dataclass
class Roster:
    """Where the agents of one episode stand, besides those that are to act."""

    waiting: list[Seat] = field(default_factory=list)  # they have acted, and may act again
    came_back: set[str] = field(default_factory=set)  # they have acted again after waiting
    left: set[str] = field(default_factory=set)


def policy_specs(env: Any, policies: str | Mapping[str, str]) -> dict[str, PolicySpec]:
    try:
        spaces = {str(a): (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Asking for the agents' spaces failed with {describe(error)}. A PettingZoo env needs "
            "the methods observation_space(agent) and action_space(agent) for all its possible_agents."
        ) from error
    if not spaces:
        raise UsageError("The env's possible_agents is empty. List every agent in it, in __init__.")
    return {
        name: PolicySpec(*spaces[agents[0]], tuple(agents))
        for name, agents in assign_policies(spaces, policies).items()
    }


def seats_of(env: Any, buffers: Mapping[str, StepBuffer], index: int) -> dict[Any, Seat]:
    """Those of copy `index`, by the env's own keys."""
    by_name = {str(agent): agent for agent in env.possible_agents}
    return {
        by_name[name]: Seat(by_name[name], name, policy, buffer, index * buffer.spec.slots + slot)
        for policy, buffer in buffers.items()
        for slot, name in enumerate(buffer.spec.agents)
    }


def note_infos(
    reader: InfoReader, episode: EpisodeInfo, acted: list[Seat], waited: list[Seat], infos: Any, listed: Any
) -> None:
    """Beside the agents' dicts, the infos may hold numbers of the whole env."""
    episode.last = infos
    # Between its turns, an agent's info stands until it gets another.
    told = [seat for seat in acted if seat.agent in infos or not listed or seat.agent in listed]
    told += [seat for seat in waited if infos.get(seat.agent)]
    for seat in told:
        info = infos.get(seat.agent)
        episode.agents[seat.name] = info if isinstance(info, dict) else None
    if reader.reductions:
        reader.tally(episode, NO_AGENT, infos)
        for seat in told:
            reader.tally(episode, seat.name, episode.agents[seat.name])
