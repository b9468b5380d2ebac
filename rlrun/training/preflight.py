"""The checks and experiments on a run's env and model. They use their own envs, policy copies and random streams."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlrun.algos.dqn import Dqn
from rlrun.algos.learner import Learner
from rlrun.algos.ranks import Ranks
from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch, Rollout, Targets, make_batch
from rlrun.config.schema import Config
from rlrun.diagnosis.env_checks import action_bounds, run_env_experiments
from rlrun.diagnosis.lab import LEAST_STEPS, Lab
from rlrun.diagnosis.model_checks import run_model_experiments
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.layers import blame_kept_state, gradient_records, layer_records, optimizer_records
from rlrun.guards.values import element_name
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.assembly.policies import build_policy
from rlrun.training.module import RLModule
from rlrun.training.tasks.task import Task

TRAINING_STEPS = 16
THOROUGH_STEPS = 512
PROBE_SECONDS = 3.0
# Of the experiments on the env.
SECONDS = 1.0
THOROUGH_SECONDS = 2.0
MOST_STEPS = 1_200
SHARE_OF_RUN = 1 / 40
# A copy that takes longer than this many times the experiments' seconds to build is not built again for them.
SLOW_START = 5
# A shorter run does not pay for one more process.
PROCESS_STEPS = 2_000


def preflight(task: Task, module: RLModule, thorough: bool) -> dict[str, dict[str, Any]]:
    """Raises a Fault, or warns. Only a `thorough` check stops at a bad gradient, which training would skip.

    Returns what the experiments on the env have noted of each policy.
    """
    config = task.config
    for spec in task.specs.values():
        for record in action_bounds(spec):
            task.warn(record)
    facts, step_seconds = _experiment_on_env(task, thorough)
    affordable = int(np.clip(PROBE_SECONDS / max(step_seconds, 1e-6), TRAINING_STEPS, THOROUGH_STEPS))
    twins: dict[str, TorchActor] = {}
    try:
        with own_globals(derive_seed(config.seed, "check")):
            for name, learner in module.learners.items():
                if config.model.has_twin:
                    twins[name] = twin_of(config, name, learner)
                    _try_shapes(twins[name])
                for updater in learner.updaters:
                    for record in optimizer_records(updater.stepper, learner.policy.spec.who):
                        task.warn(record)
            rollouts = task.probe(twins, affordable if thorough else TRAINING_STEPS) if twins else {}
            for name, rollout in rollouts.items():
                if twins[name].policy.is_blind:  # the checks would see nothing in zeros
                    twins[name].policy.observe(rollout.observations(), Ranks().all_reduce_sum)
                for record in _review(twins[name], rollout, thorough):
                    task.warn(record)
                if config.model.is_users and rollout.valid.any():
                    batch = make_batch(rollout, Targets(rollout.rewards))
                    trained = [updater.module for updater in module.learners[name].updaters]
                    q_values = isinstance(module.algorithm(name), Dqn)
                    run_model_experiments(twins[name], batch, q_values, trained, task.warn)
    except Fault as fault:
        for twin in twins.values() if fault.record.code == "model_raised" else ():
            blame_kept_state(twin.policy.network, fault.record)
        fault.record.phase = "check"
        raise
    return {name: {"agents": list(spec.agents)} | facts.get(name, {}) for name, spec in task.specs.items()}


def _try_shapes(actor: TorchActor) -> None:
    """Batch sizes that differ from each other and from the outputs' width, so that no wrong shape fits by luck."""
    spec = actor.policy.spec
    for rows in (5 if spec.actions.num_outputs != 5 else 6, 1):
        obs = actor.policy.blank(rows)
        for name in obs.keys() & {"obs.action_mask", "obs.node_mask"}:
            obs[name][:] = 1
        try:
            actor.act(obs, None, None)
        except Fault as fault:
            # Zeros are no real observation: whatever else they break is left to the real ones.
            if fault.record.code == "output_shape":
                fault.evidence = actor.policy.evidence(obs=obs, mask=None)
                raise


def _review(actor: TorchActor, rollout: Rollout, thorough: bool) -> Iterator[Diagnostic]:
    if not rollout.valid.any():
        return
    policy = actor.policy
    spec = actor.policy.spec
    batch = make_batch(rollout, Targets(rollout.rewards))
    yield from _outside_bounds(spec, rollout)
    yield from policy.review(rollout.observations())
    yield from layer_records(
        policy.network, lambda rows: _outputs(actor, batch.take(np.arange(rows)))[0], len(batch), spec.who
    )
    try:
        yield from gradient_records(policy.network, *_outputs(actor, batch), spec.who, thorough)
    except Fault as fault:
        ones = np.ones_like(batch.log_probs)
        probed = batch.as_dict() | {"advantages": ones, "targets": ones}
        fault.evidence = policy.evidence(batch=probed)
        raise


def _outputs(actor: TorchActor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The log-probabilities, and the sum of all other outputs."""
    distribution, values, extras = actor.decide(batch.take(np.arange(len(batch))))
    others = [output.sum() for output in (values, *extras.values()) if output is not None]
    log_probs = distribution.log_prob(torch.as_tensor(batch.actions, device=actor.device))
    return log_probs, torch.stack(others).sum() if others else None


def _outside_bounds(spec: PolicySpec, rollout: Rollout) -> Iterator[Diagnostic]:
    for name, values in rollout.observations().items():
        leaf = spec.observations.leaves.get(name)
        # A problem's instances of another size have no declared bounds.
        if leaf and isinstance(space := leaf.space, spaces.Box) and values.shape[1:] == leaf.shape:
            slack = 1e-4 * (1 + np.abs(values))
            for row, *index in np.argwhere((values + slack < space.low) | (values - slack > space.high))[:1]:
                field = element_name(name, index)
                at = tuple(index)
                bounds = f"{space.low[at]:g} to {space.high[at]:g}"
                message = f"{field} was {values[row][at]:.4g}, outside its declared {bounds}."
                hint = "Training goes on with the value as it is. Correct observation_space, or the value."
                yield Diagnostic("obs_outside_bounds", message, hint, "env", field, spec.who)


def _experiment_on_env(task: Task, thorough: bool) -> tuple[dict[str, dict[str, Any]], float]:
    """Each policy's facts and the seconds of a step, from spare copies of the env, if they are quick to build."""
    config = task.config
    source = task.spare_copies()
    seconds = THOROUGH_SECONDS if thorough else SECONDS
    if source is None or source.build_seconds > SLOW_START * seconds:
        return {}, 0.0
    if source.processes and config.total_steps < PROCESS_STEPS and not thorough:
        return {}, 0.0
    steps = MOST_STEPS if thorough else int(np.clip(config.total_steps * SHARE_OF_RUN, LEAST_STEPS, MOST_STEPS))
    lab = Lab(source.build, derive_seed(config.seed, "experiments"), steps, seconds)
    with own_globals(lab.seed):
        run_env_experiments(lab, task.warn)
    facts = {name: {key: value for key, value in own.items() if value} for name, own in lab.facts.items()}
    return facts, lab.step_seconds


def twin_of(config: Config, name: str, learner: Learner) -> TorchActor:
    """A copy of the learner's policy, on which an experiment leaves no trace."""
    twin = build_policy(config, name, learner.policy.spec)
    twin.load_state_dict(learner.policy.state_dict())
    return TorchActor(twin.to(next(learner.policy.parameters()).device))
