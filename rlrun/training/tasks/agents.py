"""What all envs with several agents share: their policies, a central critic's state, and each agent's results."""

import contextlib
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.envs.group import FaultPolicy, Seeds
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.training.tasks.stepwise import EVALUATING, StepTask

SHOWN_AGENTS = 24


class AgentsTask(StepTask):
    """A kind of env with several agents. Its section has a key `policies`."""

    scored_agent: str | None = None  # whose return is an episode's; None is the mean over the agents

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> MultiAgentGroup:
        """Copies that also record the global state, where a central critic trains on it."""
        policies = vars(self.config.env)["policies"]
        source = None if purpose in EVALUATING else self.config.algo.state_source
        return MultiAgentGroup(
            self.maker(purpose),
            count,
            seeds,
            faults,
            policies,
            self.scored_agent,
            source,
            self.config.model.max_action_range,
        )

    def scratch_group(self) -> contextlib.closing[MultiAgentGroup]:
        """One copy to look at, with seeds that are the same for every run."""
        guards = self.config.guards
        faults = FaultPolicy(True, guards.max_env_resets * (guards.on_env_fault == "reset"))
        return contextlib.closing(self.make_group("check", 1, lambda _, episode: episode, faults))

    def state_size(self) -> int:
        """The size of the first copy's global state."""
        with self.scratch_group() as envs:
            envs.start()
            state = next(iter(envs.buffers.values())).state
        assert state is not None
        return int(state.shape[1])

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """With each agent's return."""
        return [*super().summary(result), *agent_lines(result, self.specs)]


def agent_lines(result: Mapping[str, Any], specs: Mapping[str, PolicySpec]) -> list[str]:
    """Each agent's return. Of many agents, each policy's mean and its lowest agent; of many policies, the lowest."""
    returns = {key.removeprefix("return/"): value for key, value in result.items() if key.startswith("return/")}
    entries = [(value, f"{agent} {value:.4g}") for agent, value in returns.items()]
    if len(entries) > SHOWN_AGENTS:
        entries = []
        for name, spec in specs.items():
            if own := {agent: returns[agent] for agent in spec.agents if agent in returns}:
                mean = float(np.mean(list(own.values())))
                lowest = min(own, key=own.__getitem__)
                among = f" (lowest of {len(own)}: {lowest} {own[lowest]:.4g})" * (len(own) > 1)
                entries.append((mean, f"{name} {mean:.4g}{among}"))
    if len(entries) > SHOWN_AGENTS:
        more = f"and {len(entries) - SHOWN_AGENTS:,} higher ones in run.json"
        entries = [*sorted(entries)[:SHOWN_AGENTS], (0.0, more)]
    # Lines break between entries only.
    text = ", ".join(entry.replace(" ", "\0") for _, entry in entries)
    wrapped = textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False)
    return [("by agent: " if line is wrapped[0] else " " * 10) + line.replace("\0", " ") for line in wrapped]
