"""Reading the dicts by agent that an env with several agents returns."""

from collections.abc import Mapping
from typing import Any

from rlrun.envs.masks import given_mask
from rlrun.guards.records import EnvError
from rlrun.guards.values import summary


def agent_mask(agent: Any, obs: Any, infos: Mapping[Any, Any], masks: Mapping[Any, Any]) -> Any:
    info = infos.get(agent)
    mask = given_mask(obs, info if isinstance(info, dict) else None)
    return masks.get(agent) if mask is None else mask


def check_mappings(call: str, **parts: Any) -> None:
    for what, part in parts.items():
        if type(part) is not dict and not isinstance(part, Mapping):
            raise EnvError(
                "step_invalid",
                f"{call}() returned {summary(part)} as its {what}, not a dict by agent.",
                "An env with several agents returns dicts whose keys are its agents.",
            )


def entry(values: Mapping[Any, Any], agent: Any, what: str) -> Any:
    if agent not in values:
        raise EnvError(
            "agent_missing",
            f"the environment gave no {what} for agent {agent}.",
            f"Return a dict with the {what} of every agent that acted or is to act.",
            field="reward" if what == "reward" else "obs",
        )
    return values[agent]
