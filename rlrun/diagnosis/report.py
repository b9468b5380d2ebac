"""What `rlrun explain` shows of a run's evidence: lines for the terminal, and a page with its curves."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlrun.diagnosis.case import Case, Evidence
from rlrun.runs.baseline import difference_text

_SIDES = {"sampled": "with sampled actions", "random": "for random play", "constant": "for the best constant action"}


def title(case: Case) -> str:
    """The run's algorithm, model, env and steps."""
    env = str(case.setting("env.name"))
    if env == case.setting("env.kind") and case.setting("env.id"):
        env = str(case.setting("env.id")).rpartition("/")[2]
    return f"{case.setting('algo.name')} with {case.setting('model.name')} on {env}, {case.steps:,} steps"


def result_lines(case: Case) -> list[str]:
    """Its returns, beside those of its yardsticks."""
    trained, episodes = case.late_return()
    figures = [_mean(case.evaluation, "in evaluation")] if "mean_return" in case.evaluation else []
    figures += [f"{trained:.4g} late in training"] if episodes else []
    for side, words in _SIDES.items():
        if played := case.diagnosis.get(side):
            figures.append(_mean(played, words))
    lines = [f"Return: {', '.join(figures)}."] if figures else []
    if verdict := case.diagnosis.get("verdict"):
        lines.append(f"Verdict: {verdict}.")
    if baseline := case.evaluation.get("baseline"):
        lines.append(
            f"Against the baseline's {_mean(baseline, 'return')}: {baseline['verdict']} ({difference_text(baseline)})."
        )
    for agent, own in case.diagnosis.get("agents", {}).items():
        lines.append(f"Agent {agent}: {own['return']:.4g}, and {own['at_random']:.4g} with random play in its place.")
    return lines


def _mean(result: Mapping[str, Any], whose: str) -> str:
    cut = f" ({result['cut_episodes']:,} of {result['episodes']:,} cut short)" if result.get("cut_episodes") else ""
    return f"{result['mean_return']:.4g} {whose}{cut}"


def nothing_found(case: Case) -> str:
    """What to say where there is no evidence."""
    if len(case.rows) < 3:
        return "Nothing found: the run has too few rows of metrics to judge its learning by."
    looked = "the critic, entropy, updates, rewards, action bounds, discount and curve"
    return f"Nothing found: {looked} give no sign of a problem with learning."


def evidence_lines(found: Sequence[Evidence]) -> list[str]:
    """The findings, numbered, each with what to try."""
    lines = ["The evidence, weightiest first:"]
    for rank, item in enumerate(found, 1):
        whose = f" ({item.agent})" if item.agent else ""
        lines += [f"{rank:>3}. {item.code}{whose}: {item.message}", f"     try  {item.hint}"]
    return lines


# Each metric's title, and a level to read it against.
PANELS: dict[str, tuple[str, float | None]] = {
    "train/return": ("Return", None),
    "train/episode_length": ("Episode length", None),
    "train/explained_variance": ("Explained variance (1 is perfect)", 0.0),
    "loss/entropy": ("Entropy", None),
    "loss/kl": ("KL per update (0.02 is usual)", 0.02),
    "loss/clip_fraction": ("Share of ratios clipped", None),
    "train/reward_rate": ("Share of steps with an unusual reward", 0.0),
    "train/actions_at_bounds": ("Share of actions at a bound", None),
    "loss/value": ("Value loss", None),
}
COLUMNS = 3
WIDTH = 12.0
PANEL_HEIGHT = 2.3
LINE_HEIGHT = 0.2
LINE_LENGTH = 150
MOST_FINDINGS = 6
MOST_POLICIES = 6
FLAGGED = "#b3261e"


