"""Calling a batched problem, which may be the user's own: whatever goes wrong becomes a Fault."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlrun.config.user_code import describe
from rlrun.envs.instances import FLAGS, SHAPES, Instances, as_tensors, by_key, by_leaf, checked, extent, mapped, stacked
from rlrun.envs.problem import Problem
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import EnvError, Fault
from rlrun.guards.values import OBSERVATION_LIMIT, REWARD_LIMIT, check_numbers
from rlrun.models.policy import Tensors

OBSERVED = ("action_mask", "current", "first", "context", "node_context")
SIZES = "B is the number of instances, S of solutions for each, and N of nodes."
EVIDENCE = "problem"  # the key of a fault's evidence, from which `rlrun explain` calls the problem again


class InstanceGroup(NamedTuple):
    """Instances of one size, and the problem that solves them."""

    problem: Problem
    instances: Instances
    places: np.ndarray  # [B]: where each stands among all that were asked for


@contextlib.contextmanager
def calling(method: str) -> Iterator[None]:
    """Turn whatever a problem's `method` raises into a Fault."""
    try:
        yield
    except (UsageError, Fault):
        raise
    except EnvError as error:
        raise Fault(error.record()) from error
    except Exception as error:
        message = f"the problem's {method}() raised {describe(error)}."
        details = "".join(traceback.format_exception(error))
        hint = "Fix it at the last line of the traceback."
        raise Fault(EnvError("env_raised", message, hint, details).record()) from error


