"""A comparison in words and table cells, the same for the terminal and for Markdown."""

import math
from collections.abc import Sequence

from rlrun.analysis.groups import Comparison, Group, Pair, Ranking, same_budget
from rlrun.analysis.results import AREA, FINAL_RETURN
from rlrun.analysis.stats import ENOUGH_SEEDS, RARE_FAILURE

HEADINGS = ("group", "n", "mean", "95% interval", "IQM", "area", "steps", "seconds")
MAX_PAIRS = 15
MAX_BLOCKS = 8


def metric_name(metric: str, ranking: Ranking) -> str:
    """What headings call the metric of one env."""
    if _validated(ranking):
        return "validation return" if metric == FINAL_RETURN else f"validation {metric.removeprefix('eval.')}"
    return {FINAL_RETURN: "final evaluation return", AREA: "area under the learning curve"}.get(metric, metric)


def _validated(ranking: Ranking) -> bool:
    return any(run.validated for group in ranking.groups for run in group.runs)


def title(comparison: Comparison, ranking: Ranking) -> str:
    """The heading of one env's table."""
    by = f", by {comparison.by}" if comparison.by else ""
    return f"{ranking.env}: {metric_name(comparison.metric, ranking)}{by}"


def cells(ranking: Ranking) -> list[list[str]]:
    """One row per group, under HEADINGS."""
    spec = _format(ranking.groups)
    rows = []
    for group in ranking.groups:
        value = group.value
        if value.std is None:
            interval = "one seed"
        elif value.std == 0:
            interval = "no spread" if ranking.blocks else "all equal"
        else:
            interval = f"[{value.ci_low:{spec}}, {value.ci_high:{spec}}]"
        rows.append(
            [
                group.name,
                f"{value.n} of {value.n + group.missing}" if group.missing else str(value.n),
                f"{value.mean:{spec}}",
                interval,
                f"{value.iqm:{spec}}",
                f"{group.area.mean:{spec}}" if group.area else "-",
                f"{group.steps:,.0f}",
                "-" if group.seconds is None else f"{group.seconds:,.1f}",
            ]
        )
    return rows


def findings(ranking: Ranking) -> list[str]:
    """What the data of one env supports, a sentence each."""
    lines = []
    if blocks := ranking.blocks:
        listed = "; ".join(blocks[:MAX_BLOCKS]) + ("; …" if len(blocks) > MAX_BLOCKS else "")
        lines.append(f"Each mean is over {len(blocks)} blocks: {listed}.")
    if _validated(ranking):
        lines.append(f"Ranked on the validation period. For the test period, add --metric {FINAL_RETURN}.")
    if cut := [group.name for group in ranking.groups if any(run.cut for run in group.runs)]:
        lines.append(f"{', '.join(cut)}: episodes were cut short, so these are not the returns of whole episodes.")
    runs = sum(group.value.n for group in ranking.groups)
    capped = sum(map(ranking.at_ceiling, ranking.groups))
    if capped == runs:
        lines.append(
            f"Every run ends at {ranking.ceiling:.6g}: a ceiling (or floor) that hides any difference. "
            "The area under the learning curve shows how soon each got there."
        )
    elif capped:
        lines.append(f"{capped} of {runs} runs end at {ranking.ceiling:.6g}: a ceiling, where intervals run narrow.")

    pairs = ranking.pairs
    if len(pairs) > MAX_PAIRS:
        pairs = [pair for pair in pairs if pair.a is pairs[0].a][:MAX_PAIRS]
    spec = _format(ranking.groups)
    lines += [_sentence(pair, spec) for pair in pairs]
    if len(pairs) < len(ranking.pairs):
        supported = sum(pair.differs or pair.higher_area is not None for pair in ranking.pairs)
        lines.append(f"The data shows a difference in {supported} of all {len(ranking.pairs)} pairs: see the JSON.")

    single = [group.name for group in ranking.groups if group.value.n == len(group.blocks)]
    if single and len(ranking.groups) > 1:
        which = ", ".join(single) if len(single) <= 3 else f"{len(single)} groups"
        lines.append(f"{which}: one seed, so cannot tell. Run more, as with -m seed=0,1,2,3,4.")
    if not all(same_budget(ranking.groups[0], group) for group in ranking.groups):
        lines.append("These groups trained for different numbers of steps.")
    return lines


def method(comparison: Comparison) -> list[str]:
    """How the verdicts were reached, and how far the intervals can be trusted."""
    pairs = [pair for ranking in comparison.rankings for pair in ranking.pairs]
    groups = [group for ranking in comparison.rankings for group in ranking.groups]
    lines = []
    if tests := sum((pair.p is not None) + (pair.area_p is not None) for pair in pairs):
        correction = f", corrected for {tests} comparisons (Holm)" if tests > 1 else ""
        unit = " on each seed's mean over the blocks," if any(len(group.blocks) > 1 for group in groups) else ""
        lines.append(f"Differences are Welch's t-tests{unit} at the 5% level{correction}.")
        if any(group.missing for group in groups):
            lines.append("In the tests a missing run counts against the leader, as the worst or best value seen.")
    if small := [group.value.seeds for group in groups if 1 < group.value.seeds < ENOUGH_SEEDS]:
        lines.append(
            f"{min(small)} seeds are too few for a sure interval: if one seed in five fails to learn, they show "
            f"no failure {(1 - RARE_FAILURE) ** min(small):.0%} of the time. {ENOUGH_SEEDS} nearly always do."
        )
    return lines


def doubt(pair: Pair) -> str | None:
    """Why a pair has no verdict, if it is for want of runs."""
    if pair.differs or pair.higher_area:
        return None
    if pair.seeds_needed:
        return f"too few seeds; run {pair.seeds_needed} or more of each"
    missing = pair.a.missing + pair.b.missing
    return f"allowing for {missing} missing {'run' if missing == 1 else 'runs'}" if missing else None


def _sentence(pair: Pair, spec: str) -> str:
    a = pair.a
    b = pair.b
    gaps = pair.gaps
    ahead = f" It leads in {sum(gap > 0 for gap in gaps)} of {len(gaps)} blocks." if len(gaps) > 1 else ""
    if pair.differs:
        return f"{a.name} is higher than {b.name}, by {a.value.mean - b.value.mean:{spec}} ({_p(pair.p)}).{ahead}"
    if (winner := pair.higher_area) and a.area and b.area:
        loser = b if winner is a else a
        gap = abs(a.area.mean - b.area.mean)
        return f"{winner.name} has a larger area than {loser.name}, by {gap:{spec}} ({_p(pair.area_p)})."
    evidence = [_p(pair.p)] if pair.p is not None else []
    evidence += [f"area {_p(pair.area_p)}"] if pair.area_p is not None else []
    evidence += filter(None, [doubt(pair)])
    return f"{a.name} against {b.name}: cannot tell ({', '.join(evidence) or 'all equal'})."


def _p(p: float | None) -> str:
    return "p < 0.001" if p is not None and p < 0.001 else f"p = {p:.3f}"


def _format(groups: Sequence[Group]) -> str:
    """One format for a whole table: four digits of the largest mean, and two of the tightest interval."""
    largest = max(abs(group.value.mean) for group in groups) or 1.0
    widths = [group.value.margin for group in groups if group.value.margin]
    decimals = 3 - math.floor(math.log10(largest))
    if widths:
        decimals = min(max(decimals, 1 - math.floor(math.log10(min(widths)))), decimals + 3)
    return f".{max(decimals, 0)}f" if 1e-5 <= largest < 1e12 else ".3e"
