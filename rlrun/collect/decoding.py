"""Building solutions to a batched problem with a policy."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.collect import problem_calls
from rlrun.collect.problem_calls import (
    MAX_STEPS_PER_NODE,
    InstanceGroup,
    attach_replay_data,
    check_observation,
    check_rewards,
    too_long,
)
from rlrun.envs.instances import Instances, as_tensors, by_key, by_leaf, extent, mapped, taken
from rlrun.envs.problem import Problem
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.guards.layers import output_record
from rlrun.guards.values import OBSERVATION_LIMIT, REWARD_LIMIT
from rlrun.models.policy import Policy, Tensors

SAMPLES = 128  # solutions per instance in the `sample` mode
# Solutions × nodes decoded at once, which bounds the memory of an evaluation.
CHUNK_ELEMENTS = 250_000


class DecodingStep(NamedTuple):
    """One choice for every solution, as [B, S, ...]."""

    obs: Tensors
    mask: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Tensor
    valid: Tensor  # the solution was still in progress


@torch.no_grad()
def unroll(
    policy: Policy,
    problem: Problem,
    instances: Instances,
    starts: int,
    first: Tensor | None,
    rng: torch.Generator | None,
    known: Tensors | None = None,
) -> Iterator[DecodingStep]:
    """Solve each instance `starts` times, greedily without `rng`. `first` [B, S] forces the first choice.

    `known` holds any further inputs of the policy's `encode`.
    """
    count, size = extent(instances)
    if size != policy.spec.actions.num_choices and not policy.any_size:
        raise UsageError(
            f"The problem's instances have {policy.spec.actions.num_choices} and {size} nodes, but this model fits "
            "one size only. Use model=graph_attn."
        )
    static = {name: value.float() for name, value in by_leaf(instances).items()}
    chosen: list[Tensor] = []
    with attach_replay_data(problem, lambda: _evidence(instances, starts, chosen)):
        memory = policy.encode(static | (known or {}))
        state = problem_calls.start(problem, instances, starts)
        valid = next(iter(static.values())).new_ones((count, starts), dtype=torch.bool)
        for time in range(MAX_STEPS_PER_NODE * size):
            obs = _observe(problem, state, instances, starts)
            mask = obs["obs.action_mask"].bool()
            distribution, values, _ = policy.decide(memory, obs, mask)
            noise = None if rng is None else _gumbel(mask, rng)
            actions = distribution.sample(noise) if time or first is None else first.unsqueeze(-1)
            log_probs = distribution.log_prob(actions)
            values = torch.zeros_like(log_probs) if values is None else values
            chosen.append(actions.squeeze(-1))
            state, rewards, done = problem_calls.step(problem, state, chosen[-1])
            step = DecodingStep(obs, mask, actions, log_probs, values, torch.where(valid, rewards, 0), valid)
            sound = (log_probs + values).isfinite() & (step.rewards.abs() < REWARD_LIMIT)
            if not (sound & mask.gather(-1, actions)[..., 0] | ~valid).all():
                raise _fault(policy, static, step, time)
            yield step
            valid = valid & ~done
            if not valid.any():
                return
        raise too_long()


def _observe(problem: Problem, state: Any, instances: Instances, starts: int) -> Tensors:
    """Padding is never a choice while a real node is one."""
    count, size = extent(instances)
    obs = problem_calls.observe(problem, state, (count, starts, size))
    real = by_key(instances).get("node_mask")
    if real is not None:
        mask = obs["obs.action_mask"].bool()
        legal = mask & real.unsqueeze(1)
        obs["obs.action_mask"] = torch.where(legal.any(-1, keepdim=True), legal, mask)
    return obs


def _evidence(instances: Instances, starts: int, chosen: Sequence[Tensor]) -> dict[str, Any]:
    arrays = mapped(lambda value: value.cpu().numpy(), instances)
    return {"instances": arrays, "starts": starts, "actions": [action.cpu().numpy() for action in chosen]}


def first_choices(problem: Problem, instances: Instances, starts: int | None, rng: torch.Generator | None) -> Tensor:
    """[B, S] different legal first nodes, at random with `rng`; all of them if `starts` is None."""
    with attach_replay_data(problem, lambda: _evidence(instances, 1, ())):
        obs = _observe(problem, problem_calls.start(problem, instances, 1), instances, 1)
    legal = obs["obs.action_mask"][:, 0].bool()
    counts = legal.sum(-1, keepdim=True).clamp(min=1)
    scores = legal.float() if rng is None else legal + torch.rand(legal.shape, generator=rng, device=legal.device) / 2
    order = scores.argsort(dim=-1, descending=True, stable=True)
    return order.gather(1, torch.arange(starts or int(counts.max()), device=legal.device) % counts)


class Solutions(NamedTuple):
    """K solutions for each of B instances."""

    returns: np.ndarray  # [B, K]
    actions: np.ndarray  # [B, K, T], padded with -1

    def best(self) -> tuple[np.ndarray, list[list[int]]]:
        """The best solution of each instance."""
        chosen = self.returns.argmax(1)
        rows = self.actions[np.arange(len(chosen)), chosen]
        return self.returns.max(1), [row[row >= 0].tolist() for row in rows]


def decode(
    policy: Policy,
    problem: Problem,
    instances: Instances,
    mode: str,
    rng: torch.Generator,
    most: int | None = None,
    known: Tensors | None = None,
) -> Solutions:
    """Every solution that a decode mode builds for each of a few instances; `most` for each symmetry."""
    returns = []
    actions = []
    with problem_calls.calling("symmetries"):
        versions = problem.symmetries(instances) if mode == "augment" else [instances]
    for version in versions:
        first = None
        starts = min(SAMPLES, most or SAMPLES) if mode == "sample" else 1
        if mode in ("multistart", "augment"):
            first = first_choices(problem, version, None, None)
            if most and first.shape[1] > most:
                first = first_choices(problem, version, most, rng)
            starts = first.shape[1]
        total = torch.zeros((), dtype=torch.float64)
        chosen = []
        for step in unroll(policy, problem, version, starts, first, rng if mode == "sample" else None, known):
            total = total + step.rewards.double()
            chosen.append(torch.where(step.valid, step.actions.squeeze(-1), -1))
        returns.append(total.cpu().numpy())
        actions.append(torch.stack(chosen, -1).cpu().numpy())
    longest = max(a.shape[-1] for a in actions)
    padded = [np.pad(a, ((0, 0), (0, 0), (0, longest - a.shape[-1])), constant_values=-1) for a in actions]
    return Solutions(np.concatenate(returns, 1), np.concatenate(padded, 1))


def best_solutions(
    policy: Policy, problem: Problem, instances: Instances, mode: str, seed: int
) -> tuple[np.ndarray, list[list[int]]]:
    """The best return and solution for each of any number of instances of one size."""
    device = next(policy.parameters()).device
    rng = torch.Generator(device).manual_seed(seed)
    count, size = extent(instances)
    chunk = max(1, CHUNK_ELEMENTS // (size * max(size, SAMPLES if mode == "sample" else 64)))
    returns = []
    solutions = []
    for start in range(0, count, chunk):
        part = as_tensors(taken(instances, slice(start, start + chunk)), device)
        best, chosen = decode(policy, problem, part, mode, rng).best()
        returns.append(best)
        solutions += chosen
    return np.concatenate(returns), solutions


def best_returns(policy: Policy, groups: Sequence[InstanceGroup], mode: str, seed: int) -> np.ndarray:
    """The best return for each instance of any size, in the order of their places."""
    returns = [best_solutions(policy, group.problem, group.instances, mode, seed)[0] for group in groups]
    return np.concatenate(returns)[np.concatenate([group.places for group in groups]).argsort()]


def _gumbel(like: Tensor, rng: torch.Generator) -> Tensor:
    uniform = torch.rand(like.shape, generator=rng, device=like.device).clamp_(min=1e-20)
    return uniform.log_().neg_().log_().neg_()


def _fault(policy: Policy, static: Tensors, step: DecodingStep, time: int) -> Fault:
    """The first cause of an unsound step: the instance, the observation or mask, the model, or the reward."""
    for name, values in static.items():
        problem_calls.check_rows(values.cpu().numpy(), name, OBSERVATION_LIMIT, "obs", 0)
    check_observation(step.obs, step.valid, time)
    broken = step.valid & ~(step.log_probs + step.values).isfinite()
    if not broken.any():
        check_rewards(step.rewards, time)
    instance, start = broken.nonzero()[0].tolist()
    field, values = ("value", step.values) if step.log_probs[instance, start].isfinite() else ("action", step.log_probs)
    record = output_record(policy, field, values[instance, start].item(), None)
    record.env_index = instance
    record.env_step = time
    obs = {name: value[instance, start, None].cpu().numpy() for name, value in step.obs.items()}
    obs |= {name: value[instance, None].cpu().numpy() for name, value in static.items()}
    return Fault(record, policy.evidence(obs=obs, mask=obs["obs.action_mask"].astype(bool)))
