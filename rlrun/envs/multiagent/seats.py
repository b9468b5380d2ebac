"""Which policy and buffer row each agent of an env has, and where the agents of an episode stand."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlrun.config.user_code import describe
from rlrun.envs.info import NO_AGENT, EpisodeInfo, InfoReader
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.envs.step_buffer import StepBuffer
from rlrun.errors import UsageError, did_you_mean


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


def policy_specs(env: Any, policies: str | Mapping[str, str], max_action_range: float) -> dict[str, PolicySpec]:
    """The policies of a parallel env's agents by name, as env.policies assigns them."""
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
        name: PolicySpec(*spaces[agents[0]], tuple(agents), max_action_range=max_action_range)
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


def assign_policies(spaces: Mapping[str, Any], policies: str | Mapping[Any, Any]) -> dict[str, list[str]]:
    """The agents of each policy. `spaces` holds each agent's (observation space, action space)."""
    if policies == "shared":
        return _by_spaces(spaces)
    rules = {} if isinstance(policies, str) else {str(key): str(name) for key, name in policies.items()}
    for pattern in rules:
        if not any(agent == pattern or fnmatch.fnmatchcase(agent, pattern) for agent in spaces):
            raise UsageError(
                f"env.policies names {pattern}, but the agents are {', '.join(spaces)}." + did_you_mean(pattern, spaces)
            )
    teams: dict[str, list[str]] = {}
    for agent in spaces:
        # The longest pattern wins, since the order of a mapping's keys does not survive every merge.
        matches = sorted((-len(pattern), pattern) for pattern in rules if fnmatch.fnmatchcase(agent, pattern))
        name = rules.get(agent, rules[matches[0][1]] if matches else agent)
        team = teams.setdefault(name, [])
        team.append(agent)
        for kind, first, own in zip(("observation", "action"), spaces[team[0]], spaces[agent], strict=True):
            if first != own:
                raise UsageError(
                    f"{team[0]} and {agent} cannot share the policy {name}: their {kind} spaces are {first} "
                    f"and {own}. Give them separate policies, or set env.policies=shared."
                )
    return teams


def _by_spaces(spaces: Mapping[str, Any]) -> dict[str, list[str]]:
    """An agent that shares with no other keeps its name; groups are shared, shared_1, and so on."""
    groups: list[list[str]] = []
    for agent in spaces:
        group = next((group for group in groups if spaces[group[0]] == spaces[agent]), None)
        if group is None:
            groups.append([agent])
        else:
            group.append(agent)
    numbered = (f"shared_{number}" if number else "shared" for number in range(2 * len(spaces)))
    free = (name for name in numbered if name not in spaces)
    return {group[0] if len(group) == 1 else next(free): group for group in groups}
