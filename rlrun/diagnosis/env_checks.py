"""Experiments on an env's actions, observations and rewards, on copies that training never uses."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from rlrun.diagnosis.deadline import harmless
from rlrun.diagnosis.determinism import repeats, seeds_matter
from rlrun.diagnosis.lab import (
    LEAST_STEPS,
    Conditions,
    Lab,
    Trace,
    differences,
    rewards_of,
    same_observations,
    stands_still,
)
from rlrun.envs.access import time_limits
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.nesting import flattened
from rlrun.envs.spaces.observations import Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.guards.values import element_name
from rlrun.models.distributions import unbounded
from rlrun.seeding import generator


def action_bounds(spec: PolicySpec) -> Iterator[Diagnostic]:
    """Do the action space's bounds leave a choice?"""
    for name, _, box in flattened(spec.action_space, "action"):
        if not isinstance(box, spaces.Box):
            continue
        low = box.low.astype(np.float64)
        high = box.high.astype(np.float64)
        equal = np.argwhere(np.atleast_1d(low == high))
        if len(equal):
            at = tuple(equal[0])[: low.ndim]
            field = element_name(name, at)
            which = "every action is the same" if len(equal) == low.size and name == "action" else "it cannot change"
            message = f"action_space has equal bounds for {field}: low and high are both {low[at]:g}, so {which}."
            hint = "Correct low and high in action_space, or leave a fixed element out of it."
            yield Diagnostic("action_bounds_equal", message, hint, "env", field, spec.who)


def shadowed_time_limit(envs: EnvGroup, key: str) -> Iterator[Diagnostic]:
    """Does a shorter time limit lie inside the outermost? `key` is the env's section."""
    outer, *inner = envs.apply(0, time_limits) or [0]
    if inner and min(inner) < outer:
        message = (
            f"the TimeLimit of {outer:,} steps has no effect: the env inside it has its own of {min(inner):,}, "
            "which ends every episode first."
        )
        field = f"{key}.kwargs.max_episode_steps"
        hint = f"In its place, set {field}={outer}, or pass max_episode_steps to gym.make where your code calls that."
        yield Diagnostic("time_limit_shadowed", message, hint, "env", field)


# Before actions are called idle: how many must have differed, and the steps of the longer plays that confirm it.
LEAST_CHANGED = 30
CONFIRMING_STEPS = 1_000
MOST_POLICIES = 6
LEAST_VARIED = 8


def action_effect(lab: Lab) -> Iterator[Diagnostic]:
    """Do actions change anything? Plays of one seed with other actions tell."""
    if not lab.repeats:
        return
    for name in list(lab.specs)[:MOST_POLICIES]:
        others = Conditions(actions=1, where=lambda policy, _, name=name: policy == name)  # type: ignore[misc]
        other = lab.play(lab.clean(), others)
        lab.seen.append(other)
        if not any(differences(lab.base, other)):
            yield from _confirm_idle(lab, name, others)
        elif same_observations(lab.base, other):
            lab.unmoved.append(name)
        else:
            lab.facts[name]["actions_move_state"] = True
            ours = rewards_of(lab.base, name)
            theirs = rewards_of(other, name)
            varied = len(np.unique(ours)) > 1 and (ours != np.median(ours)).sum() >= LEAST_VARIED
            lab.facts[name]["rewards_ignore_actions"] = bool(varied and np.array_equal(ours, theirs))


def _changed(lab: Lab, first: Trace, second: Trace, name: str) -> np.ndarray:
    """For each step, whether the env got another action."""
    for_env = lab.specs[name].actions.for_env
    pairs = [(one.actions[name], other.actions[name]) for one, other in zip(first, second, strict=True)]
    return np.array([bool(len(one)) and repr(for_env(one)) != repr(for_env(other)) for one, other in pairs])


