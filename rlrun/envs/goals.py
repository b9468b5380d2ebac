"""What an env of Gymnasium-Robotics' convention says of goals other than its own."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.config.user_code import describe
from rlrun.envs.group import EnvGroup
from rlrun.envs.layers import layers_of_all_copies
from rlrun.envs.spaces.nesting import nested
from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.errors import UsageError
from rlrun.guards.values import ENV_FAILURES, REWARD_LIMIT, as_numbers, summary

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
REWARD = "compute_reward"
TERMINATED = "compute_terminated"
# A method is given whole batches once it has answered so many of them as it answers their single goals.
BATCH_TRIALS = 20
_ROOT = f"obs.{DESIRED}"


class GoalError(UsageError):
    """The env's goals or their methods break the convention. The arguments are the cause and a fix."""

    def __str__(self) -> str:
        return f"With algo.hindsight=true, {' '.join(self.args)}"


class Goals:
    """Calls the methods of a group's first copy, in its process. A batch of goals has the leaves of DESIRED."""

    def __init__(self, envs: EnvGroup) -> None:
        """Refuses an env without goals, and has the group keep its steps' infos."""
        buffer = next(iter(envs.buffers.values()))
        if buffer.spec.agents:
            raise GoalError("the env must have a single agent.", "Leave algo.hindsight out.")
        leaves = list(buffer.spec.observations.leaves.values())
        pairs = _paired(*([leaf for leaf in leaves if leaf.path[:1] == (key,)] for key in (ACHIEVED, DESIRED)))
        if not envs.apply(0, functools.partial(_has_method, REWARD)):
            raise GoalError(
                f"the env needs a method {REWARD}({ACHIEVED}, {DESIRED}, info), and has none.",
                "Define it in the env or in a wrapper, to return the reward that step() would give for those goals.",
            )
        buffer.infos = [{}] * buffer.rows
        self.envs = envs
        self.pairs = {desired.name: achieved.name for achieved, desired in pairs}
        # The space of a goal that is a Dict or a Tuple.
        self._nesting = None if _ROOT in self.pairs else buffer.spec.observation_space[DESIRED]  # type: ignore[index]
        self._dtypes = {two.name: np.result_type(one.space.dtype, two.space.dtype) for one, two in pairs}
        self.trials: dict[str, int | None] = {REWARD: 0, TERMINATED: 0}  # those passed, or None after a failed one
        self.info_keys: set[Any] = set()  # those that the methods have read
        self._absent: set[str] = set()

    def achieved(self, obs: Arrays) -> Arrays:
        """The goals that observations have reached."""
        return {desired: obs[achieved] for desired, achieved in self.pairs.items()}

    def desired(self, obs: Arrays) -> Arrays:
        """The goals that observations ask for."""
        return {name: obs[name] for name in self.pairs}

    def rewards(self, achieved: Arrays, desired: Arrays, infos: Sequence[Any], noting: bool = False) -> np.ndarray:
        """The env's reward for each row. With `noting`, `info_keys` gains the keys that it reads."""
        rewards = self._ask(REWARD, achieved, desired, infos, noting)
        if rewards is None:
            raise GoalError(f"the env's {REWARD}() is not implemented.", "Have it return step()'s reward.")
        return rewards

    def terminated(
        self, achieved: Arrays, desired: Arrays, infos: Sequence[Any], noting: bool = False
    ) -> np.ndarray | None:
        """Whether the env would terminate in each row, or None if it does not say."""
        flags = None if TERMINATED in self._absent else self._ask(TERMINATED, achieved, desired, infos, noting)
        return None if flags is None else flags != 0

    def _ask(self, name: str, achieved: Arrays, desired: Arrays, infos: Sequence[Any], noting: bool) -> Any:
        goals = [{leaf: goal[leaf].astype(kind) for leaf, kind in self._dtypes.items()} for goal in (achieved, desired)]
        passed = None if noting else self.trials[name]
        values, passed, keys = self.envs.apply(0, functools.partial(_answer, name, self._nesting, goals, infos, passed))
        if noting:
            self.info_keys |= keys
        else:
            self.trials[name] = passed
        if values is None:
            self._absent.add(name)
        elif not (usable := np.abs(values) < REWARD_LIMIT).all():
            raise GoalError(
                f"the env's {name}() returned {values[~usable][0]} for {shown(achieved, desired, usable.argmin())}.",
                "Have it give a finite number for any pair of goals, equal ones included.",
            )
        return values


