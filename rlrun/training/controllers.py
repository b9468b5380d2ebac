"""What `eval.baseline` and `pretrain.expert` name, as actors: the user's controller or a stored run."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.collect.actor import Acted, Actor
from rlrun.collect.controller import ControllerActor, PartActor
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.config.sections.env import EnvConfig
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.actions import ActionLayout, NestedLayout
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault, Warn
from rlrun.models.policy import Policy
from rlrun.models.sequences import MEMORY
from rlrun.seeding import own_globals
from rlrun.training.saved import SavedRun

# They change neither observations nor actions.
_HARMLESS_WRAPPERS = (
    gym.RewardWrapper,
    gym.wrappers.NormalizeReward,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
)


def load_controller(value: Any, key: str, specs: Mapping[str, PolicySpec], warn: Warn) -> dict[str, "Controller"]:
    """An actor in the place of each policy in `specs`. `value` is that of the config's `key`."""
    if not names_run(value):
        return {name: PartActor(name, spec, Part.read(value, key), warn) for name, spec in specs.items()}
    try:
        with own_globals(0):
            saved = SavedRun(value)
            return {name: RunActor(name, spec, key, saved) for name, spec in specs.items()}
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from error.__cause__


def check_wrappers(controllers: Mapping[str, "Controller"], config: Config, warn: Warn) -> None:
    """Refuse a stored run that would see or act through other wrappers than it was trained with."""
    actor = next(iter(controllers.values()))
    if not isinstance(actor, RunActor):
        return
    saved = actor.saved
    theirs = _wrappers(saved.config.env)
    if theirs.keys() == _wrappers(config.env.for_evaluation(config.eval.env)).keys():
        return
    ours = _wrappers(config.env)
    with saved.code.in_use():
        differing = [(part, _wrapper_class(part)) for name, part in theirs.items() if name not in ours]
    differing += [(part, _wrapper_class(part)) for name, part in ours.items() if name not in theirs]
    for part, kind in differing:
        message = f"{saved.folder} was trained with other env.wrappers: they differ in {part.id}"
        hint = f"Give {actor.key} a run with this run's env.wrappers."
        if issubclass(kind, gym.ObservationWrapper | gym.ActionWrapper):
            raise UsageError(f"{actor.key}: {message}, so it would not see or act as it has learnt to. {hint}")
        if not issubclass(kind, _HARMLESS_WRAPPERS):
            message = f"{message}. If that changes observations or actions, the {actor.role} plays worse than it can."
            warn(Diagnostic(f"{actor.role}_other_wrappers", message, hint, actor.role, "env.wrappers"))


def _wrappers(env: EnvConfig) -> dict[str, Part]:
    """By name and arguments, wherever their files lie."""
    parts = [Part.read(wrapper, "env.wrappers") for wrapper in getattr(env, "wrappers", ())]
    return {f"{re.split('[:.]', part.id)[-1]} {sorted(part.kwargs.items())}": part for part in parts}


def _wrapper_class(part: Part) -> type:
    """`object` stands for a function, and for a class whose file is gone."""
    with contextlib.suppress(UsageError):
        if isinstance(found := part.load("gymnasium.wrappers"), type):
            return found
    return object


def names_run(value: Any) -> bool:
    """Whether it is meant as a run's folder or checkpoint, and not as a part."""
    if not isinstance(value, str) or value.endswith(".py") or ".py:" in value:
        return False
    return os.path.exists(value) or os.sep in value or not (":" in value or "." in value)