def _confirm_idle(lab: Lab, name: str, others: Conditions) -> Iterator[Diagnostic]:
    """An effect may be rare, or come only at an episode's end."""
    steps = max(min(CONFIRMING_STEPS, int(lab.seconds / lab.step_seconds), 8 * lab.most_steps), len(lab.base))
    first = lab.play(lab.clean(), steps=steps)
    second = lab.play(lab.clean(), others, steps)
    episodes = sum(step.ended for step in first)
    if any(differences(first, second)):
        lab.unmoved += [name] if same_observations(first, second) else []
        return
    changed = int(_changed(lab, first, second, name).sum())
    if not episodes or changed < LEAST_CHANGED:
        return
    who = lab.specs[name].who
    lab.facts[name]["actions_ignored"] = True
    # With no reward to be seen at all, a rare one may be waiting for the right action.
    frozen = all(stands_still(first, policy) for policy in lab.specs)
    if frozen or len(np.unique(rewards_of(first, name))) > 1:
        message = (
            f"{f'the actions of {who}' if who else 'actions'} change nothing: {changed:,} other actions in {steps:,} "
            f"steps ({episodes:,} episode{'s' * (episodes > 1)}) gave the very same observations and rewards."
        )
        hint = "Check that step() uses its argument: its type, its scale, and any cast to int or comparison."
        if unbounded(lab.specs[name].actions).any():
            hint = f"Give the action's Box its bounds: without them, the policy tries only values near 0. {hint}"
        yield Diagnostic("actions_ignored", message, hint, "env", "action", who)


# A suspicion is confirmed on this many further seeds, since an observation may change only between episodes.
SEEDS = 20
STEPS_EACH = 4
LEAST_OBSERVATIONS = 60
# Bytes up to DIM are codes, as MiniGrid's are, or a dark picture: worth a word only if the run fails.
DIM = 16


def observations(lab: Lab) -> Iterator[Diagnostic]:
    """Does the observation vary, and use its declared range?"""
    traces = [lab.base, *lab.seen]
    suspects = [name for name in lab.specs if _suspect(lab, traces, name)]
    if suspects:
        for seeds in range(2, 2 + SEEDS):
            traces.append(lab.play(lab.envs, Conditions(seeds, seeds, seeds), STEPS_EACH))
    for name, spec in lab.specs.items():
        count = sum(len(step.actions[name]) for trace in traces for step in trace)
        if count < LEAST_OBSERVATIONS:
            continue
        ranges = _ranges(lab, traces, name)
        still = [leaf for leaf, (low, high) in ranges.items() if (low == high).all()]
        lab.facts[name]["constant"] = [leaf.name for leaf in still]
        if ranges and len(still) == len(ranges):
            lab.facts[name]["blind"] = True
            yield from _never_varies(lab, name, ranges, count)
            continue
        lab.facts[name]["still_within_episodes"] = all(stands_still(trace, name) for trace in [lab.base, *lab.seen])
        for leaf, (_, high) in ranges.items():
            if leaf.is_bytes and leaf not in still and high.max() <= DIM:
                lab.facts[name]["dim"] = {"field": leaf.name, "largest": float(high.max())}
            if leaf.is_bytes and leaf not in still and high.max() <= 1:
                message = (
                    f"{leaf.name} is declared from 0 to 255, but its largest value in {count:,} observations was "
                    f"{high.max():.3g}. It is divided by 255, so at that scale the policy sees almost nothing."
                )
                hint = "Declare it as Box(0, 1, dtype=np.float32), or multiply it by 255."
                yield Diagnostic("obs_range_unused", message, hint, "env", leaf.name, spec.who)


def _ranges(lab: Lab, traces: list[Trace], name: str) -> dict[Leaf, tuple[np.ndarray, np.ndarray]]:
    """Each element's least and largest value. A mask says what is legal, not what is wise."""
    ranges = {}
    for leaf in lab.specs[name].observations.leaves.values():
        values = np.concatenate([step.obs[name][leaf.name] for trace in traces for step in trace])
        if values.size and not leaf.name.endswith("_mask"):
            ranges[leaf] = values.min(0), values.max(0)
    return ranges


def _suspect(lab: Lab, traces: list[Trace], name: str) -> bool:
    ranges = _ranges(lab, traces, name)
    dark = any(leaf.is_bytes and high.max() <= 1 for leaf, (_, high) in ranges.items())
    return dark or all((low == high).all() for low, high in ranges.values())


