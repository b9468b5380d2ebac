"""Do actions change anything? Plays of one seed with other actions tell."""

from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.env.lab import Conditions, Lab
from rlrun.diagnosis.env.trace import Trace, differences, rewards_of, same_observations, stands_still
from rlrun.guards.records import Record

# Before actions are called idle: how many must have differed, and the steps of the longer plays that confirm it.
LEAST_CHANGED, CONFIRMING_STEPS = 30, 1_000
MOST_POLICIES = 6
LEAST_VARIED = 8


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
            lab.unmoved.append(name)
        else:
            lab.facts[name]["actions_move_state"] = True
            ours, theirs = rewards_of(lab.base, name), rewards_of(other, name)
            varied = len(np.unique(ours)) > 1 and (ours != np.median(ours)).sum() >= LEAST_VARIED
            lab.facts[name]["rewards_ignore_actions"] = bool(varied and np.array_equal(ours, theirs))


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
        yield Record("actions_ignored", message, hint, "env", "action", who)
