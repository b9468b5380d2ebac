"""One policy's algorithm, with what the loop does around every algorithm."""

import dataclasses
from typing import Any

import numpy as np
import torch

from rlrun.algos.algorithm import Algorithm, Setup, rescored
from rlrun.algos.final_payoffs import FinalPayoffs
from rlrun.algos.part_state import PartState
from rlrun.algos.user_results import as_metrics
from rlrun.algos.warm_start import warm_start
from rlrun.collect.rollout import Rollout
from rlrun.compat.torch_hooks import has_call_hooks
from rlrun.envs.spaces.observations import Arrays
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.updates import own_name
from rlrun.optim.schedules import Schedule

HOOK_CHECK_EVERY = 100  # iterations
OBSERVED_STEPS = 512  # short rollouts update the normalisers together, since an update costs as much as one of them
UNSAVED_HINT = (
    "Keep state in attributes of the part, as objects that pickle, or define state_dict and load_state_dict. "
    "Name an attribute that holds no state in the class's `transient`."
)


class Learner:
    """Schedules the algorithm's optimizers, undoes an iteration that fails, and keeps its state."""

    def __init__(self, algorithm: Algorithm, setup: Setup, schedule: Schedule, payoffs: FinalPayoffs | None) -> None:
        self.algorithm = algorithm
        self.setup = setup
        self.schedule = schedule
        self.payoffs = payoffs
        self.policy = setup.policy
        self.updaters = setup.updaters
        lent = [*vars(setup).values(), setup, setup.spec, algorithm.actor, *self.updaters]
        lent += [item for updater in self.updaters for item in (updater.stepper.optimizer, *updater.stepper.optimizers)]
        self.state = PartState(algorithm, setup.device, lent, [updater.module for updater in self.updaters])
        self.warm_start = warm_start(algorithm) if setup.warm_start else None
        self._calls = 0
        self._named: set[str] = set()  # the unsaved state that has been warned of
        self._blind = True  # until the policy is found to have statistics
        leaves = setup.spec.observations.leaves.items()
        self._observed_leaves = [name for name, leaf in leaves if name in self.policy.node_axes or not leaf.is_bytes]
        self._unobserved: list[Arrays] = []  # of the rollouts that the normalisers have yet to take in
        self._check_state()

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Set the learning rates, let the algorithm learn, and update the normalisers. Returns the metrics."""
        if self._calls % HOOK_CHECK_EVERY == 0:
            self._refuse_skipped_hooks()
        self._calls += 1
        factor = self.schedule.factor(self.setup.progress.iterations, self.setup.progress.steps)
        rates = [updater.stepper.set_rate(factor) for updater in self.updaters]
        if self.payoffs:
            rollout = self.payoffs.corrected(rollout)
        self._blind = self._blind and self.policy.is_blind
        try:
            if self._blind:
                rollout = self._with_first_statistics(rollout)
            learnt = self.warm_start.learn(rollout, factor) if self.warm_start else self.algorithm.learn(rollout)
            metrics = as_metrics(learnt, self.policy.spec.who)
            for position, updater in enumerate(self.updaters):
                suffix = f"_{updater.name}" if position else ""
                metrics |= updater.finish(suffix)
                metrics[f"train/lr{suffix}"] = rates[position]
        except Exception as error:
            for updater in self.updaters:
                updater.undo()
            # An optimizer's fault is replayed from the weights that it went on to ruin.
            if isinstance(error, Fault) and (not error.evidence or error.record.source == "optimizer"):
                error.evidence = self.algorithm.evidence()
            if isinstance(error, Fault) and error.record.source == "optimizer":
                for updater in self.updaters:
                    self.state.forget(updater.stepper.optimizer)
            raise
        if self.setup.progress.iterations == 0:  # much state is made only now
            self._check_state()
        # Only now, so that every update scored the very policy that had acted.
        if self.policy.normalizers and not self._blind:
            self._observe(rollout)
        return {name if "/" in name else f"train/{name}": float(value) for name, value in metrics.items()}

    @torch.no_grad()
    def _with_first_statistics(self, rollout: Rollout) -> Rollout:
        """The policy has acted on zeros, but learns from what it would have seen. Its first ratio is still 1."""
        self.policy.observe(rollout.observations(), self.setup.ranks.all_reduce_sum)
        self.algorithm.actor.refresh()
        return dataclasses.replace(rollout, log_probs=rescored(self.algorithm, rollout))

    def _observe(self, rollout: Rollout) -> None:
        """Update the normalisers, or keep a short rollout for later. All ranks decide alike."""
        progress = self.setup.progress
        obs = rollout.observations()
        # Few wait at first, while each one still moves the statistics.
        waiting = min(progress.iterations // 8, OBSERVED_STEPS * progress.iterations // max(progress.steps, 1))
        if waiting > 1 and not rollout.static and next(iter(self.policy.normalizers.values())).epsilon is None:
            self._unobserved.append({name: obs[name].copy() for name in self._observed_leaves})
            if len(self._unobserved) < waiting:
                return
            obs = {name: np.concatenate([kept[name] for kept in self._unobserved]) for name in self._observed_leaves}
            self._unobserved = []
        self.policy.observe(obs, self.setup.ranks.all_reduce_sum)

    def _refuse_skipped_hooks(self) -> None:
        """A callback adds its hooks after the kernels were compared with torch, and kernels call no layer."""
        if not getattr(self.algorithm.actor, "runs_network", False):
            return
        for updater in self.updaters:
            for name, layer in updater.module.named_modules():
                if has_call_hooks(layer):
                    raise UsageError(
                        f"The {updater.name}'s {own_name(name) or 'module'} has a hook, which the compiled kernels "
                        "would never call. Set trainer.backend=torch."
                    )

    def counters(self) -> dict[str, float]:
        """Totals since the start of the run."""
        if not self.updaters:
            return {}
        counters: dict[str, float] = {
            "train/updates": max(updater.updates for updater in self.updaters),
            "guards/gradient_overflows": sum(updater.stepper.overflows for updater in self.updaters),
        }
        skipped = [updater.guard.skipped for updater in self.updaters if updater.guard]
        return counters | {"guards/skipped_updates": sum(skipped)} if skipped else counters

    def forgive_skips(self) -> None:
        """Reset the counts of skipped updates."""
        for updater in self.updaters:
            if updater.guard:
                updater.guard.skipped = 0

    def state_dict(self) -> dict[str, Any]:
        """All but the policy's weights and the optimizers, which are equal on every rank."""
        state = {
            "algorithm": self.state.state_dict(),
            "unobserved": list(self._unobserved),
            "payoffs": self.payoffs and dict(self.payoffs.seen),
            "warm_start": self.warm_start and self.warm_start.state_dict(),
            "rng": self.setup.rng.bit_generator.state,
            "updaters": [(updater.updates, updater.guard.skipped if updater.guard else 0) for updater in self.updaters],
        }
        self._warn_of_unsaved()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Warns of any state that the checkpoint does not bring back."""
        self.state.load_state_dict(state["algorithm"])
        if names := ", ".join(sorted(self.state.unsaved)):
            message = f"the checkpoint does not bring back {names}, so this run will differ from an uninterrupted one."
            self.setup.warn(
                Diagnostic("state_not_restored", message, UNSAVED_HINT, "algorithm", names, self.setup.spec.who)
            )
        self._unobserved = list(state.get("unobserved", []))
        if self.payoffs:
            self.payoffs.seen.update(state.get("payoffs") or {})
        if self.warm_start:
            self.warm_start.load_state_dict(state["warm_start"])
        self.setup.rng.bit_generator.state = state["rng"]
        for updater, (updates, skipped) in zip(self.updaters, state["updaters"], strict=True):
            updater.updates = updates
            if updater.guard:
                updater.guard.skipped = skipped

    def _check_state(self) -> None:
        self.state.check()
        self._warn_of_unsaved()

    def _warn_of_unsaved(self) -> None:
        if names := ", ".join(sorted(self.state.unsaved - self._named)):
            self._named |= self.state.unsaved
            message = f"checkpoints cannot bring back {names}, so a resumed run will differ from an uninterrupted one."
            self.setup.warn(
                Diagnostic("state_not_saved", message, UNSAVED_HINT, "algorithm", names, self.setup.spec.who)
            )
