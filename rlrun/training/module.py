"""The one LightningModule: every algorithm is collect, then learn."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import lightning
import numpy as np
import torch

from rlrun.algos.algorithm import Algorithm, Progress
from rlrun.algos.learner import Learner
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collected, Collector
from rlrun.envs.group import EnvGroup
from rlrun.models.policy import Policy
from rlrun.runs.checkpoints import load_weights
from rlrun.seeding import global_state, set_global_state
from rlrun.training.metrics import LoggedValues, MetricAccumulator, reduced
from rlrun.training.tasks.task import Task

# Lightning's work around a training step costs as much as a small iteration, so a step holds several.
STEP_SECONDS = 0.05


class RLModule(lightning.LightningModule):
    """The `pl_module` of callbacks.

    `policy`, `algorithm`, `envs`, `eval_envs`, `steps`, `iterations` and `log` are meant for them.
    """

    def __init__(
        self,
        task: Task,
        learners: Mapping[str, Learner],
        collector: Collector,
        progress: Progress,
        ranks: Ranks,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.task = task
        self.learners = learners
        self.collector = collector
        self.progress = progress
        self.ranks = ranks
        self.policies = torch.nn.ModuleList(learner.policy for learner in learners.values())
        self.actors = {name: learner.algorithm.actor for name, learner in learners.items()}
        self.updaters = [updater for learner in learners.values() for updater in learner.updaters]
        self.pause_at: float = 0  # the step from which the callbacks have work to do
        self.accumulator = MetricAccumulator()
        self.logged = LoggedValues()
        self.latest: Collected | None = None
        self.learnt: dict[str, dict[str, float]] = {}  # each policy's metrics of the latest iteration
        self.masked: set[str] = set()  # policies that have been given a mask
        self._counted = 0

    def start(self) -> None:
        """Begin a new run's first episodes. Steps that the envs have taken so far are not training's."""
        self.collector.start()
        self._counted = self.collector.steps_taken()

    def training_step(self, batch: int) -> None:
        """Iterate until the callbacks have work to do, for at most STEP_SECONDS."""
        deadline = time.monotonic() + STEP_SECONDS
        self.iterate()
        # Ranks could not agree on a clock without a message, so each of their steps is one iteration.
        while self.progress.steps < self.pause_at and self.ranks.size == 1 and time.monotonic() < deadline:
            self.iterate()

    def iterate(self) -> None:
        """Collect, then learn. The callbacks follow, in the order that `RankRunner.train` lists."""
        progress = self.progress
        attributes = vars(self)  # a torch module's __setattr__ takes several microseconds, which short iterations feel
        attributes["latest"] = None  # so that two rollouts are never held at once
        attributes["latest"] = collected = self.collector.collect()
        self.accumulator.add_episodes(collected)
        self.task.note_rollouts(collected.rollouts, progress.steps)
        for name, learner in self.learners.items():
            rollout = collected.rollouts[name]
            self.learnt[name] = learner.learn(rollout)
            self.accumulator.add(name, self.learnt[name])
            if rollout.masks is not None:
                self.masked.add(name)
        ranks = self.ranks
        progress.steps += int(ranks.all_reduce_sum(np.array(collected.steps)) if ranks.size > 1 else collected.steps)
        progress.iterations += 1
        attributes["_counted"] = self.collector.steps_taken()

    @property
    def steps(self) -> int:
        """Env steps so far, over all copies and ranks."""
        return self.progress.steps

    @property
    def iterations(self) -> int:
        """Iterations so far."""
        return self.progress.iterations

    @property
    def envs(self) -> EnvGroup:
        """This rank's training envs, with `get_attr`, `set_attr` and `call`."""
        return self.task.envs(evaluation=False)

    @property
    def eval_envs(self) -> EnvGroup:
        """The envs of the evaluations during training."""
        return self.task.envs(evaluation=True)

    def policy(self, name: str | None = None) -> Policy:
        """A policy. With several, `name` is a policy's or an agent's."""
        return self.algorithm(name).policy

    def algorithm(self, name: str | None = None) -> Algorithm:
        """A policy's algorithm. With several policies, `name` is a policy's or an agent's."""
        for own, learner in self.learners.items():
            if name in (own, *learner.policy.spec.agents) or (name is None and len(self.learners) == 1):
                return learner.algorithm
        raise KeyError(f"Name one of this run's policies: {', '.join(self.learners)}")

    def log(  # type: ignore[override]
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: str | Callable[..., Any] = "mean",
        *,
        batch_size: int | None = None,
        **_: Any,
    ) -> None:
        """Lightning's `log`. A row of metrics holds `reduce_fx` of what all ranks logged since the row before."""
        if name in self.logged.reserved:
            raise ValueError(f"log({name!r}) would replace the run's own metric of that name. Choose another")
        values = LoggedValues() if logger is False else self.logged
        number = values.add(name, value, reduce_fx, batch_size)
        if on_epoch and not on_step:
            number = reduced([values.totals])[name]
        self.trainer.callback_metrics[name] = torch.tensor(number, dtype=torch.float64)
        if prog_bar:
            self.trainer.progress_bar_metrics[name] = number

    def metric_name(self, key: str, policy: str) -> str:
        """The name under which a policy's metric is logged."""
        return f"{key}/{policy}" if self.learners[policy].policy.spec.agents else key

    def configure_optimizers(self) -> Any:
        """The learners' optimizers, for callbacks to read. Lightning never steps them."""
        held = [optimizer for updater in self.updaters for optimizer in updater.stepper.optimizers]
        return [optimizer for optimizer in held if isinstance(optimizer, torch.optim.Optimizer)] or None

    def on_train_start(self) -> None:
        """Make the gradients views of their flat buffers again."""
        for updater in self.updaters:
            updater.stepper.flat.attach()  # Lightning has just set every gradient to None

    def steps_taken(self) -> int:
        """Including those of an iteration that a fault cut short, taking other ranks to be as far."""
        return self.steps + self.ranks.size * (self.collector.steps_taken() - self._counted)

    def weights_checkpoint(self) -> dict[str, Any]:
        """All that using the policies needs, under Lightning's keys where it has them."""
        policies = {
            name: learner.policy.spec.state_dict() | {"masked": name in self.masked}
            for name, learner in self.learners.items()
        }
        return {
            "pytorch-lightning_version": lightning.__version__,
            "epoch": 0,
            "global_step": self.iterations,
            "state_dict": dict(self.state_dict()),
            "policies": policies,
            "steps": self.steps,
            "seen_data": self.task.seen_data(),
        }

    def full_checkpoint(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """All that resuming needs; `own` is the caller's state on this rank. Every rank must call it."""
        local = {
            "collector": self.collector.state_dict(),
            "learners": {name: learner.state_dict() for name, learner in self.learners.items()},
            "window": self.accumulator.sums,
            "globals": global_state(),
            **own,
        }
        optimizers = [updater.stepper.state_dict() for updater in self.updaters]
        return self.weights_checkpoint() | {"optimizer_states": optimizers, "ranks": self.ranks.gather(local)}

    def restore(self, checkpoint: Mapping[str, Any]) -> int:
        """Load a full checkpoint. Returns how many of this rank's env copies had to begin a fresh episode."""
        local = checkpoint["ranks"][self.ranks.rank]
        load_weights({name: learner.policy for name, learner in self.learners.items()}, checkpoint, "the checkpoint")
        for updater, state in zip(self.updaters, checkpoint["optimizer_states"], strict=False):
            updater.stepper.load_state_dict(state)
        for name, learner in self.learners.items():
            learner.load_state_dict(local["learners"][name])
        self.progress.steps = checkpoint["steps"]
        self.progress.iterations = checkpoint["global_step"]
        self.accumulator = MetricAccumulator(local["window"])
        self.masked = {name for name, policy in checkpoint["policies"].items() if policy["masked"]}
        fresh = self.collector.load_state_dict(local["collector"], replay=not checkpoint.get("after_fault"))
        self._counted = self.collector.steps_taken()
        set_global_state(local["globals"])
        return fresh