def draw_page(case: Case, found: Sequence[Evidence], heading: Sequence[str], path: Path) -> None:
    """Draw the findings over the curves that they rest on. `heading` is a title, and lines to go before them."""
    from matplotlib.figure import Figure

    policies = case.policies()[:MOST_POLICIES]
    keys = [key for key in PANELS if any(_worth_drawing(policy, key) for policy in policies)]
    lines = _lines(found, heading)
    rows = -(-len(keys) // COLUMNS)
    heights = [LINE_HEIGHT * (len(lines) + 1), max(PANEL_HEIGHT * rows, 0.1)]
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    words, curves = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    for position, (text, style) in enumerate(lines):
        words.text(0.012, 1 - (position + 1) / (len(lines) + 1), text, parse_math=False, **{"size": 9.5} | style)
    for position, key in enumerate(keys):
        axes = curves.add_subplot(rows, COLUMNS, position + 1)
        _draw_panel(axes, case, policies, key)
        ranks = [str(rank) for rank, item in enumerate(found[:MOST_FINDINGS], 1) if item.metric == key]
        title = PANELS[key][0] + (f": see {', '.join(ranks)}" if ranks else "")
        axes.set_title(title, size=10, loc="left", color=FLAGGED if ranks else "black")
        if position >= len(keys) - COLUMNS:
            axes.set_xlabel("env steps", size=9)
    figure.savefig(path, dpi=100)


def _worth_drawing(policy: Case, key: str) -> bool:
    """One pass over a rollout has no KL and clips nothing."""
    values = policy.series(key)[1]
    return len(values) > 0 and (key not in ("loss/kl", "loss/clip_fraction") or abs(values).max() > 1e-7)


def _lines(found: Sequence[Evidence], heading: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    lines: list[tuple[str, dict[str, Any]]] = [(heading[0], {"weight": "bold", "size": 12})]
    lines += [(part, {}) for line in heading[1:] for part in textwrap.wrap(line, LINE_LENGTH)]
    for rank, item in enumerate(found[:MOST_FINDINGS], 1):
        text = f"{rank}. {item.code}{f' ({item.agent})' if item.agent else ''}: {item.message}"
        lines += [(part, {"color": FLAGGED}) for part in textwrap.wrap(text, LINE_LENGTH, subsequent_indent="    ")]
        lines += [(f"    {part}", {}) for part in textwrap.wrap(item.hint, LINE_LENGTH)]
    if len(found) > MOST_FINDINGS:
        lines.append((f"The terminal lists {len(found) - MOST_FINDINGS} more.", {}))
    return lines


def _draw_panel(axes: Any, case: Case, policies: Sequence[Case], key: str) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    from rlrun.runs.curve import draw_yardsticks

    whole_run = key in ("train/return", "train/episode_length")
    for policy in [case] if whole_run else policies:
        steps, values = policy.series(key)
        label = "training" if key == "train/return" else (policy.policy or "").replace("$", r"\$")
        axes.plot(steps, values, linewidth=1.1, marker="." if len(steps) < 20 else "", label=label)
    if key == "train/return":
        steps, values = case.series("eval/return")
        if len(steps):
            axes.plot(steps, values, marker="o", markersize=3, linewidth=1.1, label="evaluation")
        draw_yardsticks(axes, case.yardsticks)
    if (level := PANELS[key][1]) is not None:
        axes.axhline(level, color="grey", linestyle=":", linewidth=1)
    if key == "train/explained_variance":
        axes.set_ylim(max(axes.get_ylim()[0], -1.05), 1.05)
    if key == "train/actions_at_bounds":
        axes.set_ylim(0, 1.02)
    if key == "train/reward_rate":
        axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    if key == "loss/entropy":  # from 0, or a flat curve's noise would look like a fall
        axes.set_ylim(min(axes.get_ylim()[0], 0), max(1.05 * axes.get_ylim()[1], 0))
    if key == "train/return" or (len(policies) > 1 and not whole_run):
        axes.legend(frameon=False, fontsize=8)
    axes.set_xlim(0, max(case.steps, 1))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