@contextlib.contextmanager
def attach_replay_data(problem: Problem, evidence: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Gives the problem's faults what replays them."""
    try:
        yield
    except Fault as fault:
        if fault.record.source == "env" and not fault.evidence:
            fault.evidence = {EVIDENCE: {"num_nodes": getattr(problem, "num_nodes", None), **evidence()}}
        raise


def instances_from(
    problem: Problem, method: str, count: int, rng: np.random.Generator | None = None
) -> list[InstanceGroup]:
    """What `generate`, `validation_set` or `test_set` gives, by size."""
    state = rng and rng.bit_generator.state
    with attach_replay_data(problem, lambda: {"method": method, "count": count, "rng": state}), calling(method):
        given = getattr(problem, method)(count, *[rng] if rng else [])
        try:
            groups = by_size(problem, given) if isinstance(given, list | tuple) else [_whole(problem, given)]
        except ValueError as error:
            hint = "Return an array [count, N, F], a dict of arrays, or a list of single instances."
            raise EnvError("problem_contract", f"{method}() gave {error}", hint, field="nodes") from None
        found = sum(len(group.places) for group in groups)
        # A fixed set may be smaller than what was asked for.
        if not found or (rng and found != count):
            raise EnvError("problem_contract", f"{method}() gave {found} instances, not {count}.", SIZES, field="nodes")
    return groups


def generate(problem: Problem, count: int, rng: np.random.Generator) -> list[InstanceGroup]:
    """Random instances, checked and grouped by size."""
    return instances_from(problem, "generate", count, rng)


def _whole(problem: Problem, given: Any) -> InstanceGroup:
    instances = checked(given)
    for name, values in by_leaf(instances).items():
        check_rows(values, name, OBSERVATION_LIMIT, "obs", 0)
    return InstanceGroup(problem, instances, np.arange(extent(instances)[0]))


def by_size(problem: Problem, singles: Sequence[Instances]) -> list[InstanceGroup]:
    """Instances without a batch axis, stacked with those of their size."""
    places: dict[int, list[int]] = {}
    for place, single in enumerate(singles):
        places.setdefault(len(next(iter(by_key(single).values()))), []).append(place)
    return [
        _whole(problem, stacked([singles[place] for place in alike]))._replace(places=np.array(alike))
        for alike in places.values()
    ]


def check_rows(values: np.ndarray, name: str, limit: float, kind: str, time: int) -> None:
    """Raises a Fault that names the first instance whose `values` [B, ...] are not finite, or are too large."""
    bad = ~(np.abs(values) < limit).reshape(len(values), -1).all(1)
    for instance in np.flatnonzero(bad)[:1].tolist():
        try:
            check_numbers(values[instance], name, limit, kind)
        except EnvError as error:
            record = error.record()
            record.env_index = instance
            record.env_step = time
            raise Fault(record) from None


def start(problem: Problem, instances: Instances, starts: int) -> Any:
    """The problem's state before any choice."""
    with calling("start"):
        return problem.start(mapped(lambda value: value, instances), starts)


def observe(problem: Problem, state: Any, shape: tuple[int, int, int]) -> Tensors:
    """The observation by leaf name. `shape` is B, S and N."""
    with calling("observe"):
        obs = problem.observe(state)
        for name in obs.keys() - set(OBSERVED):
            message = f"observe() gave {name}, but may give only {', '.join(OBSERVED)}."
            hint = f"Move it into context.{did_you_mean(name, OBSERVED)}"
            if name in SHAPES:
                hint = f"It is part of the instance: let generate() return a dict that holds {name} [{SHAPES[name]}]."
            raise EnvError("problem_contract", message, hint)
        _expect("observe", "action_mask", obs.get("action_mask"), shape, "B, S, N")
        for name in obs.keys() & {"current", "first"}:
            _expect("observe", name, obs[name], shape[:2], "B, S")
        for name, letters, first in (("context", "B, S", shape[:2]), ("node_context", "B, S, N", shape)):
            if name in obs and not (isinstance(obs[name], Tensor) and obs[name].shape[:-1] == first):
                wanted = f"a tensor [{letters}, C] = [{', '.join(map(str, first))}, C]"
                raise _misshapen("observe", name, obs[name], wanted)
    # Copies, since a rollout keeps them and the problem may write to its own again.
    return {f"obs.{k}": v.to(torch.float32 if v.is_floating_point() else v.dtype, copy=True) for k, v in obs.items()}


def step(problem: Problem, state: Any, action: Tensor) -> tuple[Any, Tensor, Tensor]:
    """The next state, the rewards and which solutions are done, with their shapes checked."""
    with calling("step"):
        state, rewards, done = problem.step(state, action.clone())
        _expect("step", "reward", rewards, action.shape, "B, S")
        _expect("step", "done", done, action.shape, "B, S")
    return state, rewards.float(), done.bool()


def problem_spec(problem: Problem, example: Instances | None = None) -> PolicySpec:
    """The spaces of one decision, on an `example` of one instance or on a generated one."""
    instances = generate(problem, 1, np.random.default_rng(0))[0].instances if example is None else example
    count = extent(instances)[1]
    declared: dict[str, spaces.Space[Any]] = {}
    for key, array in by_key(instances).items():
        if key == "nodes":
            declared[key] = problem.node_space(array)
        else:
            low, high = (0.0, 1.0) if key in FLAGS else (-np.inf, np.inf)
            declared[key] = spaces.Box(low, high, array.shape[1:], np.float32)
    with attach_replay_data(problem, lambda: {"instances": instances, "starts": 1, "actions": []}):
        obs = observe(problem, start(problem, as_tensors(instances), 1), (1, 1, count))
    for leaf, value in obs.items():
        name = leaf.removeprefix("obs.")
        if name == "action_mask":
            declared[name] = spaces.MultiBinary(count)
        elif name in ("context", "node_context"):
            declared[name] = spaces.Box(-np.inf, np.inf, tuple(value.shape[2:]), np.float32)
        else:
            declared[name] = spaces.Discrete(count + 1, start=-1)
    return PolicySpec(spaces.Dict(declared), spaces.Discrete(count), batched=True, coordinates=problem.coordinates)


def _expect(method: str, name: str, value: Any, shape: tuple[int, ...], letters: str) -> None:
    if not (isinstance(value, Tensor) and value.shape == shape):
        raise _misshapen(method, name, value, f"a tensor [{letters}] = {list(shape)}")


def _misshapen(method: str, name: str, value: Any, wanted: str) -> EnvError:
    given = f"{type(value).__name__} {list(value.shape)}" if hasattr(value, "shape") else repr(value)[:40]
    return EnvError("problem_contract", f"{method}() gave {name} as {given}, not {wanted}.", SIZES, field=name)


# No solution needs more choices than this many for each node.
MAX_STEPS_PER_NODE = 20


def check_observation(obs: Tensors, valid: Tensor, time: int) -> None:
    """Raises for a number that is not finite, or a solution in progress that has no legal action."""
    for name, values in obs.items():
        check_rows(values.float().cpu().numpy(), name, OBSERVATION_LIMIT, "obs", time)
    mask = obs["obs.action_mask"].bool()
    for instance, _ in (valid & ~mask.any(-1)).nonzero()[:1].tolist():
        try:
            ActionLayout(spaces.Discrete(mask.shape[-1])).read_mask(np.zeros(mask.shape[-1], bool))
        except EnvError as error:
            record = error.record()
            record.env_index = instance
            record.env_step = time
            raise Fault(record) from None


def check_rewards(rewards: Tensor, time: int) -> None:
    """Raises for a reward that is not finite, or too large."""
    check_rows(rewards.cpu().numpy(), "reward", REWARD_LIMIT, "reward", time + 1)


def too_long() -> Fault:
    """The fault of a solution that never completes."""
    error = EnvError(
        "episode_too_long",
        f"a solution is not complete after {MAX_STEPS_PER_NODE} choices for each node.",
        "Make the problem's step() report `done`, and mask nodes that bring no progress.",
    )
    return Fault(error.record())