def _never_varies(
    lab: Lab, name: str, ranges: dict[Leaf, tuple[np.ndarray, np.ndarray]], count: int
) -> Iterator[Diagnostic]:
    """A bandit has nothing to show, and says so with a placeholder: one number, or one step to an episode."""
    size = sum(low.size for low, _ in ranges.values())
    pictures = any(len(leaf.shape) > 1 for leaf in ranges)
    if size <= 1 or (all(step.ended for step in lab.base) and not pictures):
        return
    leaf, (low, _) = next(iter(ranges.items()))
    value = f" {leaf.name} is always {low.flat[0]:g} everywhere." if low.min() == low.max() else ""
    message = f"the observation has never varied, in {count:,} observations from over {SEEDS} seeds.{value}"
    hint = "Check that reset() and step() return the present state."
    if leaf.is_bytes:
        hint = "Check that the frame is drawn, and that fractions are multiplied by 255 before a cast to uint8."
    yield Diagnostic("obs_constant", message, hint, "env", leaf.name, lab.specs[name].who)


# Within this share of its size, float32 has about ten numbers. Below the second share, a float64 is rounding too.
FLOAT32_SPREAD = 1e-6
FLOAT64_SPREAD = 1e-13


def lost_to_rounding(lab: Lab) -> Iterator[Diagnostic]:
    """Does a feature vary as the env gives it, but too little for float32 to keep?"""
    for name, spec in lab.specs.items():
        if not any(len(step.actions[name]) for step in lab.base):
            continue
        for leaf, (low, high) in _ranges(lab, [lab.base, *lab.seen], name).items():
            if leaf.kind != "real":
                continue
            # Near 1 it is a cosine, a norm or a sum of shares, whose last digits tell nothing.
            flat = (high - low < FLOAT32_SPREAD * np.abs(high)) & ~np.isclose(np.abs(high), 1)
            if not (flat.any() and any(value.itemsize > 4 for value in _as_given(lab, name, leaf))):
                continue
            steps = itertools.islice(lab.steps(lab.envs), min(len(lab.base), LEAST_STEPS))
            given = np.array([value for _ in steps for value in _as_given(lab, name, leaf)], np.float64)
            spread = np.ptp(given, 0)
            for index in np.argwhere(flat & (spread > FLOAT64_SPREAD * np.abs(high)))[:1]:
                field = element_name(leaf.name, index)
                origin = f"{given[0][tuple(index)]:.12g}"
                message = (
                    f"{field} varies by {spread[tuple(index)]:.3g} around {origin}. Observations are stored as "
                    "float32, which keeps seven digits, so the policy sees little or nothing of that."
                )
                hint = f"Subtract a fixed origin such as {origin} in the env, or count from the episode's start."
                yield Diagnostic("obs_lost_to_rounding", message, hint, "env", field, spec.who)


def _as_given(lab: Lab, name: str, leaf: Leaf) -> list[np.ndarray]:
    """Each agent's latest value of a leaf, in the env's own dtype."""
    given = lab.envs.buffers[name].given
    return [np.array(leaf.read(leaf.find(obs), check=False)) for obs in given if obs is not None]


# So many late rewards would all fall on changed steps once in 81 times.
LEAST_PAID = 4
MOST_DELAY_STEPS = 2_000


def reward_delay(lab: Lab) -> None:
    """Does each reward follow from that step's action alone? Then no discount but 0 suits the env.

    It gives no warning, only a fact. Where actions move the state, a later reward may always depend on them.
    """
    for name in lab.unmoved:
        steps = len(lab.base)
        most = min(16 * (lab.most_steps - LEAST_STEPS), MOST_DELAY_STEPS)
        while (immediate := _immediate(lab, name, steps)) is None and steps < most:
            steps = min(4 * steps, most)
        lab.facts[name]["rewards_immediate"] = bool(immediate)


def _immediate(lab: Lab, name: str, steps: int) -> bool | None:
    """With a third of the actions changed, only those very steps' rewards may differ. None if too few did."""
    chosen = generator(lab.seed, "changed steps").random(steps) < 1 / 3
    first = lab.base if steps == len(lab.base) else lab.play(lab.clean(), steps=steps)
    some = Conditions(actions=1, where=lambda policy, step: policy == name and bool(chosen[step]))
    second = lab.play(lab.clean(), some, steps)
    differs = rewards_of(first, name) != rewards_of(second, name)
    if differs[~chosen].any() or not same_observations(first, second):
        return False
    return True if differs.sum() >= LEAST_PAID and any(step.ended for step in first) else None


LEAST_DECISIONS = 20
ALIKE_STEPS = 200
# Of two plays that pay alike, one has so many rewards above all of the other's once in a thousand times.
LEAST_ABOVE = 10


