"""Does each reward follow from that step's action alone? Then no discount but 0 suits the env."""

from collections.abc import Iterator

from rlrun.diagnosis.env.lab import LEAST_STEPS, Conditions, Lab
from rlrun.diagnosis.env.trace import rewards_of, same_observations
from rlrun.guards.records import Record
from rlrun.seeding import generator

# So many late rewards would all fall on changed steps once in 81 times.
LEAST_PAID = 4
MOST_STEPS = 2_000


def reward_delay(lab: Lab) -> Iterator[Record]:
    """It gives no warning, only a fact. Where actions move the state, a later reward may always depend on them."""
    for name in lab.unmoved:
        steps, most = len(lab.base), min(16 * (lab.most_steps - LEAST_STEPS), MOST_STEPS)
        while (immediate := _immediate(lab, name, steps)) is None and steps < most:
            steps = min(4 * steps, most)
        lab.facts[name]["rewards_immediate"] = bool(immediate)
    yield from ()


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
