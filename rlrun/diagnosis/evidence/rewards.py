"""How rare are the rewards that tell actions apart?"""

from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.evidence.case import Case, Evidence
from rlrun.guards.remedies import exploration_key, explore_more

RARE = 0.002
METRIC = "train/reward_rate"


def rewards(case: Case) -> Iterator[Evidence]:
    rates, lengths = case.series(METRIC)[1], case.series("train/episode_length")[1]
    if not case.struggling or not len(rates):
        return
    rate = float(rates.mean())
    usual = case.late("train/return", 1.0)
    # With one reward at every step, as in CartPole, it is the episode's length that tells.
    lengths_tell = usual != 0 and len(lengths) > 0 and np.mean(lengths != np.median(lengths)) > 0.25
    if rate < RARE and not lengths_tell:
        seen = f"one step in {1 / rate:,.0f}" if rate else "no step that was looked at"
        message = f"rewards are rare: {seen} earned anything but the usual amount."
        algo = case.setting("algo", {})
        hint = f"Reward progress towards the goal, or start nearer to it; or {explore_more(algo)} and train longer."
        yield Evidence("rewards_rare", 0.7, message, hint, exploration_key(algo), "env", rate, METRIC)
