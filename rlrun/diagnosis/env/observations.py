"""Does the observation vary, and use its declared range?"""

from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.env.lab import Conditions, Lab
from rlrun.diagnosis.env.trace import Trace, stands_still
from rlrun.envs.observations import Leaf
from rlrun.guards.records import Record

# A suspicion is confirmed on this many further seeds, since an observation may change only between episodes.
SEEDS, STEPS_EACH, LEAST_OBSERVATIONS = 20, 4, 60
# Bytes up to DIM are codes, as MiniGrid's are, or a dark picture: worth a word only if the run fails.
DIM = 16


def observations(lab: Lab) -> Iterator[Record]:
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
                yield Record("obs_range_unused", message, hint, "env", leaf.name, spec.who)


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
) -> Iterator[Record]:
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
    yield Record("obs_constant", message, hint, "env", leaf.name, lab.specs[name].who)
