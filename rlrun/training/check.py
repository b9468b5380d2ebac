"""The checks before training, run alone and more thoroughly."""

import contextlib
import dataclasses
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.algos.ranks import Ranks
from rlrun.config.schema import Config
from rlrun.guards.records import Fault, Record
from rlrun.seeding import own_globals
from rlrun.training.assembly import assemble
from rlrun.training.hardware import choose_hardware
from rlrun.training.preflight import TRAINING_STEPS, preflight
from rlrun.training.reporter import Reporter
from rlrun.training.tasks.task import make_task
from rlrun.training.trainee import start_from


@dataclass
class Findings:
    policies: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[Record] = field(default_factory=list)
    fault: Record | None = None


def check(config: Config) -> Findings:
    """Writes nothing."""
    config = dataclasses.replace(config, guards=dataclasses.replace(config.guards, enabled=True))
    reporter = Reporter()
    findings = Findings(warnings=reporter.pending)
    hardware = dataclasses.replace(choose_hardware(config), backend="torch")  # which needs no compiling
    task = make_task(config, Ranks(), reporter.warn)
    with contextlib.closing(task), own_globals(config.seed % 2**32), warnings.catch_warnings(action="ignore"):
        try:
            module = assemble(task, hardware)
            for name, learner in module.learners.items():
                spec = learner.policy.spec
                observations = ", ".join(
                    f"{leaf.name} {list(leaf.shape)}" for leaf in spec.observations.leaves.values()
                )
                actions = " ".join(str(spec.action_space).split())
                findings.policies[name] = {"observations": observations, "actions": actions}
                findings.policies[name]["parameters"] = learner.stepper.flat.weights.numel()
            if config.init_from:
                start_from(module, Path(config.init_from), reporter)
            preflight(task, module, thorough=True)
            # These weights are thrown away, so the optimizer can be tried on them too.
            for name, rollout in task.probe(module.actors, TRAINING_STEPS).items():
                learner = module.learners[name]
                learner.passes = dataclasses.replace(learner.passes, epochs=1)
                learner.learn(rollout)
        except Fault as fault:
            findings.fault = dataclasses.replace(fault.record, phase="check")
    return findings
