"""Calling a batched problem, which may be the user's own: whatever goes wrong becomes a Fault."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlrun.config.user_code import describe
from rlrun.envs.problem import Problem
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.records import EnvError, Fault
from rlrun.models.policy import Tensors

OBSERVED = ("action_mask", "current", "first", "context")
SIZES = "B is the number of instances, S of solutions for each, and N of nodes."


@contextlib.contextmanager
def calling(method: str) -> Iterator[None]:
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


def generate(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    with calling("generate"):
        nodes = np.asarray(problem.generate(count, rng), np.float32)
        if nodes.ndim != 3 or len(nodes) != count:
            raise _misshapen("generate", "nodes", nodes, f"[count, N, F] with count = {count}")
    return nodes


def start(problem: Problem, nodes: Tensor, starts: int) -> Any:
    with calling("start"):
        return problem.start(nodes, starts)


def observe(problem: Problem, state: Any, shape: tuple[int, int, int]) -> Tensors:
    """The observation by leaf name. `shape` is B, S and N."""
    with calling("observe"):
        obs = problem.observe(state)
        for name in obs.keys() - set(OBSERVED):
            message = f"observe() gave {name}, but may give only {', '.join(OBSERVED)}."
            raise EnvError("problem_contract", message, f"Move it into context.{did_you_mean(name, OBSERVED)}")
        _expect("observe", "action_mask", obs.get("action_mask"), shape, "B, S, N")
        for name in obs.keys() & {"current", "first"}:
            _expect("observe", name, obs[name], shape[:2], "B, S")
        context = obs.get("context")
        if "context" in obs and not (isinstance(context, Tensor) and context.shape[:-1] == shape[:2]):
            raise _misshapen("observe", "context", context, f"a tensor [B, S, C] = [{shape[0]}, {shape[1]}, C]")
    # EnvGroup, since a rollout keeps them and the problem may write to its own again.
    return {f"obs.{k}": v.to(torch.float32 if v.is_floating_point() else v.dtype, copy=True) for k, v in obs.items()}


def step(problem: Problem, state: Any, action: Tensor) -> tuple[Any, Tensor, Tensor]:
    with calling("step"):
        state, rewards, done = problem.step(state, action.clone())
        _expect("step", "reward", rewards, action.shape, "B, S")
        _expect("step", "done", done, action.shape, "B, S")
    return state, rewards.float(), done.bool()


def problem_spec(problem: Problem) -> PolicySpec:
    """The spaces of one decision."""
    nodes = generate(problem, 1, np.random.default_rng(0))
    count = nodes.shape[1]
    declared: dict[str, spaces.Space[Any]] = {"nodes": problem.node_space(nodes)}
    for leaf, value in observe(problem, start(problem, torch.as_tensor(nodes), 1), (1, 1, count)).items():
        name = leaf.removeprefix("obs.")
        if name == "action_mask":
            declared[name] = spaces.MultiBinary(count)
        elif name == "context":
            declared[name] = spaces.Box(-np.inf, np.inf, (value.shape[-1],), np.float32)
        else:
            declared[name] = spaces.Discrete(count + 1, start=-1)
    return PolicySpec(spaces.Dict(declared), spaces.Discrete(count), batched=True, coordinates=problem.coordinates)


def _expect(method: str, name: str, value: Any, shape: tuple[int, ...], letters: str) -> None:
    if not (isinstance(value, Tensor) and value.shape == shape):
        raise _misshapen(method, name, value, f"a tensor [{letters}] = {list(shape)}")


def _misshapen(method: str, name: str, value: Any, wanted: str) -> EnvError:
    given = f"{type(value).__name__} {list(value.shape)}" if hasattr(value, "shape") else repr(value)[:40]
    return EnvError("problem_contract", f"{method}() gave {name} as {given}, not {wanted}.", SIZES, field=name)
