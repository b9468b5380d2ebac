"""A user's Collector and the actors that it asks, with checks of what passes between them and rlrun."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.collect.actor import Acted, Actor
from rlrun.collect.collector import Collected, Collector
from rlrun.collect.rollout import Rollout
from rlrun.envs.access import packed, unpacked
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic, Fault

_AXES = "A rollout's arrays are [time, copies, agents, ...], also with one agent."
_NUMBERS = ("log_probs", "values", "next_values", "rewards")


def contract_fault(message: str, hint: str, field: str | None = None) -> Fault:
    """The fault of a Task or a Collector that has given something else than its interface asks for."""
    return Fault(Diagnostic("task_contract", message, hint, "env", field))


class CheckedActor:
    """An actor that takes observations of any number type, and names the leaves that it lacks."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.policy = actor.policy

    def refresh(self) -> None:
        """See `Actor`."""
        self.actor.refresh()

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """See `Actor`."""
        leaves = _leaves(self.policy.spec, obs, "actor.act()")
        return self.actor.act(leaves, None if mask is None else np.asarray(mask, bool), noise)


class CheckedCollector(Collector):
    """Gives a user's experience the types that the algorithms expect, and pickles the collector's state."""

    def __init__(self, collector: Collector, specs: Mapping[str, PolicySpec], needs_final: bool) -> None:
        """`needs_final` is for an algorithm that reads the next observations."""
        if not isinstance(collector, Collector):
            raise contract_fault(f"collector() gave a {type(collector).__name__}.", "Return a rlrun.Collector.")
        self.collector = collector
        self.specs = specs
        self.needs_final = needs_final
        self.name = type(collector).__name__

    def collect(self) -> Collected:
        """The collector's experience, once it has passed the checks."""
        collected = self.collector.collect()
        who = f"{self.name}.collect()"
        if not isinstance(collected, Collected) or not isinstance(collected.rollouts, Mapping):
            hint = 'Return rlrun.Collected({"policy": rollout}, steps, returns, lengths).'
            raise contract_fault(f"{who} gave a {type(collected).__name__} without rollouts by policy.", hint)
        if collected.rollouts.keys() != self.specs.keys():
            message = f"{who} gave rollouts for {list(collected.rollouts)}, and the policies are {list(self.specs)}."
            raise contract_fault(message, "Use the names of Task.specs.", "rollouts")
        if not collected.steps > 0:
            hint = "Give the steps of this call, over all copies: they count towards total_steps."
            raise contract_fault(f"{who} took {collected.steps} steps.", hint, "steps")
        return dataclasses.replace(
            collected,
            rollouts={name: self._rollout(rollout, self.specs[name]) for name, rollout in collected.rollouts.items()},
            steps=int(collected.steps),
            returns=np.ravel(collected.returns).tolist(),
            lengths=np.ravel(collected.lengths).tolist(),
        )

    def _rollout(self, rollout: Rollout, spec: PolicySpec) -> Rollout:
        who = f"{self.name}.collect()"
        if self.needs_final and rollout.final is None:
            hint = "Give it `final`, a rlrun.FinalObservations, or use algo=ppo."
            raise contract_fault(f"{who} gave a rollout without the last observations, which replay needs.", hint)
        types = dict.fromkeys(_NUMBERS, np.float32) | {"actions": spec.actions.dtype, "ends": bool, "valid": bool}
        columns: dict[str, Any] = {name: np.asarray(getattr(rollout, name), kind) for name, kind in types.items()}
        valid = columns["valid"]
        if valid.ndim != 3:
            raise contract_fault(f"{who} gave valid as {list(valid.shape)}.", _AXES, "valid")
        obs = _leaves(spec, rollout.obs, who)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(types, ()) | {"actions": (spec.actions.width,)}
        shapes |= {name: leaf.shape for name, leaf in spec.observations.leaves.items()}
        if rollout.masks is not None:
            columns["masks"] = np.asarray(rollout.masks, bool)
            shapes["masks"] = (spec.actions.num_choices,)
        for name, array in (columns | obs).items():
            wanted = (*valid.shape, *shapes[name])
            if array.shape != wanted:
                raise contract_fault(f"{who} gave {name} as {list(array.shape)}, not {list(wanted)}.", _AXES, name)
            if array.dtype.kind == "f" and not np.isfinite(array[valid]).all():
                hint = "Find where it is computed, or mark that step as not `valid`."
                raise contract_fault(f"{who} gave NaN or inf in {name}.", hint, name)
        final = rollout.final and dataclasses.replace(rollout.final, obs=_leaves(spec, rollout.final.obs, who))
        return dataclasses.replace(rollout, obs=obs, final=final, **columns)

    def state_dict(self) -> dict[str, Any]:
        """A pickle, so that it may hold generators and objects of the user's."""
        return {"state": packed(self.collector.state_dict(), f"{self.name}.state_dict()")}

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """A collector that returns nothing has restored all of its envs."""
        return self.collector.load_state_dict(unpacked(state["state"]), replay) or 0

    def start(self) -> None:
        """See `Collector`."""
        self.collector.start()

    def counters(self) -> dict[str, float]:
        """See `Collector`."""
        return self.collector.counters()

    def steps_taken(self) -> int:
        """See `Collector`."""
        return self.collector.steps_taken()

    def longest_episode(self) -> int:
        """See `Collector`."""
        return self.collector.longest_episode()


def _leaves(spec: PolicySpec, obs: Any, who: str) -> Arrays:
    leaves = spec.observations.leaves
    if not isinstance(obs, Mapping) or leaves.keys() - obs.keys():
        given = ", ".join(obs) if isinstance(obs, Mapping) else f"a {type(obs).__name__}"
        hint = f"Give a dict of arrays under the names {', '.join(leaves)}."
        raise contract_fault(f"the observations of {who} are {given}.", hint, "obs")
    return {name: np.asarray(obs[name], leaf.dtype) for name, leaf in leaves.items()}
