"""Reproducing the fault of a batched problem: the same call again, or the same choices on the same instances."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlrun.algos.ranks import Ranks
from rlrun.collect import problem_calls
from rlrun.collect.problem_calls import MAX_STEPS_PER_NODE, check_observation, check_rewards, too_long
from rlrun.config.schema import Config
from rlrun.envs.instances import as_tensors, extent
from rlrun.envs.problem import Problem
from rlrun.guards.records import Fault, Record
from rlrun.training.tasks.problem import ProblemTask


def replay_problem(config: Config, record: Record, evidence: Mapping[str, Any]) -> tuple[bool, str]:
    """Whether the fault came again, and what was found."""
    if "method" in evidence:
        how, again = f"called {evidence['method']}() as before", _call
    else:
        count, steps = extent(evidence["instances"])[0], len(evidence["actions"])
        how, again = f"given the same {count:,} instances and their {steps:,} choices", _solve
    try:
        task = ProblemTask(config, Ranks(), lambda _: None)
        again(task.problem if evidence["num_nodes"] is None else task.problem_of(evidence["num_nodes"]), evidence)
    except Fault as fault:
        found = fault.record
        same = all(getattr(found, name) == getattr(record, name) for name in ("code", "field", "env_index", "env_step"))
        where = "" if found.env_index is None else f" in instance {found.env_index:,}, at step {found.env_step:,}"
        return (
            same,
            f"In a fresh problem, {how}, {'the same' if same else 'another'} fault came{where}: {found.message}",
        )
    return False, (
        f"In a fresh problem, {how}, nothing went wrong. Unless you have fixed it, the fault hangs on something "
        "else: randomness that does not come from generate()'s rng, or state kept in the problem itself."
    )


def _call(problem: Problem, evidence: Mapping[str, Any]) -> None:
    rng = None
    if evidence["rng"]:
        rng = np.random.default_rng()
        rng.bit_generator.state = evidence["rng"]
    problem_calls.instances_from(problem, evidence["method"], evidence["count"], rng)


def _solve(problem: Problem, evidence: Mapping[str, Any]) -> None:
    instances, starts, actions = as_tensors(evidence["instances"]), evidence["starts"], evidence["actions"]
    count, size = extent(instances)
    state = problem_calls.start(problem, instances, starts)
    valid = torch.ones((count, starts), dtype=torch.bool)
    for time, action in enumerate(actions):
        obs = problem_calls.observe(problem, state, (count, starts, size))
        state, rewards, done = problem_calls.step(problem, state, torch.as_tensor(action))
        if time == len(actions) - 1:  # the run got past the others
            check_observation(obs, valid, time)
            check_rewards(torch.where(valid, rewards, 0), time)
        valid = valid & ~done
        if not valid.any():
            return
    if len(actions) == MAX_STEPS_PER_NODE * size:
        raise too_long()
    problem_calls.observe(problem, state, (count, starts, size))
