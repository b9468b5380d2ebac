"""Building solutions to a batched problem with a policy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.collect import problem_calls
from rlrun.envs.problem import Problem
from rlrun.guards.outputs import output_record
from rlrun.guards.records import EnvError, Fault
from rlrun.guards.values import OBSERVATION_LIMIT, REWARD_LIMIT, check_numbers
from rlrun.models.policy import Policy, Tensors

NODES = "obs.nodes"
SAMPLES = 128  # solutions per instance in the `sample` mode
# Solutions × nodes decoded at once, which bounds the memory of an evaluation.
CHUNK_ELEMENTS = 250_000
# No solution needs more choices than this many for each node.
MAX_STEPS_PER_NODE = 20


class Step(NamedTuple):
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
    nodes: Tensor,
    starts: int,
    first: Tensor | None,
    rng: torch.Generator | None,
    known: Tensors | None = None,
) -> Iterator[Step]:
    """Solve each instance `starts` times, greedily without `rng`. `first` [B, S] forces the first choice.

    `known` holds any further inputs of the policy's `encode`.
    """
    _check(nodes, NODES, OBSERVATION_LIMIT, "obs", 0)
    memory = policy.encode({NODES: nodes.float(), **(known or {})})
    state = problem_calls.start(problem, nodes, starts)
    valid = nodes.new_ones((len(nodes), starts), dtype=torch.bool)
    for time in range(MAX_STEPS_PER_NODE * nodes.shape[1]):
        obs = problem_calls.observe(problem, state, (len(nodes), starts, nodes.shape[1]))
        mask = obs["obs.action_mask"].bool()
        distribution, values, _ = policy.decide(memory, obs, mask)
        noise = None if rng is None else _gumbel(mask, rng)
        actions = distribution.sample(noise) if time or first is None else first.unsqueeze(-1)
        log_probs = distribution.log_prob(actions)
        values = torch.zeros_like(log_probs) if values is None else values
        state, rewards, done = problem_calls.step(problem, state, actions.squeeze(-1))
        step = Step(obs, mask, actions, log_probs, values, torch.where(valid, rewards, 0), valid)
        sound = (log_probs + values).isfinite() & (step.rewards.abs() < REWARD_LIMIT) & mask.gather(-1, actions)[..., 0]
        if not (sound | ~valid).all():
            raise _fault(policy, nodes, step, time)
        yield step
        valid = valid & ~done
        if not valid.any():
            return
    error = EnvError(
        "episode_too_long",
        f"a solution is not complete after {MAX_STEPS_PER_NODE} choices for each node.",
        "Make the problem's step() report `done`, and mask nodes that bring no progress.",
    )
    raise Fault(error.record())


def first_choices(problem: Problem, nodes: Tensor, starts: int | None, rng: torch.Generator | None) -> Tensor:
    """[B, S] different legal first nodes, at random with `rng`; all of them if `starts` is None."""
    obs = problem_calls.observe(problem, problem_calls.start(problem, nodes, 1), (len(nodes), 1, nodes.shape[1]))
    legal = obs["obs.action_mask"][:, 0].bool()
    counts = legal.sum(-1, keepdim=True).clamp(min=1)
    scores = legal.float() if rng is None else legal + torch.rand(legal.shape, generator=rng, device=legal.device) / 2
    order = scores.argsort(dim=-1, descending=True, stable=True)
    return order.gather(1, torch.arange(starts or int(counts.max()), device=legal.device) % counts)


class Solutions(NamedTuple):
    returns: np.ndarray  # [B, K]
    actions: np.ndarray  # [B, K, T], padded with -1

    def best(self) -> tuple[np.ndarray, list[list[int]]]:
        chosen = self.returns.argmax(1)
        rows = self.actions[np.arange(len(chosen)), chosen]
        return self.returns.max(1), [row[row >= 0].tolist() for row in rows]


def decode(
    policy: Policy,
    problem: Problem,
    nodes: Tensor,
    mode: str,
    rng: torch.Generator,
    most: int | None = None,
    known: Tensors | None = None,
) -> Solutions:
    """Every solution that a decode mode builds for each of a few instances; `most` for each symmetry."""
    returns, actions = [], []
    with problem_calls.calling("symmetries"):
        versions = problem.symmetries(nodes) if mode == "augment" else [nodes]
    for version in versions:
        first, starts = None, min(SAMPLES, most or SAMPLES) if mode == "sample" else 1
        if mode in ("multistart", "augment"):
            first = first_choices(problem, version, None, None)
            if most and first.shape[1] > most:
                first = first_choices(problem, version, most, rng)
            starts = first.shape[1]
        total, chosen = torch.zeros((), dtype=torch.float64), []
        for step in unroll(policy, problem, version, starts, first, rng if mode == "sample" else None, known):
            total = total + step.rewards.double()
            chosen.append(torch.where(step.valid, step.actions.squeeze(-1), -1))
        returns.append(total.cpu().numpy())
        actions.append(torch.stack(chosen, -1).cpu().numpy())
    longest = max(a.shape[-1] for a in actions)
    padded = [np.pad(a, ((0, 0), (0, 0), (0, longest - a.shape[-1])), constant_values=-1) for a in actions]
    return Solutions(np.concatenate(returns, 1), np.concatenate(padded, 1))


def best_solutions(
    policy: Policy, problem: Problem, instances: np.ndarray, mode: str, seed: int
) -> tuple[np.ndarray, list[list[int]]]:
    """The best return and solution for each of any number of instances [count, N, F]."""
    device = next(policy.parameters()).device
    rng = torch.Generator(device).manual_seed(seed)
    size = instances.shape[1]
    chunk = max(1, CHUNK_ELEMENTS // (size * max(size, SAMPLES if mode == "sample" else 64)))
    returns, solutions = [], []
    for start in range(0, len(instances), chunk):
        nodes = torch.as_tensor(instances[start : start + chunk], dtype=torch.float32, device=device)
        best, chosen = decode(policy, problem, nodes, mode, rng).best()
        returns.append(best)
        solutions += chosen
    return np.concatenate(returns), solutions


def _gumbel(like: Tensor, rng: torch.Generator) -> Tensor:
    uniform = torch.rand(like.shape, generator=rng, device=like.device).clamp_(min=1e-20)
    return uniform.log_().neg_().log_().neg_()


def _check(values: Tensor, name: str, limit: float, kind: str, time: int) -> None:
    bad = ~(values.abs() < limit).reshape(len(values), -1).all(1)
    for instance in bad.nonzero()[:1, 0].tolist():
        try:
            check_numbers(values[instance].cpu().numpy(), name, limit, kind)
        except EnvError as error:
            record = error.record()
            record.env_index, record.env_step = instance, time
            raise Fault(record) from None


def _fault(policy: Policy, nodes: Tensor, step: Step, time: int) -> Fault:
    """The first cause of an unsound step: the problem's observation or mask, the model, or the reward."""
    for name, values in step.obs.items():
        _check(values.float(), name, OBSERVATION_LIMIT, "obs", time)
    stuck = step.valid & ~step.mask.any(-1)
    broken = step.valid & ~(step.log_probs + step.values).isfinite()
    if not (stuck.any() or broken.any()):
        _check(step.rewards, "reward", REWARD_LIMIT, "reward", time + 1)
    instance, start = (stuck if stuck.any() else broken).nonzero()[0].tolist()
    obs = {name: value[instance, start, None].cpu().numpy() for name, value in step.obs.items()}
    if stuck.any():
        try:
            policy.spec.actions.read_mask(obs["obs.action_mask"][0])
        except EnvError as error:
            record, evidence = error.record(), {}
    else:
        field, values = (
            ("value", step.values) if step.log_probs[instance, start].isfinite() else ("action", step.log_probs)
        )
        record = output_record(policy, field, values[instance, start].item(), None)
        obs[NODES] = nodes[instance, None].float().cpu().numpy()
        evidence = policy.evidence(obs=obs, mask=obs["obs.action_mask"].astype(bool))
    record.env_index, record.env_step = instance, time
    return Fault(record, evidence)