class RunActor(ControllerActor):
    """Plays a stored run's policies, however that run shared them among the agents."""

    def __init__(self, name: str, spec: PolicySpec, key: str, saved: SavedRun) -> None:
        super().__init__(name, spec, key)
        self.saved = saved
        self._teams: list[tuple[Actor, list[bool]]] = []  # each with the slots that it plays
        agents = spec.agents or ("",)
        if missing := set(agents).difference(*(stored.agents or ("",) for stored in saved.specs.values())):
            lacks = f"has no policy for {', '.join(sorted(missing))}" if spec.agents else "has several agents"
            raise UsageError(f"{saved.folder} {lacks}, so it cannot play this env.")
        for stored_name, stored in saved.specs.items():
            slots = [agent in (stored.agents or ("",)) for agent in agents]
            if any(slots):
                _refuse_other_actions(saved, stored, spec)
                own = dataclasses.replace(spec, agents=stored.agents, max_action_range=stored.max_action_range)
                (actor,) = saved.actors({stored_name: own}).values()
                self._teams.append((actor, slots))
        if spec.batched:
            self.policy = self._teams[0][0].policy
        self._memory_size = max(actor.policy.memory_size for actor, _ in self._teams)

    def follow_episodes(self, envs: EnvGroup) -> None:
        """See `ControllerActor`."""
        super().follow_episodes(envs)
        self._states, self._next_states = np.zeros((2, envs.buffers[self.name].rows, self._memory_size), np.float32)

    def plays_as(self, policy: Policy) -> bool:
        """Whether it has the very weights of `policy`."""
        ours = policy.state_dict()
        return all(
            theirs.keys() == ours.keys() and all(theirs[name].cpu().equal(ours[name].cpu()) for name in ours)
            for theirs in (actor.policy.state_dict() for actor, _ in self._teams)
        )

    def refresh(self) -> None:
        """Refresh each policy's actor."""
        for actor, _ in self._teams:
            actor.refresh()

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """The run's actions, sampled with `noise`. Its log-probabilities and values are left out, as 0."""
        count = len(next(iter(obs.values())))
        due, first = self.due(count)
        if self._memory_size:
            if self.envs is None:
                raise UsageError(f"{self.key} has a memory, and this kind of env does not say when episodes start.")
            self._states[due] = self._next_states[due]
            self._states[first] = 0
        actions: np.ndarray = np.zeros((count, self.spec.actions.width), self.spec.actions.dtype)
        for actor, slots in self._teams:
            rows = np.flatnonzero(np.resize(slots, count))
            size = actor.policy.memory_size
            inputs = {name: obs[name][rows] for name in self.spec.observations.leaves}
            inputs |= {MEMORY: self._states[rows, :size]} if size else {}
            try:
                with self.saved.code.in_use():
                    acted = actor.act(inputs, *(None if array is None else array[rows] for array in (mask, noise)))
            except Fault as fault:
                message = f"in the {self.role}'s run, {fault.record.message}"
                raise Fault(dataclasses.replace(fault.record, message=message, source=self.role)) from None
            for row in rows[due[rows] & ~np.isfinite(acted[1])][:1].tolist():
                message = f"the model of the {self.role}'s run gave an action that is not finite."
                hint = f"Give {self.key} a run that was trained on observations like these."
                raise Fault(self.placed(Diagnostic(f"{self.role}_action_invalid", message, hint, self.role), row))
            actions[rows] = _rescaled(acted[0], actor.policy.spec.actions, self.spec.actions)
            if size:
                self._next_states[rows[due[rows]], :size] = acted[3][due[rows]]
        return actions, *np.zeros((2, count), np.float32)


Controller = PartActor | RunActor


def _rescaled(actions: np.ndarray, stored: ActionLayout, layout: ActionLayout) -> np.ndarray:
    """Rows for `layout` that mean what they did for `stored`, which may have taken wide bounds for none."""
    if isinstance(stored, NestedLayout) and isinstance(layout, NestedLayout):
        pairs = zip(stored.parts, layout.parts, strict=True)
        return np.hstack([_rescaled(actions[:, old.columns], old.layout, new.layout) for old, new in pairs])
    if stored.sizes or np.array_equal(stored.radius, layout.radius):
        return actions
    return (actions * stored.radius + stored.center - layout.center) / layout.radius


def _refuse_other_actions(saved: SavedRun, stored: PolicySpec, spec: PolicySpec) -> None:
    """Weights would fit other bounds, and then mean other actions. They show whether they fit other choices."""
    both = stored.action_space, spec.action_space
    if both[0] != both[1] and not all(isinstance(space, spaces.Discrete) for space in both):
        raise UsageError(f"{saved.folder} acts in {both[0]}, and this env in {both[1]}. Name a run of this env.")
