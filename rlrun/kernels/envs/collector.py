"""Collecting a whole rollout from compiled envs in one call."""

import contextlib
import copy as copying
import dataclasses
import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlrun.algos.algorithm import Algorithm
from rlrun.collect.actor import Actor
from rlrun.collect.collector import Collected
from rlrun.collect.random_play import ConstantActor, RandomActor, random_actions
from rlrun.collect.rollout import FinalObservations, Rollout
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.compiled.memory import LENGTH, TERMINATED
from rlrun.envs.episode_log import MAX_REPLAY_STEPS
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.envs.step_buffer import HISTORY, EpisodeEnd
from rlrun.guards.diagnostics import Fault
from rlrun.kernels.backend import NO_MASK
from rlrun.kernels.comparison import ORDINARY, Results, TrialData, difference, stepped_aside
from rlrun.kernels.envs.rollout import COPY, ENDING, SEEDS_AHEAD, TROUBLE, compiled_play
from rlrun.kernels.mlp_backend import MlpBackend

_TRIAL_STEPS = 80
_TRIAL_LIMIT = 30  # so that episodes end, by the time limit and often before it
_EVALUATION_STEPS = 256  # of each copy in one call


def can_play_at_once(collector: StepCollector) -> bool:
    """Whether the kernel repeats all that this collector would do. Its envs must have their machine code."""
    algorithm = collector.actors[SOLE_POLICY]
    envs = collector.envs
    spec = envs.specs[SOLE_POLICY]
    seen = spec.observations.space
    chosen = spec.actions.space
    return (
        type(getattr(algorithm, "actor", None)) is MlpBackend
        and type(algorithm).act is Algorithm.act
        and not (collector.horizon.whole_episodes or envs.infos.reductions)
        and isinstance(seen, spaces.Box)
        and seen.dtype in (np.float32, np.float64)
        and (not isinstance(chosen, spaces.Box) or chosen.dtype == np.float32)
        and _agrees_with_single_steps(collector)
    )


def _agrees_with_single_steps(collector: StepCollector) -> bool:
    """Plays a short rollout both ways on spare copies of the env, and warns if the two differ."""
    algorithm: Any = collector.actors[SOLE_POLICY]

    def played(seed: int, at_once: bool) -> Results:
        twin = copying.copy(algorithm)
        twin.setup = dataclasses.replace(algorithm.setup, rng=np.random.default_rng(seed))
        with contextlib.closing(collector.envs.sibling()) as envs, contextlib.suppress(Fault):  # which training places
            env = envs.copies[0].env
            env.max_episode_steps = min(env.max_episode_steps or _TRIAL_LIMIT, _TRIAL_LIMIT)
            horizon = Horizon(_TRIAL_STEPS, False, _TRIAL_LIMIT)
            own = StepCollector(envs, {SOLE_POLICY: twin}, horizon, np.random.default_rng(seed))
            own = CompiledCollector(own) if at_once else own
            own.start()
            collected = own.collect()
            rollout = collected.rollouts[SOLE_POLICY]
            names = ("actions", "log_probs", "values", "next_values", "rewards", "ends", "valid")
            results = {f"the rollout's {name}": getattr(rollout, name) for name in names}
            return results | {"the observations": rollout.obs["obs"], "the episodes' returns": collected.returns}
        return {}

    def trial(draw: TrialData) -> tuple[Results, Results]:
        return played(draw.seed, at_once=False), played(draw.seed, at_once=True)

    found = difference(trial, (ORDINARY,))
    if found:
        algorithm.setup.warn(stepped_aside(found, "Python takes each of the env's steps"))
    return not found


class Played(NamedTuple):
    """The arrays that the kernel fills. rollout.py says how their rows are laid out."""

    obs: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray

    @classmethod
    def empty(cls, steps: int, copies: int, features: int, width: int) -> "Played":
        """With room for a rollout of this size."""
        rows = steps * copies
        seen = 2 * rows + copies  # the part that no ending uses is never touched
        return cls(
            obs=np.empty((seen, features), np.float32),
            actions=np.empty((rows, width), np.float32),
            log_probs=np.empty(rows, np.float32),
            values=np.zeros(seen, np.float32),
            rewards=np.empty(rows, np.float32),
            endings=np.empty(rows, ENDING),
        )


class _EpisodeEnds(Sequence[tuple[int, EpisodeEnd]]):
    """The kernel's records as a rollout's endings, made only when asked for, since most algorithms never do."""

    def __init__(self, records: np.ndarray, finals: np.ndarray) -> None:
        self._records = records
        self._finals = finals

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _EpisodeEnds(self._records[index], self._finals[index])
        time, copy, bits, _, _ = self._records[index].tolist()
        return time, EpisodeEnd(copy, ({"obs": self._finals[index][None]}, None), truncated=not bits & TERMINATED)