def agents_alike(lab: Lab) -> Iterator[Diagnostic]:
    """Do agents that share a policy always see the same, where it would pay to act differently?"""
    for name, spec in lab.specs.items():
        if spec.slots < 2 or not _twins(lab, name, [lab.base, *lab.seen]):
            continue
        # What tells them apart may come only in some episodes.
        others = [lab.play(lab.envs, Conditions(seeds, seeds, seeds), STEPS_EACH) for seeds in range(2, 2 + SEEDS)]
        twins = _twins(lab, name, [lab.base, *lab.seen, *others])
        if twins and not (lab.repeats and _may_act_alike(lab, name, twins)):
            names = ", ".join(twins[:MOST_POLICIES]) + ", ..." * (len(twins) > MOST_POLICIES)
            message = (
                f"the agents {names} share a policy and always see the same observation, so they cannot learn to "
                "act differently."
            )
            hint = "Set env.policies=separate, or add each agent's index to its observation."
            yield Diagnostic("agents_look_alike", message, hint, "env", "env.policies", spec.who)


def _views(lab: Lab, name: str, trace: Trace) -> dict[str, list[bytes]]:
    """What each of a policy's agents was shown at each of its decisions."""
    views: dict[str, list[bytes]] = {agent: [] for agent in lab.specs[name].agents}
    for step in trace:
        arrays = [array for array in (*step.obs[name].values(), step.masks[name]) if array is not None]
        for row, agent in enumerate(itertools.compress(views, step.live[name])):
            views[agent].append(b"".join(array[row].tobytes() for array in arrays))
    return views


def _twins(lab: Lab, name: str, traces: list[Trace]) -> list[str]:
    """The largest group of agents that saw the same. Some of many may see nothing by chance, so theirs must vary."""
    seen: dict[str, list[bytes]] = {agent: [] for agent in lab.specs[name].agents}
    for trace in traces:
        views = _views(lab, name, trace)
        decisions = min(map(len, views.values()))
        for agent, own in views.items():
            seen[agent] += own[:decisions]
    groups: dict[tuple[bytes, ...], list[str]] = {}
    for agent, own in seen.items():
        groups.setdefault(tuple(own), []).append(agent)
    view, twins = max(groups.items(), key=lambda group: len(group[1]))
    tells = len(twins) == len(seen) or len(set(view)) > 1
    return twins if len(twins) > 1 and len(view) >= LEAST_DECISIONS and tells else []


def _may_act_alike(lab: Lab, name: str, twins: list[str]) -> bool:
    """Whether it makes no difference which of them takes which action, and equal actions earn as much as any."""
    steps = min(ALIKE_STEPS, 5 * lab.most_steps)
    count = len(twins)
    apart, swapped, alike = (
        lab.play(lab.clean(), Conditions(agents=dict(zip(twins, streams, strict=True))), steps)
        for streams in (range(count), [*range(1, count), 0], [0] * count)
    )
    if _views(lab, name, apart)[twins[0]] != _views(lab, name, swapped)[twins[0]]:
        return False
    rewards = [rewards_of(trace, name) for trace in (apart, swapped, alike)]
    # What agents earn between their turns shows only in the returns.
    returns = [np.array([step.returns[0] for step in trace if step.ended]) for trace in (apart, swapped, alike)]
    take_turns = not all(step.live[name].all() for step in apart)
    return _pays_alike(*returns) and (take_turns or _pays_alike(*rewards))


def _pays_alike(apart: np.ndarray, swapped: np.ndarray, alike: np.ndarray) -> bool:
    rounding = 1e-5 * np.abs(apart).max(initial=0)
    if apart.shape != swapped.shape or not np.allclose(apart, swapped, atol=rounding):
        return False
    return not len(alike) or (apart > alike.max() + rounding).sum() < LEAST_ABOVE


# Each may use what those before it have left in the lab.
EXPERIMENTS = (repeats, seeds_matter, action_effect, observations, lost_to_rounding, agents_alike)


def run_env_experiments(lab: Lab, warn: Warn) -> None:
    """Run them all, until the env's first fault or the end of the lab's time."""
    with contextlib.closing(lab), harmless("The experiments on the env"):
        lab.begin()
        for experiment in EXPERIMENTS:
            for record in experiment(lab):
                warn(record)
        reward_delay(lab)