def shown(achieved: Arrays, desired: Arrays, row: Any) -> str:
    """One row's two goals, for a message."""
    texts = (
        ", ".join(np.array2string(array[row], precision=4, threshold=8, max_line_width=999) for array in goal.values())
        for goal in (achieved, desired)
    )
    return f"{ACHIEVED}={next(texts)} and {DESIRED}={next(texts)}"


def _paired(achieved: list[Leaf], desired: list[Leaf]) -> list[tuple[Leaf, Leaf]]:
    if not (achieved and desired):
        raise GoalError(
            f"the observation must be a Dict with the keys {ACHIEVED} and {DESIRED}, and this env's is not.",
            "Add them, take out any wrapper that flattens the observation, or leave algo.hindsight out.",
        )
    forms = [
        [(leaf.path[1:], leaf.shape, leaf.space if leaf.kind == "index" else leaf.kind) for leaf in leaves]
        for leaves in (achieved, desired)
    ]
    if forms[0] != forms[1]:
        first, second = (", ".join(str(leaf.space) for leaf in leaves) for leaves in (achieved, desired))
        raise GoalError(
            f"an {ACHIEVED} takes the place of a {DESIRED}, but their spaces are {first} and {second}.",
            "Give both the same space.",
        )
    return list(zip(achieved, desired, strict=True))


class _NotingInfo(dict[Any, Any]):
    """An info that adds each key that is read to `read`."""

    read: set[Any]
    # Unlike dict's own, these go through __getitem__.
    get = Mapping.get  # type: ignore[assignment]
    items = Mapping.items  # type: ignore[assignment]
    values = Mapping.values  # type: ignore[assignment]
    __contains__ = Mapping.__contains__

    def __getitem__(self, key: Any) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


def _method(name: str, env: Any) -> Any:
    return next((found for layer in layers_of_all_copies(env) if callable(found := getattr(layer, name, None))), None)


def _has_method(name: str, env: Any) -> bool:
    return _method(name, env) is not None


def _answer(
    name: str, space: Any, goals: list[Arrays], infos: Sequence[Any], passed: int | None, env: Any
) -> tuple[np.ndarray | None, int | None, set[Any]]:
    """The method's values, or None if the env lacks it; the trials of batches passed; and the info keys read."""
    read: set[Any] = set()
    method = _method(name, env)
    if method is None:
        return None, passed, read
    batch = None
    if passed is not None:
        with contextlib.suppress(*ENV_FAILURES):
            batch = _as_batch(method, space, goals, infos)
        if batch is not None and passed == BATCH_TRIALS:
            return batch, passed, read
    infos = list(map(_NotingInfo, infos))
    for info in infos:
        info.read = read
    try:
        values = _one_by_one(method, space, goals, infos)
    except NotImplementedError:
        return None, passed, read
    except ENV_FAILURES as error:
        try:  # it may take nothing but batches
            values = _as_batch(method, space, goals, infos)
        except ENV_FAILURES:
            hint = f"It is called as {name}({ACHIEVED}, {DESIRED}, info), with an info's numbers, texts and arrays."
            raise GoalError(f"the env's {name}() failed with {describe(error)}.", hint) from None
    if passed is not None and len(infos) > 1:
        passed = passed + 1 if batch is not None and np.allclose(batch, values, 1e-4, 0) else None
    return values, passed, read


def _as_batch(method: Callable[..., Any], space: Any, goals: list[Arrays], infos: Sequence[Any]) -> np.ndarray:
    copies = ({leaf: array.copy() for leaf, array in goal.items()} for goal in goals)  # it may work in place
    return _numbers(method(*(nested(space, _ROOT, goal) for goal in copies), np.array(infos, object)), len(infos))


def _one_by_one(method: Callable[..., Any], space: Any, goals: list[Arrays], infos: Sequence[Any]) -> np.ndarray:
    return _numbers(list(map(method, *(_singly(space, goal) for goal in goals), infos)), len(infos))


def _singly(space: Any, goals: Arrays) -> list[Any]:
    """Each goal as the env's observations hold it. A Discrete one is an int."""
    columns = [list(array.copy()) if array.ndim > 1 else array.tolist() for array in goals.values()]
    if space is None:
        return columns[0]
    return [nested(space, _ROOT, dict(zip(goals, row, strict=True))) for row in zip(*columns, strict=True)]


def _numbers(result: Any, count: int) -> np.ndarray:
    values = as_numbers(result)
    if values.size != count or values.dtype.kind not in "biuf":
        raise TypeError(f"it returned {summary(result[0] if isinstance(result, list) else result)}, not a number")
    return values.astype(np.float64).reshape(count)
