"""What the experiments on the env noted: some sound envs show it too, so most counts only in a run that struggles."""

from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence


def experiments(case: Case) -> Iterator[Evidence]:
    facts = case.facts
    # An agent may well see one thing all episode, or be paid only through what others make of its actions.
    weight = 0.25 if case.agents else 0.84
    shown = "Check that step() returns the present state."
    # A policy can gain much without seeing, by finding the best constant action.
    if facts.get("still_within_episodes") and (case.struggling or not case.agents):
        message = "the observation changes at reset() only, and never within an episode."
        yield Evidence("obs_stale", weight + 0.02, message, shown, "obs", "env")
    if not case.struggling:
        return
    if facts.get("blind"):
        message = "the observation has never varied, so the policy cannot tell one state from another."
        yield Evidence("obs_constant", 0.85, message, shown, "obs", "env")
    elif facts.get("constant"):
        names = ", ".join(facts["constant"])
        yield Evidence("obs_part_constant", 0.5, f"{names} never varied before training.", shown, names, "env")
    if dim := facts.get("dim"):
        message = f"{dim['field']} is divided by its declared 255, but reached only {dim['largest']:g}."
        hint = "Declare the range that it really has, or scale it up in a wrapper."
        yield Evidence("obs_range_unused", 0.55, message, hint, dim["field"], "env", dim["largest"])
    if facts.get("actions_ignored"):
        message = "before training, other actions on one seed gave the very same observations and rewards."
        hint = "Check that step() uses its argument, and computes the reward."
        yield Evidence("actions_ignored", 0.84, message, hint, "action", "env")
    if facts.get("rewards_ignore_actions"):
        message = "before training, other actions on one seed changed the observations, but not one reward."
        hint = "Check that the reward is computed from the state after the action."
        yield Evidence("reward_ignores_actions", weight, message, hint, "reward", "env")
