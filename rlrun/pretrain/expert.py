"""Asking an expert what it would do in the states that the learner reaches (DAgger: Ross et al., 2011)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlrun.algos.algorithm import Algorithm
from rlrun.collect.actor import Acted
from rlrun.collect.collector import Collected
from rlrun.collect.rollout import Rollout
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.observations import Arrays
from rlrun.pretrain.logs import Logs


class Lessons:
    """Plays envs of its own, round by round, and keeps the expert's action for every state."""

    def __init__(
        self,
        envs: EnvGroup,
        algorithms: Mapping[str, Algorithm],
        experts: Mapping[str, Any],
        horizon: Horizon,
        rng: np.random.Generator,
        note_rollouts: Callable[[Mapping[str, Rollout], int], None],
    ) -> None:
        """`experts` are ControllerActors, by policy name. Of `horizon`, each round replaces the steps."""
        self.envs = envs
        self.horizon = horizon
        self.note_rollouts = note_rollouts
        self.pupils = {name: _Pupil(algorithms[name], experts[name]) for name in algorithms}
        self.collector = StepCollector(envs, self.pupils, horizon, rng)
        for expert in experts.values():
            expert.follow_episodes(envs)
        envs.start()

    def play(self, steps: int, expert_acts: bool) -> Collected:
        """One round of so many steps in each copy, or where whole episodes are needed of at least so many."""
        self.collector.horizon = Horizon(steps, self.horizon.whole_episodes, self.horizon.max_episode_steps)
        for pupil in self.pupils.values():
            pupil.expert_acts = expert_acts
            pupil.earlier_steps = len(pupil.steps)
        collected = self.collector.collect()
        self.note_rollouts(collected.rollouts, self.collector.steps_taken() - collected.steps)
        return collected

    def logs(self, name: str) -> tuple[Logs, np.ndarray] | None:
        """All that one policy's expert has said, episode by episode, and which rows the latest round gave."""
        pupil = self.pupils[name]
        if not pupil.steps:
            return None
        obs, masks, actions, rows, episodes = zip(*pupil.steps, strict=True)
        times = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        keys = np.stack([np.concatenate(rows), np.concatenate(episodes)], 1)
        order = keys[:, 0].argsort(kind="stable")
        logs = Logs(
            {leaf: np.concatenate([step[leaf] for step in obs])[order] for leaf in obs[0]},
            np.concatenate(actions)[order],
            np.concatenate(masks)[order] if masks[0].size else None,
            np.count_nonzero(np.diff(keys[order], axis=0, prepend=-1), axis=1) > 0,
        )
        return logs, times[order] >= pupil.earlier_steps


class _Pupil:
    """An actor that asks the expert at each step, and plays either its action or the learner's."""

    def __init__(self, algorithm: Algorithm, expert: Any) -> None:
        self.algorithm = algorithm
        self.policy = algorithm.policy
        self.expert = expert
        self.expert_acts = True
        # For each step, of the rows that decided: observations, masks, the expert's actions, rows and episodes.
        self.steps: list[tuple[Any, ...]] = []
        self.earlier_steps = 0
        self._asked_at = np.array(-1)

    def refresh(self) -> None:
        self.algorithm.actor.refresh()
        self.expert.refresh()

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        acted = self.algorithm.actor.act(obs, mask, noise)
        if noise is None:  # only values are wanted
            return acted
        spec = self.policy.spec
        leaves = {name: obs[name] for name in spec.observations.leaves}
        actions = self.expert.act(leaves, mask, None)[0].astype(spec.actions.dtype)
        envs = self.expert.envs
        now = np.repeat([(copy.episodes, copy.length) for copy in envs.copies], spec.slots, 0)
        # A copy that waits for the others to finish their episodes is shown again and again.
        rows = np.flatnonzero(envs.buffers[self.expert.name].live & (now != self._asked_at).any(1))
        self._asked_at = now
        if len(rows):
            legal = np.ones((len(rows), spec.actions.num_choices), bool) if mask is None else mask[rows]
            self.steps.append(
                ({name: own[rows] for name, own in leaves.items()}, legal, actions[rows], rows, now[rows, 0])
            )
        return (actions, *acted[1:]) if self.expert_acts else acted
