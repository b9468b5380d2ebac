"""Which agents share a policy."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from rlrun.errors import UsageError, did_you_mean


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
