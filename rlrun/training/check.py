"""The checks before training, run alone and more thoroughly."""

import contextlib
import dataclasses
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.algos.ranks import Ranks
from rlrun.config.schema import Config
from rlrun.errors import tolerate_library_warnings
from rlrun.guards.diagnostics import Diagnostic
from rlrun.models.policy import Policy
from rlrun.pretrain.sources import read_logs
from rlrun.runs.side_files import SideFiles
from rlrun.seeding import own_globals
from rlrun.training.assembly.learners import assemble
from rlrun.training.baseline import Baseline
from rlrun.training.callbacks.evaluate import check_evaluation
from rlrun.training.callbacks.users import build_callbacks
from rlrun.training.controllers import load_controller
from rlrun.training.derived import derive_settings
from rlrun.training.hardware import choose_hardware, using
from rlrun.training.monitors import compare_gradients
from rlrun.training.preflight import TRAINING_STEPS, preflight
from rlrun.training.rank_runner import as_fault, start_from
from rlrun.training.reporter import Reporter
from rlrun.training.tasks.task import Task, make_task


@dataclass
class Findings:
    """What `rlrun check` found: each policy's spaces and size, the warnings, and any fault."""

    policies: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    fault: Diagnostic | None = None


def check(config: Config) -> Findings:
    """Build the run, check it and try one update. It writes nothing."""
    config = dataclasses.replace(config, guards=dataclasses.replace(config.guards, enabled=True))
    config = dataclasses.replace(config, algo=config.algo.for_check(config.total_steps))
    reporter = Reporter()
    findings = Findings(warnings=reporter.pending)
    hardware = dataclasses.replace(choose_hardware(config), backend="torch")  # which needs no compiling
    task = make_task(config, Ranks(), reporter.warn)
    with (
        contextlib.closing(task),
        using(hardware, 0, config.trainer.deterministic),
        own_globals(config.seed % 2**32),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            task.check_memory()
            derive_settings(task, {})
            module = assemble(task, hardware, SideFiles(Path()))  # which only a checkpoint would use
            tolerate_library_warnings()
            findings.policies = {name: _described(learner.policy) for name, learner in module.learners.items()}
            if config.init_from:
                start_from(module, Path(config.init_from), reporter)
            task.check_new_run()
            if config.pretrain.data and type(task).pretrain is Task.pretrain:
                read_logs(config.pretrain, task.specs, reporter.say)
            if config.pretrain.expert:
                load_controller(config.pretrain.expert, "pretrain.expert", task.specs, task.warn)
            preflight(task, module, thorough=True)
            check_evaluation(task, module)
            if config.eval.baseline is not None:
                Baseline(task).validate()
            # These weights are thrown away, so the optimizer can be tried on them too.
            algorithms = {name: learner.algorithm for name, learner in module.learners.items()}
            for name, rollout in task.probe(algorithms, TRAINING_STEPS).items():
                module.learners[name].learn(rollout)
                compare_gradients(config, name, module.learners[name], rollout, reporter.warn)
            build_callbacks(config)
        except Exception as error:
            if not (fault := as_fault(error)):
                raise
            findings.fault = dataclasses.replace(fault.record, phase="check")
    return findings


def _described(policy: Policy) -> dict[str, Any]:
    leaves = policy.spec.observations.leaves.values()
    return {
        "observations": ", ".join(f"{leaf.name} {list(leaf.shape)}" for leaf in leaves),
        "actions": " ".join(str(policy.spec.action_space).split()),
        "parameters": sum(parameter.numel() for parameter in policy.parameters() if parameter.requires_grad),
    }
