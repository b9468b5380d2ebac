"""The one LightningModule: every algorithm is collect, then learn."""

import time
from collections.abc import Mapping
from typing import Any

import lightning
import numpy as np
import torch

from rlrun.algos.learner import Learner
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collected, Collector
from rlrun.optim.schedules import Schedule
from rlrun.seeding import global_state, set_global_state
from rlrun.training.policies import load_weights
from rlrun.training.window import Window

# Lightning's work around a training step costs as much as a small iteration, so a step holds several.
STEP_SECONDS = 0.05


class RLModule(lightning.LightningModule):
    def __init__(self, learners: Mapping[str, Learner], collector: Collector, schedule: Schedule, ranks: Ranks) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.learners, self.collector, self.schedule, self.ranks = learners, collector, schedule, ranks
        self.policies = torch.nn.ModuleList(learner.policy for learner in learners.values())
        self.actors = {name: learner.backend for name, learner in learners.items()}
        self.steps = self.iterations = 0
        self.pause_at = 0  # the step from which the callbacks have work to do
        self._counted = 0
        self.window = Window()
        self.latest: Collected | None = None
        self.masked: set[str] = set()  # policies that have been given a mask

    def configure_optimizers(self) -> Any:
        held = [optimizer for learner in self.learners.values() for optimizer in learner.stepper.optimizers]
        return [optimizer for optimizer in held if isinstance(optimizer, torch.optim.Optimizer)] or None

    def on_train_start(self) -> None:
        for learner in self.learners.values():
            learner.stepper.flat.attach()  # Lightning has just set every gradient to None

    def training_step(self, batch: int) -> None:
        deadline = time.monotonic() + STEP_SECONDS
        self.iterate()
        # Ranks could not agree on a clock without a message, so each of their steps is one iteration.
        while self.steps < self.pause_at and self.ranks.size == 1 and time.monotonic() < deadline:
            self.iterate()

    def iterate(self) -> None:
        factor = self.schedule.factor(self.iterations, self.steps)
        collected = self.latest = self.collector.collect()
        self.window.add_episodes(collected)
        for name, learner in self.learners.items():
            rollout, rate = collected.rollouts[name], learner.stepper.set_rate(factor)
            self.window.add(name, learner.learn(rollout) | {"train/lr": rate})
            if rollout.masks is not None:
                self.masked.add(name)
        self.steps += collected.steps if self.ranks.size == 1 else int(self.ranks.total(np.array(collected.steps)))
        self.iterations += 1
        self._counted = self.collector.steps_taken()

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
        }

    def full_checkpoint(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """All that resuming needs; `own` is the caller's state on this rank. Every rank must call it."""
        local = {
            "collector": self.collector.state_dict(),
            "learners": {name: learner.state_dict() for name, learner in self.learners.items()},
            "window": self.window.sums,
            "globals": global_state(),
            **own,
        }
        optimizers = [learner.stepper.state_dict() for learner in self.learners.values()]
        return self.weights_checkpoint() | {"optimizer_states": optimizers, "ranks": self.ranks.gather(local)}

    def restore(self, checkpoint: Mapping[str, Any]) -> int:
        """Returns how many of this rank's env copies had to begin a fresh episode."""
        local = checkpoint["ranks"][self.ranks.rank]
        load_weights({name: learner.policy for name, learner in self.learners.items()}, checkpoint, "the checkpoint")
        for learner, state in zip(self.learners.values(), checkpoint["optimizer_states"], strict=False):
            learner.stepper.load_state_dict(state)
        for name, learner in self.learners.items():
            learner.load_state_dict(local["learners"][name])
        self.steps, self.iterations, self.window = (
            checkpoint["steps"],
            checkpoint["global_step"],
            Window(local["window"]),
        )
        self.masked = {name for name, policy in checkpoint["policies"].items() if policy["masked"]}
        fresh = self.collector.load_state_dict(local["collector"], replay=not checkpoint.get("after_fault"))
        self._counted = self.collector.steps_taken()
        set_global_state(local["globals"])
        return fresh
