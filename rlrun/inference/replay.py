"""Reproducing a fault from its bundle."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.algos.ranks import Ranks
from rlrun.algos.terms import term_with_bad_gradient
from rlrun.collect import problem_calls
from rlrun.collect.problem_calls import EVIDENCE, MAX_STEPS_PER_NODE, check_observation, check_rewards, too_long
from rlrun.collect.rollout import Batch
from rlrun.config.job_settings import job_settings
from rlrun.config.per_policy import policy_configs
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.envs.group import FaultPolicy
from rlrun.envs.instances import as_tensors, extent
from rlrun.envs.problem import Problem
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.layers import first_bad_gradient, first_bad_output, gradient_records
from rlrun.guards.updates import TOTAL, UpdateGuard, first_bad_term
from rlrun.guards.values import spell
from rlrun.inference.on_cpu import OnCpu
from rlrun.optim.stepper import Stepper
from rlrun.runs import checkpoints
from rlrun.runs.folder import RunFolder
from rlrun.training.assembly.algorithms import build_objective
from rlrun.training.assembly.optimizers import build_stepper
from rlrun.training.assembly.policies import build_policy
from rlrun.training.saved import SavedRun
from rlrun.training.tasks.problem import ProblemTask
from rlrun.training.tasks.stepwise import StepTask
from rlrun.training.tasks.task import make_task

REPLAYED_STEPS = 200  # the most optimizer steps that a replay takes


@dataclass(frozen=True)
class Replay:
    """Whether a fault came again, and a sentence on what was found."""

    reproduced: bool
    finding: str
    location: dict[str, str] = field(default_factory=dict)  # the layer or loss term that went bad first


def replay_fault(folder: RunFolder, overrides: Sequence[str], code: str | None) -> dict[str, Any]:
    """Try to make a run's fault happen again. Returns the entries that `rlrun explain --json` has for that."""
    if not folder.bundle_file.exists():
        raise UsageError(f"{folder.bundle_file} is missing, so the fault cannot be replayed.")
    bundle = checkpoints.load(folder.bundle_file)
    needs = ("env",) if bundle.keys() & {"episode", EVIDENCE} else ("model", "algo", "optim")
    saved = SavedRun(folder.path, overrides=overrides, needs=needs, code=code)
    with (
        saved.code.in_use(),
        saved.same_threads(),
        job_settings(saved.config.trainer),
        OnCpu() if "model" in needs else contextlib.nullcontext(),
        np.errstate(all="ignore"),
    ):
        found = _replay(saved, Diagnostic.from_dict(folder.record["fault"]), bundle)
    return {
        "reproduced": found.reproduced,
        "finding": saved.folder.secrets.scrub(found.finding),
        "recent_values": bundle.get("recent", []),
        **found.location,
    }


def _replay(saved: SavedRun, record: Diagnostic, bundle: Mapping[str, Any]) -> Replay:
    if "episode" in bundle:
        return _replay_episode(saved, record, bundle)
    if EVIDENCE in bundle:
        return _replay_problem(saved.config, record, bundle[EVIDENCE])
    if "weights" in bundle:
        return _replay_model(saved, record, bundle)
    return Replay(
        False,
        "This fault has no episode or batch to replay. `rlrun check` with the run's overrides tries its parts.",
    )


def _replay_episode(saved: SavedRun, record: Diagnostic, bundle: Mapping[str, Any]) -> Replay:
    seed = bundle["episode"]["seed"]
    actions = bundle["episode"]["actions"]
    if actions is None:
        what = "The vector env had run" if "copies" in bundle["episode"] else "The episode was"
        return Replay(False, f"{what} too long for its actions to be kept.")
    how = f"a fresh env, reset with seed {seed} and given the episode's {len(actions):,} actions"
    if copies := bundle["episode"].get("copies"):
        how = f"a fresh vector env, reset with seed {seed} and given {len(actions):,} actions for each of its copies"
    with contextlib.closing(make_task(saved.config, Ranks(), lambda _: None)) as task:
        assert isinstance(task, StepTask)
        with contextlib.closing(
            task.make_group(bundle.get("purpose", "train"), copies or 1, lambda *_: 0, FaultPolicy())
        ) as envs:
            try:
                envs.replay(0, seed, actions, bundle["episode"].get("history"))
            except Fault as fault:
                again = fault.record
                step = len(fault.evidence["episode"]["actions"])
                same = (again.code, again.field, again.agent, step) == (
                    record.code,
                    record.field,
                    record.agent,
                    len(actions),
                )
                return Replay(
                    same,
                    f"In {how}, {'the same' if same else 'another'} fault came at step {step:,}: {again.message}",
                )
            longest = max(copy.length for copy in envs.copies)
            if record.code == "episode_too_long" and longest >= min(len(actions), saved.config.algo.max_episode_steps):
                return Replay(True, f"In {how}, the episode again did not end.")
    return Replay(
        False,
        f"In {how}, nothing went wrong. Unless you have fixed it, the fault hangs on something else: randomness "
        "that does not come from self.np_random, state kept between episodes, or the world outside.",
    )


def _replay_problem(config: Config, record: Diagnostic, evidence: Mapping[str, Any]) -> Replay:
    """The same call of a batched problem again, or the same choices on the same instances."""
    if "method" in evidence:
        how = f"called {evidence['method']}() as before"
        again = _call
    else:
        count = extent(evidence["instances"])[0]
        steps = len(evidence["actions"])
        how = f"given the same {count:,} instances and their {steps:,} choices"
        again = _solve
    try:
        task = ProblemTask(config, Ranks(), lambda _: None)
        again(task.problem if evidence["num_nodes"] is None else task.problem_of(evidence["num_nodes"]), evidence)
    except Fault as fault:
        found = fault.record
        same = all(getattr(found, name) == getattr(record, name) for name in ("code", "field", "env_index", "env_step"))
        where = "" if found.env_index is None else f" in instance {found.env_index:,}, at step {found.env_step:,}"
        return Replay(
            same,
            f"In a fresh problem, {how}, {'the same' if same else 'another'} fault came{where}: {found.message}",
        )
    return Replay(
        False,
        f"In a fresh problem, {how}, nothing went wrong. Unless you have fixed it, the fault hangs on something "
        "else: randomness that does not come from generate()'s rng, or state kept in the problem itself.",
    )


