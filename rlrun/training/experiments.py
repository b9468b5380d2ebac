"""Setting up the experiments on a run's env and model. They use their own envs, twins and random streams."""

import dataclasses
import math
from typing import Any

import numpy as np

from rlrun.algos.estimators import standardized
from rlrun.algos.learner import Learner
from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Rollout, Targets, make_batch
from rlrun.config.schema import Config
from rlrun.diagnosis.deadline import harmless
from rlrun.diagnosis.env_checks import action_bounds, run_env_experiments
from rlrun.diagnosis.lab import LEAST_STEPS, Lab
from rlrun.diagnosis.model_checks import RATIO_KEY, drowned, gradient_ratio, spread_rows
from rlrun.guards.records import Warn
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.policies import build_policy
from rlrun.training.tasks.task import Task

SECONDS, THOROUGH_SECONDS = 1.0, 2.0
MOST_STEPS, SHARE_OF_RUN = 1_200, 1 / 40
# A copy that takes longer than this many times the experiments' seconds to build is not built again for them.
SLOW_START = 5
# A shorter run does not pay for one more process.
PROCESS_STEPS = 2_000
# Gradients are first compared at this step, and again each time the run is four times as long, as returns grow.
FIRST_COMPARISON, COMPARED_ROWS = 4_000, 128


@dataclasses.dataclass
class EnvNotes:
    policies: dict[str, dict[str, Any]]  # what `rlrun explain` may use later
    step_seconds: float = 0.0


def experiment_on_env(task: Task, thorough: bool) -> EnvNotes:
    config = task.config
    notes = EnvNotes({name: {"agents": list(spec.agents)} for name, spec in task.specs.items()})
    for spec in task.specs.values():
        for record in action_bounds(spec):
            task.warn(record)
    source = task.spare_copies()
    seconds = THOROUGH_SECONDS if thorough else SECONDS
    if source is None or source.build_seconds > SLOW_START * seconds:
        return notes
    if source.processes and config.total_steps < PROCESS_STEPS and not thorough:
        return notes
    steps = MOST_STEPS if thorough else int(np.clip(config.total_steps * SHARE_OF_RUN, LEAST_STEPS, MOST_STEPS))
    lab = Lab(source.build, derive_seed(config.seed, "experiments"), steps, seconds)
    with own_globals(lab.seed):
        run_env_experiments(lab, task.warn)
    for name, facts in lab.facts.items():
        notes.policies[name] |= {key: value for key, value in facts.items() if value}
    notes.step_seconds = lab.step_seconds
    return notes


def twin_of(config: Config, name: str, learner: Learner) -> TorchActor:
    """Whatever is done to it leaves the policy as it was."""
    twin = build_policy(config, name, learner.policy.spec)
    twin.load_state_dict(learner.policy.state_dict())
    return TorchActor(twin.to(next(learner.policy.parameters()).device))


def comparison_due(before: int, now: int) -> bool:
    """Whether gradients are compared at the row of step `now`, after one at step `before`."""
    passed = [math.floor(math.log2(max(steps, 1) / FIRST_COMPARISON) / 2) for steps in (before, now)]
    return passed[1] > max(passed[0], -1)


def compare_gradients(config: Config, name: str, learner: Learner, rollout: Rollout, warn: Warn) -> dict[str, float]:
    """On the rollout that `learner` has just learnt from. Returns the metric, if actor and critic share layers."""
    targets, value_coef = learner.algorithm.value_targets(rollout), getattr(config.algo, "value_coef", 0.0)
    if not config.model.may_share_layers or targets is None or not value_coef or learner.policy.spec.batched:
        return {}
    with harmless("Comparing gradients"), own_globals(derive_seed(config.seed, "gradients")):
        advantages = targets - rollout.values
        if getattr(config.algo, "normalize_advantages", False):
            advantages = standardized(advantages, rollout.valid)
        batch = spread_rows(make_batch(rollout, Targets(advantages, targets)), COMPARED_ROWS)
        ratio = gradient_ratio(twin_of(config, name, learner), batch, value_coef)
        if ratio is not None:
            # rlrun's own shared networks learn well at such ratios, so for them it is only evidence.
            for record in drowned(ratio, batch, learner.policy.spec.who) if config.model.is_users else ():
                warn(record)
            return {RATIO_KEY: ratio}
    return {}