class CompiledCollector(StepCollector):
    """Plays each rollout in one kernel, on a copy of the envs' memories.

    If that meets anything amiss, the same rollout is played again step by step, where the guards place the fault, and
    stop or restart the copy, as they do for any env.
    """

    def __init__(self, stepwise: StepCollector) -> None:
        super().__init__(stepwise.envs, stepwise.actors, stepwise.horizon, stepwise.rng)
        self._play = compiled_play()
        self._algorithm: Any = self.actors[SOLE_POLICY]
        self._buffer = self.envs.buffers[SOLE_POLICY]
        self._layout = layout = self._buffer.spec.actions
        self._copies = np.zeros(len(self.envs.copies), COPY)
        self._unlogged: deque[np.ndarray] = deque()  # the latest rollouts' actions, each [time, copies, width]
        if layout.kind == "gaussian":
            self._bounds = np.array([layout.radius, layout.center, layout.low, layout.high])
        else:
            ones = np.ones(layout.width)
            self._bounds = np.array([ones, layout.start, -math.inf * ones, math.inf * ones])

    def collect(self) -> Collected:
        """In one kernel, or step by step if that meets anything amiss."""
        copies = self.envs.copies
        algorithm = self._algorithm
        patched = "act" in vars(algorithm) or "act" in vars(algorithm.actor)
        if not (patched or any(copy.history.behind for copy in copies)):
            drawn = self.rng.bit_generator.state
            if collected := self._at_once():
                return collected
            self.rng.bit_generator.state = drawn
        self._copies["seeded"] = 0
        self._log_actions()
        return super().collect()

    def for_evaluation(
        self, envs: EnvGroup, actors: Mapping[str, Actor], rng: np.random.Generator | None
    ) -> StepCollector | None:
        """Where `envs` run the machine code of training's, and `actors` are the algorithm's own or need no network."""
        codes = [copy.env.code if isinstance(copy.env, CompiledEnv) else None for copy in envs.copies]
        address = self.envs.copies[0].env.code.address
        if not all(code and code.address == address for code in codes):
            return None
        actor = actors[SOLE_POLICY]
        horizon = Horizon(_EVALUATION_STEPS, False, _EVALUATION_STEPS)
        if isinstance(actor, RandomActor) and actor.actor is self._algorithm.actor:
            return _RandomCollector(StepCollector(envs, actors, horizon, actor.rng))
        if isinstance(actor, ConstantActor):
            return _ConstantCollector(StepCollector(envs, actors, horizon, np.random.default_rng(0)), self._algorithm)
        if actor is not self._algorithm.actor:
            return None
        stepwise = StepCollector(envs, self.actors, horizon, rng or np.random.default_rng(0))
        return CompiledCollector(stepwise) if rng else _GreedyCollector(stepwise)

    def state_dict(self) -> dict[str, Any]:
        """With the actions that the kernel has played in each open episode."""
        self._log_actions()
        return super().state_dict()

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """Drops the seeds and actions that the kernel had in hand."""
        self._copies["seeded"] = 0
        self._unlogged.clear()
        return super().load_state_dict(state, replay)

    def _network(self) -> tuple[Any, ...]:
        """The kernel's arguments that describe the policy."""
        return tuple(self._algorithm.actor.shared)

    def _at_once(self) -> Collected | None:
        copies = self.envs.copies
        steps = self.horizon.steps
        table = self._copies
        env = copies[0].env
        present = self._buffer.obs["obs"]
        self._algorithm.refresh()
        memories = np.array([copy.env.memory for copy in copies])
        table["episodes"] = [copy.episodes for copy in copies]
        table["total"] = [copy.total for copy in copies]
        played = Played.empty(steps, len(copies), present[0].size, self._layout.width)
        played.obs[: len(copies)] = present.reshape(len(copies), -1)
        code = env.code.address, env.places.action.start, env.places.obs.start, int(self._layout.kind == "gaussian")
        noise = self.noise(self._layout, len(played.rewards))
        arguments = *self._network(), code, self._bounds, memories, table, NO_MASK, noise
        time = ended = 0
        while time < steps:
            self._draw_seeds()
            time, ended = self._play(*arguments, *played, time, ended)
            if time == TROUBLE:
                return None
        endings = played.endings[:ended]
        rollout = self._as_rollout(played, endings)
        self._catch_up(rollout, memories)
        return Collected(
            {SOLE_POLICY: rollout}, rollout.ends.size, endings["total"].tolist(), endings["length"].tolist()
        )

    def _draw_seeds(self) -> None:
        """Once any copy has used up its seeds, top up those of all."""
        table = self._copies
        seed_of = self.envs.seeds
        episodes = table["episodes"]
        seeded = table["seeded"]
        seeds = table["seeds"]
        if (episodes >= seeded).any():
            for index, (begun, known) in enumerate(zip(episodes.tolist(), seeded.tolist(), strict=True)):
                for episode in range(max(begun, known), begun + SEEDS_AHEAD):
                    seeds[index, episode % SEEDS_AHEAD] = seed_of(index, episode)
            seeded[:] = episodes + SEEDS_AHEAD

    def _as_rollout(self, played: Played, endings: np.ndarray) -> Rollout:
        count = len(self._copies)
        rows = len(played.rewards)
        shape = self.horizon.steps, count, 1
        obs = played.obs.reshape(-1, *self._buffer.obs["obs"].shape[1:])
        next_values = played.values[count : rows + count].copy()
        ends = np.zeros(rows, bool)
        ended = endings["time"] * count + endings["copy"]
        finals = slice(rows + count, rows + count + len(endings))
        ends[ended] = True
        next_values[ended] = np.where(endings["bits"] & TERMINATED, 0, played.values[finals])
        return Rollout(
            obs={"obs": obs[:rows].reshape(*shape, *obs.shape[1:])},
            masks=None,
            actions=played.actions.astype(self._layout.dtype, copy=False).reshape(*shape, -1),
            log_probs=played.log_probs.reshape(shape),
            values=played.values[:rows].reshape(shape),
            next_values=next_values.reshape(shape),
            rewards=played.rewards.reshape(shape),
            ends=ends.reshape(shape),
            valid=np.ones(shape, bool),
            final=FinalObservations({"obs": obs[rows : rows + count]}, None, _EpisodeEnds(endings, obs[finals])),
        )

    def _catch_up(self, rollout: Rollout, memories: np.ndarray) -> None:
        """Leave the envs and their records as single steps would have, for checkpoints, faults and callbacks."""
        assert rollout.final
        buffer = self._buffer
        steps = self.horizon.steps
        buffer.obs["obs"][:] = rollout.final.obs["obs"]
        buffer.history.extend({"obs": obs} for obs in rollout.obs["obs"][-HISTORY:, :, 0].copy())
        columns = (self._copies[name].tolist() for name in ("episodes", "seed", "total"))
        lengths = memories[:, LENGTH].astype(int).tolist()
        for copy, memory, length, episodes, seed, total in zip(
            self.envs.copies, memories, lengths, *columns, strict=True
        ):
            copy.env.memory[:] = memory
            if episodes > copy.episodes:
                copy.episodes = episodes
                copy.seed = seed
                copy.actions = []
                copy.strikes = 0
                copy.history.note_reset(seed)
            copy.steps += steps
            copy.length = length
            copy.total = total
        unlogged = self._unlogged
        unlogged.append(rollout.actions[:, :, 0].copy())
        longest = max(lengths)
        while len(unlogged) > 1 and (len(unlogged) - 1) * steps >= longest:
            unlogged.popleft()
        if len(unlogged) * steps >= MAX_REPLAY_STEPS:
            self._log_actions()

    def _log_actions(self) -> None:
        """Complete each copy's list of its episode's actions. Most episodes are over before anything needs theirs."""
        if self._unlogged:
            actions = np.concatenate(self._unlogged)
            self._unlogged.clear()
            for index, copy in enumerate(self.envs.copies):
                logged = len(copy.actions)
                if logged < min(copy.length, MAX_REPLAY_STEPS):
                    copy.actions += actions[logged - copy.length :, index][: MAX_REPLAY_STEPS - logged].tolist()


