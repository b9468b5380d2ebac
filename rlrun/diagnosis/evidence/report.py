"""A run's result and evidence, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.diagnosis.evidence.case import Case, Evidence

_SIDES = {"sampled": "with sampled actions", "random": "for random play"}


def title(case: Case) -> str:
    env = str(case.setting("env.name"))
    if env == case.setting("env.kind") and case.setting("env.id"):
        env = str(case.setting("env.id")).rpartition("/")[2]
    return f"{case.setting('algo.name')} with {case.setting('model.name')} on {env}, {case.steps:,} steps"


def result_lines(case: Case) -> list[str]:
    trained, episodes = case.late_return()
    figures = [_mean(case.evaluation, "in evaluation")] if "mean_return" in case.evaluation else []
    figures += [f"{trained:.4g} late in training"] if episodes else []
    for side, words in _SIDES.items():
        if played := case.diagnosis.get(side):
            figures.append(_mean(played, words))
    lines = [f"Return: {', '.join(figures)}."] if figures else []
    for agent, own in case.diagnosis.get("agents", {}).items():
        lines.append(f"Agent {agent}: {own['return']:.4g}, and {own['at_random']:.4g} with random play in its place.")
    return lines


def _mean(result: Mapping[str, Any], whose: str) -> str:
    cut = f" ({result['cut_episodes']:,} of {result['episodes']:,} cut short)" if result.get("cut_episodes") else ""
    return f"{result['mean_return']:.4g} {whose}{cut}"


def nothing_found(case: Case) -> str:
    if len(case.rows) < 3:
        return "Nothing found: the run has too few rows of metrics to judge its learning by."
    looked = "the critic, entropy, updates, rewards, action bounds, discount and curve"
    return f"Nothing found: {looked} give no sign of a problem with learning."


def evidence_lines(found: Sequence[Evidence]) -> list[str]:
    lines = ["The evidence, weightiest first:"]
    for rank, item in enumerate(found, 1):
        whose = f" ({item.agent})" if item.agent else ""
        lines += [f"{rank:>3}. {item.code}{whose}: {item.message}", f"     try  {item.hint}"]
    return lines