def _call(problem: Problem, evidence: Mapping[str, Any]) -> None:
    rng = None
    if evidence["rng"]:
        rng = np.random.default_rng()
        rng.bit_generator.state = evidence["rng"]
    problem_calls.instances_from(problem, evidence["method"], evidence["count"], rng)


def _solve(problem: Problem, evidence: Mapping[str, Any]) -> None:
    instances = as_tensors(evidence["instances"])
    starts = evidence["starts"]
    actions = evidence["actions"]
    count, size = extent(instances)
    state = problem_calls.start(problem, instances, starts)
    valid = torch.ones((count, starts), dtype=torch.bool)
    for time, action in enumerate(actions):
        obs = problem_calls.observe(problem, state, (count, starts, size))
        state, rewards, done = problem_calls.step(problem, state, torch.as_tensor(action))
        if time == len(actions) - 1:  # the run got past the others
            check_observation(obs, valid, time)
            check_rewards(torch.where(valid, rewards, 0), time)
        valid = valid & ~done
        if not valid.any():
            return
    if len(actions) == MAX_STEPS_PER_NODE * size:
        raise too_long()
    problem_calls.observe(problem, state, (count, starts, size))


def _replay_model(saved: SavedRun, record: Diagnostic, bundle: Mapping[str, Any]) -> Replay:
    name, spec = next((name, spec) for name, spec in saved.specs.items() if spec.who == bundle["agent"])
    policy = build_policy(saved.config, name, spec)
    try:
        policy.load_state_dict(bundle["weights"])
    except RuntimeError:
        return Replay(False, "The model's parameters are no longer those of the run, so its weights do not fit.")
    policy.mixed_precision = saved.config.trainer.precision == "bf16-mixed"
    config = policy_configs(saved.config, {name: spec.agents for name, spec in saved.specs.items()})[name]
    stepper = build_stepper(config.optim, policy)
    algo = config.algo
    objective = build_objective(algo) if isinstance(algo, PolicyGradientAlgo) else Objective()
    backend = TorchBackend(policy, stepper.flat, objective)
    try:
        found = (
            _acting(backend, bundle)
            if "obs" in bundle
            else _updating(backend, stepper, record, Batch.from_dict(bundle["batch"]))
        )
    except Fault as fault:
        return Replay(fault.record.code == record.code, f"With the saved weights and inputs, {fault.record.message}")
    except Exception as error:
        return Replay(record.code.endswith("_raised"), f"With the saved weights and inputs, it raised {error!r}.")
    return found or Replay(
        False,
        "With the saved weights and inputs, everything was finite. Unless you have fixed it, the fault hangs on "
        "randomness or on state outside the model's parameters and buffers.",
    )


def _acting(backend: TorchBackend, bundle: Mapping[str, Any]) -> Replay | None:
    def act() -> bool:
        return all(np.isfinite(array).all() for array in backend.act(bundle["obs"], bundle["mask"], None)[1:])

    return None if act() else _bad_layer(backend, act)


def _bad_layer(backend: TorchBackend, forward: Any) -> Replay | None:
    backend.refresh()
    layer = first_bad_output(backend.policy.network, forward)
    finding = f"With the saved weights and inputs, the first output that is not finite is that of {layer}."
    return Replay(True, finding, {"layer": layer}) if layer else None


def _updating(backend: TorchBackend, stepper: Stepper, record: Diagnostic, batch: Batch) -> Replay | None:
    index = np.arange(len(batch))
    network = backend.policy.network
    if record.code == "no_gradient":
        distribution, values, _ = backend.decide(batch)
        list(
            gradient_records(
                network, distribution.log_prob(torch.as_tensor(batch.actions)), values, record.agent, False
            )
        )
        return None
    if record.source == "optimizer":
        _stepping(backend, stepper, record, batch)
        return None
    losses = backend.gradients(batch, index)
    if term := first_bad_term(losses):
        finding = f"The network's outputs are finite on the saved batch, but the {term} loss is {spell(losses[term])}."
        return _bad_layer(backend, lambda: backend.terms(batch)) or Replay(True, finding, {"loss_term": term})
    if math.isfinite(stepper.clip()):
        return None
    if term := term_with_bad_gradient(backend.terms(batch), list(stepper.flat.named.values())):
        finding = f"The {term} loss is finite on the saved batch, but its own gradient is not."
        return Replay(True, finding, {"loss_term": term})
    layer = first_bad_gradient(network, lambda: backend.gradients(batch, index)) or str(record.field)
    finding = f"The loss is finite on the saved batch. Going backwards, the gradient first goes bad {layer}."
    return Replay(True, finding, {"layer": layer})


def _stepping(backend: TorchBackend, stepper: Stepper, record: Diagnostic, batch: Batch) -> None:
    """Raises the fault again, if a fresh optimizer also ruins the last good weights."""
    guard = UpdateGuard(stepper.flat, 0, record.agent, lambda _: None)
    index = np.arange(len(batch))[:256]
    for _ in range(REPLAYED_STEPS):
        losses = backend.gradients(batch, index)
        stepper.clip()
        stepper.step(lambda: losses[TOTAL])  # noqa: B023 - called at once
        guard.movement(dict)