class _GreedyCollector(CompiledCollector):
    """Takes the likeliest actions."""

    def noise(self, layout: ActionLayout, rows: int) -> np.ndarray:
        return np.zeros_like(super().noise(layout, rows))


class _RandomCollector(CompiledCollector):
    """Plays at random: with all weights 0, every choice is equally likely, and a Box action is its noise."""

    def noise(self, layout: ActionLayout, rows: int) -> np.ndarray:
        return (
            random_actions(layout, self.rng, rows, None) if layout.kind == "gaussian" else super().noise(layout, rows)
        )

    def _network(self) -> tuple[Any, ...]:
        head, weights, *rest = super()._network()
        return head, np.zeros_like(weights), *rest


class _ConstantCollector(_RandomCollector):
    """Takes one action throughout, which it gives as the noise."""

    def __init__(self, stepwise: StepCollector, algorithm: Algorithm) -> None:
        super().__init__(stepwise)
        self._action = self._algorithm.actions[0]
        self._algorithm = algorithm  # whose network the kernel runs

    def noise(self, layout: ActionLayout, rows: int) -> np.ndarray:
        chosen = [np.arange(size) == choice for size, choice in zip(layout.sizes, self._action, strict=False)]
        return np.tile(np.concatenate(chosen) if chosen else self._action, (rows, 1)).astype(np.float32)
