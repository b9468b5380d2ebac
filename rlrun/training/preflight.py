"""The checks before training. They use their own env, random streams and copy of each policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch, Rollout, Targets, make_batch
from rlrun.diagnosis.model_checks import run_model_experiments
from rlrun.envs.spec import PolicySpec
from rlrun.guards.layers import gradient_records, layer_records, optimizer_records
from rlrun.guards.records import Fault, Record
from rlrun.guards.values import element_name
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.experiments import experiment_on_env, twin_of
from rlrun.training.module import RLModule
from rlrun.training.tasks.task import Task

TRAINING_STEPS, THOROUGH_STEPS = 16, 512
THOROUGH_SECONDS = 3.0


def preflight(task: Task, module: RLModule, thorough: bool) -> dict[str, dict[str, Any]]:
    """Raises a Fault, or warns. Only a `thorough` check stops at a bad gradient, which training would skip.

    Returns what the experiments on the env have noted of each policy.
    """
    config = task.config
    notes = experiment_on_env(task, thorough)
    affordable = int(np.clip(THOROUGH_SECONDS / max(notes.step_seconds, 1e-6), TRAINING_STEPS, THOROUGH_STEPS))
    try:
        with own_globals(derive_seed(config.seed, "check")):
            twins = {}
            for name, learner in module.learners.items():
                if config.model.has_twin:
                    twins[name] = twin_of(config, name, learner)
                    _try_shapes(twins[name])
                for updater in learner.updaters:
                    for record in optimizer_records(updater.stepper, learner.policy.spec.who):
                        task.warn(record)
            rollouts = task.probe(twins, affordable if thorough else TRAINING_STEPS) if twins else {}
            for name, rollout in rollouts.items():
                for record in _review(twins[name], rollout, thorough):
                    task.warn(record)
                if config.model.is_users and rollout.valid.any():
                    run_model_experiments(twins[name], make_batch(rollout, Targets(rollout.rewards)), task.warn)
    except Fault as fault:
        fault.record.phase = "check"
        raise
    return notes.policies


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


def _review(actor: TorchActor, rollout: Rollout, thorough: bool) -> Iterator[Record]:
    if not rollout.valid.any():
        return
    policy, spec = actor.policy, actor.policy.spec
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
    return distribution.log_prob(torch.as_tensor(batch.actions, device=actor.device)), torch.stack(
        others
    ).sum() if others else None


def _outside_bounds(spec: PolicySpec, rollout: Rollout) -> Iterator[Record]:
    for name, values in rollout.observations().items():
        leaf = spec.observations.leaves.get(name)
        # A problem's instances of another size have no declared bounds.
        if leaf and isinstance(space := leaf.space, spaces.Box) and values.shape[1:] == leaf.shape:
            slack = 1e-4 * (1 + np.abs(values))
            for row, *index in np.argwhere((values + slack < space.low) | (values - slack > space.high))[:1]:
                field, at = element_name(name, index), tuple(index)
                bounds = f"{space.low[at]:g} to {space.high[at]:g}"
                message = f"{field} was {values[row][at]:.4g}, outside its declared {bounds}."
                hint = "Training goes on with the value as it is. Correct observation_space, or the value."
                yield Record("obs_outside_bounds", message, hint, "env", field, spec.who)
