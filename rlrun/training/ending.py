"""The end of a trained run: its final evaluation, its report and its verdict."""

import dataclasses
import shlex
import time
from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Rollout, Targets, make_batch
from rlrun.diagnosis.case import Case
from rlrun.diagnosis.constants import Constants
from rlrun.diagnosis.deadline import harmless
from rlrun.diagnosis.evidence import OUTCOMES, ranked
from rlrun.diagnosis.matches import Matches, Round, Side
from rlrun.diagnosis.model_checks import empty_rows, spread_rows
from rlrun.diagnosis.verdict import CODES, is_trial, judge, verdict_records
from rlrun.envs.group import Episode
from rlrun.guards.diagnostics import Fault
from rlrun.guards.exceptions import raised
from rlrun.runs.metrics import read_metrics
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.baseline import Baseline, baseline_lines
from rlrun.training.module import RLModule
from rlrun.training.rank_runner import RankRunner
from rlrun.training.reporter import RunReporter
from rlrun.training.tasks.task import Actors, Evaluation, Task

# The verdict's episodes get the longest of: these seconds, this share of training, and this many evaluations.
SECONDS = 5.0
SHARE_OF_TRAINING = 0.1
EVALUATIONS = 2
WORTH_A_LINE = 0.5
SURE = 0.8
FAILED = "baseline_failed"


def evaluate_and_report(runner: RankRunner, reporter: RunReporter) -> list[str]:
    """Play the test episodes, store the results and write the task's report. Returns the lines for the summary."""
    runner.alone()
    task = runner.task
    evaluate = runner.evaluate
    folder = reporter.folder
    validation = evaluate.last_validation()
    started = time.monotonic()
    evaluation = evaluate.evaluate(final=True)
    result = evaluation.as_dict()
    seconds = time.monotonic() - started
    if evaluate.best is None:
        evaluate.save_best()
    if yardsticks := task.yardsticks(result):
        folder.record["yardsticks"] = yardsticks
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
    if evaluate.baseline:
        _compare(evaluate.baseline, runner.module.actors, evaluation, reporter)
    verdict = give_verdict(task, runner.module, reporter, seconds)
    first, *rest = [*task.summary(result), *baseline_lines(task, folder.record["eval"])]
    shown = ", ".join(["curve.png", *(path.name for path in written)])
    return [f"  eval   {first}", *(f"         {line}" for line in rest), *verdict, f"  see    {shown}"]


def _stored(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in evaluation.items() if key != "lengths"}


def _compare(baseline: Baseline, actors: Actors, evaluation: Evaluation, reporter: RunReporter) -> None:
    """Add the baseline to the stored evaluation. If it fails only now, the run is finished all the same."""
    folder = reporter.folder
    folder.record["warnings"] = [warning for warning in folder.record["warnings"] if warning["code"] != FAILED]
    try:
        figures = baseline.compare(actors, evaluation, baseline.task.eval_request(final=True))
    except Exception as error:
        record = (error if isinstance(error, Fault) else raised(error, "baseline", "the baseline")).record
        message = f"the policy has no comparison, since {record.message}"
        hint = f"{record.hint} Then `rlrun eval {shlex.quote(str(folder))}` compares them."
        reporter.warn(dataclasses.replace(record, code=FAILED, message=message, hint=hint))
    else:
        folder.update(eval=folder.record["eval"] | {"baseline": figures})


def give_verdict(task: Task, module: RLModule, reporter: RunReporter, evaluation_seconds: float) -> list[str]:
    """Judge the policy against random and constant play, store that and warn. Returns the summary's lines."""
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
    rollouts = module.latest.rollouts if module.latest else {}
    with own_globals(derive_seed(config.seed, "verdict")):
        if config.model.is_users:
            _review_last_rollouts(module, reporter)
        with harmless("The verdict"):
            folder.update(diagnosis=noted | play_verdict(task, module.actors, rollouts, case, seconds))
            for record in verdict_records(case):
                reporter.warn(record)
            return [*_verdict_lines(task, case.diagnosis), *_advice(case)]
    return ["  result could not tell, since the verdict failed: train.log has the cause"]


def play_verdict(
    task: Task, actors: Actors, rollouts: Mapping[str, Rollout], case: Case, seconds: float
) -> dict[str, Any]:
    """What `judge` finds of these actors, whose last experience is in `rollouts`."""
    constants = Constants(task.specs, rollouts) if task.config.env.stepwise else None

    def play(side: Side, match: Round) -> Sequence[Episode]:
        return task.play_round(constants.actors(side.constant) if constants and side.constant else actors, side, match)

    agents = [agent for spec in task.specs.values() for agent in spec.agents]
    return judge(Matches(play, seconds), case, agents, constants)


def _review_last_rollouts(module: RLModule, reporter: RunReporter) -> None:
    """A trained policy reaches states that the checks before training never saw."""
    for name, rollout in module.latest.rollouts.items() if module.latest else ():
        with harmless("An experiment on the model"):
            batch = make_batch(rollout, Targets(rollout.rewards))
            for record in empty_rows(TorchActor(module.policy(name)), spread_rows(batch)) if len(batch) else ():
                reporter.warn(record)


def _verdict_lines(task: Task, found: Mapping[str, Any]) -> list[str]:
    lines = [f"  random {task.random_summary(found['random'])}"] if found["random"] else []
    if constant := found.get("constant"):
        lines.append(f"  fixed  {task.random_summary(constant)}, for the best constant action: {constant['text']}")
    return lines + ([f"  result {found['verdict']}"] if "verdict" in found else [])


def _advice(case: Case) -> list[str]:
    """The weightiest evidence that no warning has given."""
    codes = {*OUTCOMES, *(warning["code"] for warning in case.record["warnings"])}
    if is_trial(case) or "not_learning" in codes:
        return []
    # A constant action may be the right answer, so one that gains much calls for surer signs.
    is_settled = case.has_constant_peer and case.diagnosis["better"] and not case.is_slight_gain(case.diagnosis)
    least = SURE if is_settled else WORTH_A_LINE
    news = [item for item in ranked(case) if item.code not in codes and item.weight >= least]
    return [f"  hint   {item.message} {item.hint}" for item in news[:1]]
