"""Do actions change anything, and when do their rewards come? Plays of one seed with other actions tell."""

from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.env.lab import LEAST_STEPS, Conditions, Lab
from rlrun.diagnosis.env.trace import Trace, differences, same_observations, stands_still
from rlrun.guards.records import Record
from rlrun.seeding import generator

# Before actions are called idle: how many must have differed, and the steps of the longer plays that confirm it.
LEAST_CHANGED, CONFIRMING_STEPS = 30, 1_000
MOST_POLICIES = 6
LEAST_PAID = 4


def action_effect(lab: Lab) -> Iterator[Record]:
    if not lab.repeats:
        return
    for name in list(lab.specs)[:MOST_POLICIES]:
        others = Conditions(actions=1, where=lambda policy, _, name=name: policy == name)  # type: ignore[misc]
        other = lab.play(lab.clean(), others)
        lab.seen.append(other)
        if not any(differences(lab.base, other)):
            yield from _confirm_idle(lab, name, others)
        elif same_observations(lab.base, other):
            lab.facts[name]["rewards_immediate"] = _rewards_immediate(lab, name)
        else:
            lab.facts[name]["actions_move_state"] = True
            ours, theirs = _rewards(lab.base, name), _rewards(other, name)
            varied = len(np.unique(ours)) > 1 and (ours != np.median(ours)).sum() >= 2 * LEAST_PAID
            lab.facts[name]["rewards_ignore_actions"] = bool(varied and np.array_equal(ours, theirs))


def _rewards(trace: Trace, name: str) -> np.ndarray:
    return np.array([step.rewards[name].sum() for step in trace])


def _changed(lab: Lab, first: Trace, second: Trace, name: str) -> np.ndarray:
    """For each step, whether the env got another action."""
    for_env = lab.specs[name].actions.for_env
    pairs = [(one.actions[name], other.actions[name]) for one, other in zip(first, second, strict=True)]
    return np.array([bool(len(one)) and repr(for_env(one)) != repr(for_env(other)) for one, other in pairs])


def _confirm_idle(lab: Lab, name: str, others: Conditions) -> Iterator[Record]:
    """An effect may be rare, or come only at an episode's end."""
    steps = max(min(CONFIRMING_STEPS, int(lab.seconds / lab.step_seconds), 8 * lab.most_steps), len(lab.base))
    first = lab.play(lab.clean(), steps=steps)
    second = lab.play(lab.clean(), others, steps)
    episodes = sum(step.ended for step in first)
    if any(differences(first, second)):
        lab.facts[name]["rewards_immediate"] = same_observations(first, second) and _rewards_immediate(lab, name)
        return
    changed = int(_changed(lab, first, second, name).sum())
    if not episodes or changed < LEAST_CHANGED:
        return
    who = lab.specs[name].who
    lab.facts[name]["actions_ignored"] = True
    # With no reward to be seen at all, a rare one may be waiting for the right action.
    frozen = all(stands_still(first, policy) for policy in lab.specs)
    if frozen or len(np.unique(_rewards(first, name))) > 1:
        message = (
            f"{f'the actions of {who}' if who else 'actions'} change nothing: {changed:,} other actions in {steps:,} "
            f"steps ({episodes:,} episode{'s' * (episodes > 1)}) gave the very same observations and rewards."
        )
        hint = "Check that step() uses its argument: its type, its scale, and any cast to int or comparison."
        yield Record("actions_ignored", message, hint, "env", "action", who)


def _rewards_immediate(lab: Lab, name: str) -> bool:
    """With a third of the actions changed, only the rewards of those very steps may differ."""
    affordable = int(lab.seconds / 4 / lab.step_seconds)
    steps = max(len(lab.base), min(8 * (lab.most_steps - LEAST_STEPS), affordable, CONFIRMING_STEPS))
    chosen = generator(lab.seed, "changed steps").random(steps) < 1 / 3
    first = lab.play(lab.clean(), steps=steps)
    some = Conditions(actions=1, where=lambda policy, step: policy == name and bool(chosen[step]))
    second = lab.play(lab.clean(), some, steps)
    differs = _rewards(first, name) != _rewards(second, name)
    ended = any(step.ended for step in first)
    immediate = differs.sum() >= LEAST_PAID and not differs[~chosen].any()
    return bool(ended and immediate and same_observations(first, second))
