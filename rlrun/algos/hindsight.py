"""Hindsight experience replay (Andrychowicz et al., 2017), with goals from the future of each step's episode."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlrun.algos.algorithm import Setup
from rlrun.algos.replay import EPISODE_BYTES, ReplayBuffer, Transitions
from rlrun.collect.rollout import Rollout
from rlrun.envs.goals import REWARD, TERMINATED, GoalError, Goals, shown
from rlrun.envs.spaces.observations import Arrays
from rlrun.guards.diagnostics import Diagnostic, Fault

RELABELLED = 0.8  # of each minibatch: the paper's four goals for each real one
TOLERANCE = 1e-3  # relative, within which two rewards are equal
ROUNDING = 1e-6  # relative, by which a goal in float32 may differ from the env's own
_ARRAY = "__array__"


class HindsightBuffer(ReplayBuffer):
    """Most of its samples pretend that the goal was one which the episode went on to reach.

    An env without compute_terminated shows by its steps whether it ends at a goal. A step's *shortfall* is how much
    more a goal right where it arrived would have paid. If a step has terminated with a smaller one than any step
    that went on, the env is taken to terminate at such shortfalls. So it is while all are equal, as when a sparse
    reward has never come.
    """

    def __init__(self, goals: Goals, setup: Setup, size: int, key: str) -> None:
        super().__init__(setup, size, key)
        setup.reserve("Its index of episodes, for algo.hindsight,", size * EPISODE_BYTES)
        self.goals = goals
        # As JSON, what the env's methods read of each step's info. It is empty for a logged step, which has none.
        self.columns["info"] = np.zeros(size, "S2")
        self.least_going = math.inf  # the least shortfall of a step that did not terminate
        self.most_going = 0.0
        self.least_ending = math.inf  # and of one that did
        self._latest: dict[str, float] = {}

    def metrics(self) -> dict[str, float]:
        """With what the latest steps would have paid at a goal. The guards count it among the rewards."""
        return super().metrics() | self._latest

    def add(self, rollout: Rollout, extras: Arrays | None = None) -> None:
        """Also hold the env's methods against these steps, and keep what they read of the infos."""
        self._latest = {}
        left = rollout.observations()
        texts = np.zeros(rollout.valid.shape, object)
        texts.fill("")
        if rollout.infos is not None and rollout.valid.any():
            infos = list(rollout.flattened(rollout.infos))
            with self._blaming_env():
                self._review(rollout, self.goals.desired(left), infos)
            keys = sorted(self.goals.info_keys, key=str)
            texts[rollout.valid] = [_encoded({key: info[key] for key in keys if key in info}) for info in infos]
        texts = texts.astype(bytes)
        self._widen(texts.itemsize)
        super().add(rollout, {**(extras or {}), "info": texts})
        if rollout.infos is not None:  # all of a log at once would shift the inputs of a policy just cloned from it
            self._share_statistics(left)

    def _share_statistics(self, obs: Arrays) -> None:
        """Show each goal's normaliser the other goal. That of a fixed goal would hide all others from the networks."""
        for pair in self.goals.pairs.items():
            for name, other in (pair, pair[::-1]):
                if normalizer := self.setup.policy.normalizers.get(name):
                    normalizer.update(obs[other], self.setup.ranks.all_reduce_sum)

    def _widen(self, width: int) -> None:
        if width > self.columns["info"].itemsize:
            column = np.zeros(self.size, f"S{width + width // 4}")
            column[: self.count] = self.columns["info"][: self.count]
            self.columns["info"] = column

    def _review(self, rollout: Rollout, earlier: Arrays, infos: list[Any]) -> None:
        """`earlier` are the goals before each step, for which an env that then moves its goal has paid."""
        goals = self.goals
        reached = {name: rollout.flattened(array) for name, array in rollout.next_obs().items()}
        achieved = goals.achieved(reached)
        desired = goals.desired(reached)
        paid = rollout.flattened(rollout.rewards)
        terminated = rollout.flattened(rollout.terminated())
        rewards = goals.rewards(achieved, desired, infos, noting=True)
        best = goals.rewards(achieved, achieved, infos, noting=True)
        ends = goals.terminated(achieved, desired, infos, noting=True)
        if ends is not None:
            goals.terminated(achieved, achieved, infos, noting=True)

        # A penalty for a crash holds under any goal, and `relabelled` keeps it.
        crashed = terminated & (paid < rewards) & (self.least_going < math.inf or not terminated.all())
        differs = ~crashed & (np.abs(paid - rewards) > TOLERANCE * np.abs(paid))
        for row in np.flatnonzero(differs if ends is None else differs | (ends & ~terminated)):
            near = _roundings(_rows(achieved, [row]), _rows(desired, [row]), _rows(earlier, [row]))
            possible = goals.rewards(*near, [infos[row]] * 6, noting=True).reshape(2, 3)
            slack = TOLERANCE * np.abs(possible).max()
            if not ((possible.min(1) - slack <= paid[row]) & (paid[row] <= possible.max(1) + slack)).any():
                raise GoalError(
                    f"the env's {REWARD}() must agree with step(), but gave {rewards[row]:g} where step() paid "
                    f"{paid[row]:g}, for {shown(achieved, desired, row)}.",
                    f"Have step() return {REWARD}(achieved_goal, desired_goal, info), with any other term in info. "
                    f"A wrapper that changes rewards or goals needs a {REWARD} of its own.",
                )
            flags = goals.terminated(*near, [infos[row]] * 6, noting=True)
            if flags is not None and flags.all() and not terminated[row]:
                raise GoalError(
                    f"the env's {TERMINATED}() must agree with step(), but was true where step() went on, for "
                    f"{shown(achieved, desired, row)}.",
                    f"Have step() terminate where {TERMINATED} is true, or correct that method.",
                )

        self._latest = {"hindsight_reward": float(best.mean())}
        shortfalls = best - paid
        self.least_going = float(shortfalls[~terminated].min(initial=self.least_going))
        self.most_going = float(shortfalls[~terminated].max(initial=self.most_going))
        self.least_ending = float(shortfalls[terminated].min(initial=self.least_ending))

    def sample_arrays(self, size: int, steps: int = 1) -> Transitions:
        """A relabelled transition spans one step, since the actions after it were chosen for another goal."""
        indices = self.draw(size)
        batch = self.transitions(indices, steps)
        chosen = self.setup.rng.random(size) < RELABELLED
        if self.goals.info_keys:
            chosen &= self.columns["info"][indices] != b""
        if chosen.any():
            with self._blaming_env():
                relabelled = self.relabelled(indices[chosen], self.future(indices[chosen]))
            for field, values in zip(batch, relabelled, strict=True):
                for name, array in field.items() if isinstance(field, dict) else ():
                    array[chosen] = values[name]
                if isinstance(field, np.ndarray):
                    field[chosen] = values
        return batch

    def relabelled(self, indices: np.ndarray, sources: np.ndarray) -> Transitions:
        """The transitions at `indices`, had their goals been what those at `sources` reached."""
        goals = self.goals
        batch = self.transitions(indices)
        achieved = goals.achieved(batch.next_obs)
        desired = goals.achieved(self.transitions(sources).next_obs)
        texts = self.columns["info"][indices].tolist()
        infos = list(map(_decoded, texts)) if goals.info_keys else [{}] * len(texts)

        rewards = goals.rewards(achieved, desired, infos)
        ends = goals.terminated(achieved, desired, infos)
        if ends is None:
            ends = np.zeros(len(indices), bool)
            limit = self.least_going * (1 - TOLERANCE)
            if limit > 0 and (self.least_ending < limit or self.most_going * (1 - TOLERANCE) < self.least_going):
                ends = goals.rewards(achieved, achieved, infos) - rewards < limit

        # What else ended an episode, and its penalty, hold under any goal.
        if (last := np.flatnonzero(self.columns["terminated"][indices])).size:
            real = _rows(achieved, last), _rows(goals.desired(batch.next_obs), last), [infos[row] for row in last]
            rewards[last] += np.minimum(batch.rewards[last] - goals.rewards(*real), 0)
            by_goal = goals.terminated(*real)
            ends[last] |= True if by_goal is None else ~by_goal
        return batch._replace(
            obs=batch.obs | desired,
            next_obs=batch.next_obs | desired,
            rewards=rewards.astype(np.float32),
            discounts=np.where(ends, 0, self.setup.gamma).astype(np.float32),
        )

    @contextlib.contextmanager
    def _blaming_env(self) -> Iterator[None]:
        """Once there is progress to lose, a refusal becomes a fault, at which the run is saved."""
        try:
            yield
        except GoalError as error:
            if not any(updater.updates for updater in self.setup.updaters):
                raise
            message, hint = error.args
            public = "the env's methods for goals failed, or do not agree with its step()."
            raise Fault(Diagnostic("goal_mismatch", message, hint, "env", public=public)) from None

    def state_dict(self) -> dict[str, Any]:
        """With what the steps have shown of the env."""
        return super().state_dict() | {
            "info_width": self.columns["info"].itemsize,
            "info_keys": list(self.goals.info_keys),
            "trials": dict(self.goals.trials),
            "shortfalls": (self.least_going, self.most_going, self.least_ending),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.columns["info"] = np.zeros(self.size, f"S{state['info_width']}")
        super().load_state_dict(state)
        self.goals.info_keys = set(state["info_keys"])
        self.goals.trials = dict(state["trials"])
        self.least_going, self.most_going, self.least_ending = state["shortfalls"]


def _rows(goals: Arrays, rows: Any) -> Arrays:
    return {name: array[rows] for name, array in goals.items()}


def _roundings(achieved: Arrays, desired: Arrays, earlier: Arrays) -> tuple[Arrays, Arrays]:
    """Six pairs of goals: one achieved goal a little further, as it is and a little nearer, for either desired one."""
    goals = {name: np.concatenate([desired[name], earlier[name]]).repeat(3, 0) for name in achieved}
    moved = {name: array.repeat(6, 0) for name, array in achieved.items()}
    for name, array in moved.items():
        if array.dtype.kind == "f":
            step = ROUNDING * np.maximum(np.abs(array), np.abs(goals[name])) * np.sign(goals[name] - array)
            array[0::3] -= step[0::3]
            array[2::3] += step[2::3]
    return moved, goals


def _encoded(info: dict[Any, Any]) -> str:
    return json.dumps(info, default=lambda array: {_ARRAY: array.tolist(), "dtype": array.dtype.str})


def _decoded(text: bytes) -> Any:
    return _DECODER.decode(text.decode())


_DECODER = json.JSONDecoder(
    object_hook=lambda found: np.array(found[_ARRAY], found["dtype"])[()] if _ARRAY in found else found
)
