"""What `rlrun.load_policy` returns."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from rlrun.collect.actor import TorchActor
from rlrun.envs.group import given_mask
from rlrun.envs.step_buffer import StepBuffer
from rlrun.guards.records import EnvError
from rlrun.inference.saved import SavedRun
from rlrun.models.policy import Policy
from rlrun.seeding import generator


class TrainedPolicy:
    def __init__(self, policies: Mapping[str, Policy], seed: int) -> None:
        actors = [TorchActor(policy) for policy in policies.values()]
        self._by_agent = {agent: actor for actor in actors for agent in actor.policy.spec.agents}
        self._sole = actors[0]
        self._rng = generator(seed, "load_policy")

    @classmethod
    def load(cls, run_dir: str | PathLike[str], checkpoint: str, overrides: Sequence[str]) -> "TrainedPolicy":
        def notify(text: str) -> None:
            warnings.warn(text.removeprefix("Warning: "), stacklevel=2)

        saved = SavedRun(run_dir, checkpoint, overrides, notify=notify)
        return cls(saved.policies(device=saved.device), saved.config.seed)

    def act(self, obs: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """An action that the env accepts, for one raw observation. An `action_mask` inside `obs` is used too.

        With several agents, `obs`, `mask` and the result are mappings by agent.
        """
        act = functools.partial(self._act, deterministic=deterministic)
        if not self._by_agent:
            return act(self._sole, obs, mask)
        if not isinstance(obs, Mapping) or any(str(agent) not in self._by_agent for agent in obs):
            raise ValueError(f"Give a mapping from agent to observation. The agents are {', '.join(self._by_agent)}.")
        if not isinstance(mask, Mapping | None):
            raise ValueError("With several agents, give `mask` as a mapping from agent to mask.")
        actions = {}
        for agent, own in obs.items():
            try:
                actions[agent] = act(self._by_agent[str(agent)], own, (mask or {}).get(agent))
            except ValueError as error:
                raise ValueError(f"Agent {agent}: {error}") from None
        return actions

    def _act(self, actor: TorchActor, obs: Any, mask: Any, deterministic: bool) -> Any:
        spec = actor.policy.spec
        buffer = StepBuffer(spec, 1, check=True)
        try:
            own = given_mask(obs, None)
            if mask is not None and own is not None and spec.actions.num_choices:
                mask = spec.actions.read_mask(mask) & spec.actions.read_mask(own)
            buffer.write(0, obs, own if mask is None else mask)
            buffer.verify(0)
        except EnvError as error:
            raise ValueError(f"Cannot act: {error.message.replace('the environment returned', 'got')}") from None
        noise = None if deterministic else spec.actions.noise(self._rng, 1)
        actions, log_probs, _ = actor.act(buffer.obs, buffer.mask, noise)
        if not np.isfinite(log_probs).all():
            raise ValueError("Cannot act: the model's output is not finite for this observation.")
        return spec.actions.for_env(actions)[0]
