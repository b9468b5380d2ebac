"""The end of a trained run: its final evaluation, its report and its verdict."""

import functools
import time
from collections.abc import Mapping
from typing import Any

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Targets, make_batch
from rlrun.diagnosis.case import Case
from rlrun.diagnosis.deadline import Deadline, harmless
from rlrun.diagnosis.evidence import ranked
from rlrun.diagnosis.matches import Matches
from rlrun.diagnosis.model_checks import empty_rows, spread_rows
from rlrun.diagnosis.verdict import CODES, is_trial, judge, verdict_records
from rlrun.runs.metrics import read_metrics
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.module import RLModule
from rlrun.training.rank_runner import RankRunner
from rlrun.training.reporter import RunReporter
from rlrun.training.tasks.task import Task

# The verdict's episodes get the longest of: these seconds, this share of training, and this many evaluations.
SECONDS = 5.0
SHARE_OF_TRAINING = 0.1
EVALUATIONS = 2
WORTH_A_LINE = 0.5


def evaluate_and_report(runner: RankRunner, reporter: RunReporter) -> list[str]:
    """Play the test episodes, store the results and write the task's report. Returns the lines for the summary."""
    runner.alone()
    task = runner.task
    evaluate = runner.evaluate
    folder = reporter.folder
    validation = evaluate.last_validation()
    started = time.monotonic()
    result = evaluate.evaluate(final=True)
    seconds = time.monotonic() - started
    if evaluate.best is None:
        evaluate.save_best()
    if task.rank_by:
        folder.record["rank_by"] = task.rank_by
    folder.update(
        eval=_stored(result),
        validation=validation and _stored(validation),
        eval_metric=evaluate.metric.as_final(result),
        best=evaluate.best,
        coordinates=max(spec.coordinates for spec in task.specs.values()),  # for compare
    )
    written = task.report(runner.module.actors, folder.path)
    for path in written:
        if path.suffix == ".png":
            reporter.loggers.image(path.stem, path)
    for name, rows in task.tables().items():
        reporter.loggers.table(name, rows)
    verdict = give_verdict(task, runner.module, reporter, seconds)
    first, *rest = task.summary(result)
    shown = ", ".join(["curve.png", *(path.name for path in written)])
    return [f"  eval   {first}", *(f"         {line}" for line in rest), *verdict, f"  see    {shown}"]


def _stored(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in evaluation.items() if key != "lengths"}


def give_verdict(task: Task, module: RLModule, reporter: RunReporter, evaluation_seconds: float) -> list[str]:
    """Compare the policy with random play, store the figures and warn. Returns the lines for the summary."""
    config = task.config
    folder = reporter.folder
    # A resumed run is judged anew.
    noted = {"policies": (folder.record.get("diagnosis") or {}).get("policies", {})}
    folder.record["diagnosis"] = noted
    folder.record["warnings"] = [warning for warning in folder.record["warnings"] if warning["code"] not in CODES]
    if not config.guards.enabled:
        return []
    case = Case(folder.record, read_metrics(folder.metrics_file), folder.public_config(config))
    seconds = max(SECONDS, SHARE_OF_TRAINING * folder.record["train_seconds"], EVALUATIONS * evaluation_seconds)
    matches = Matches(functools.partial(task.play_round, module.actors), Deadline(seconds))
    agents = [agent for spec in task.specs.values() for agent in spec.agents]
    with own_globals(derive_seed(config.seed, "verdict")):
        if config.model.is_users:
            _review_last_rollouts(module, reporter)
        with harmless("The verdict"):
            folder.update(diagnosis=noted | judge(matches, case, agents))
            for record in verdict_records(case):
                reporter.warn(record)
            return [*_beside_random(task, case.diagnosis), *_advice(case)]
    return []


def _review_last_rollouts(module: RLModule, reporter: RunReporter) -> None:
    """A trained policy reaches states that the checks before training never saw."""
    for name, rollout in module.latest.rollouts.items() if module.latest else ():
        with harmless("An experiment on the model"):
            batch = make_batch(rollout, Targets(rollout.rewards))
            for record in empty_rows(TorchActor(module.policy(name)), spread_rows(batch)) if len(batch) else ():
                reporter.warn(record)


def _beside_random(task: Task, found: Mapping[str, Any]) -> list[str]:
    return [f"  random {task.random_summary(found['random'])}"] if found["random"] else []


def _advice(case: Case) -> list[str]:
    """The weightiest evidence that no warning has given."""
    codes = {warning["code"] for warning in case.record["warnings"]}
    if is_trial(case) or "not_learning" in codes:
        return []
    news = [item for item in ranked(case) if item.code not in codes and item.weight >= WORTH_A_LINE]
    return [f"  hint   {item.message} {item.hint}" for item in news[:1]]
