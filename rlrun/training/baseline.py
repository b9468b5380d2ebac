"""`eval.baseline`: the user's controller or an earlier run, on the policy's episodes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.collect.controller import PartActor
from rlrun.guards.diagnostics import Fault
from rlrun.runs.baseline import difference_figures, difference_text, paired_interval
from rlrun.runs.eval_metric import RETURN
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.controllers import RunActor, check_wrappers, load_controller
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

CHECKED_EPISODES = 2


class Baseline:
    """Plays in the place of a task's policies, on envs of its own."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.actors = load_controller(task.config.eval.baseline, "eval.baseline", task.specs, task.warn)
        check_wrappers(self.actors, task.config, task.warn)

    def validate(self) -> float:
        """Its mean return on validation episodes. Playing them before training also shows that it works."""
        episodes = self.task.eval_request(final=False).episodes or CHECKED_EPISODES
        return float(np.mean(self._play(EvalRequest(False, episodes)).returns))

    def compare(self, actors: Actors, evaluation: Evaluation, request: EvalRequest) -> dict[str, Any]:
        """Its figures on the episodes of `request`, and by how much the `evaluation` of `actors` differs."""
        own = self._play(request)
        settings = self.task.config.eval
        ours, theirs = np.broadcast_arrays(evaluation.returns, own.returns)
        if (ours == theirs).all() and self._has_weights_of(actors):
            interval: tuple[float, float] | None = (0.0, 0.0)
        elif len(own.parts) == len(evaluation.parts) > 0 and not np.ptp([ours, theirs], axis=1).any():
            count = len(own.parts)
            interval = paired_interval(*(count * np.array([evaluation.parts, own.parts])))
        else:
            interval = paired_interval(ours.tolist(), theirs.tolist())
        lower_is_better = settings.metric == RETURN and settings.mode == "min"
        figures = {key: value for key, value in own.as_dict().items() if key == "info" or not _is_nested(value)}
        return figures | difference_figures(float((ours - theirs).mean()), interval, lower_is_better)

    def _play(self, request: EvalRequest) -> Evaluation:
        config = self.task.config
        if config.env.decodes and any(isinstance(actor, PartActor) for actor in self.actors.values()):
            request = dataclasses.replace(request, decode="greedy")  # the others would overrule its choices
        seed = derive_seed(config.seed, "evaluation", request.final or request.step)
        try:
            with own_globals(derive_seed(config.seed, "baseline")), self.task.twin() as task, own_globals(seed):
                return task.evaluate(self.actors, request)
        except Fault as fault:
            fault.record.phase = "evaluation" if request.final else "check"
            if fault.record.source != "baseline":
                fault.record.message = f"while the baseline played, {fault.record.message}"
            if "weights" in fault.evidence:  # which a replay would take for the policy's
                fault.evidence = {}
            raise

    def _has_weights_of(self, actors: Actors) -> bool:
        """Whether it is the policy itself, so that equal returns are no accident."""
        return all(isinstance(own, RunActor) and own.plays_as(actors[name].policy) for name, own in self.actors.items())


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list)


def baseline_lines(task: Task, result: Mapping[str, Any]) -> list[str]:
    """The baseline's result and the comparison, if an evaluation's `result` has them."""
    figures = result.get("baseline")
    if not figures:
        return []
    lines = [f"baseline: {task.headline(figures)}"]
    lines.append(f"against the baseline: {figures['verdict']} ({difference_text(figures)})")
    if figures["verdict"] == "cannot tell" and figures["difference"] and figures["episodes"] > 1:
        lines.append("More episodes narrow the interval: raise eval.final_episodes, or give --episodes to rlrun eval.")
    return lines
