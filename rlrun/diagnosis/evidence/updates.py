"""Were the updates too large, too small or too few?"""

from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.evidence.case import Case, Evidence

KL_HIGH, CLIPPED_HIGH = 0.1, 0.4
FEW_UPDATES, FEW_STEPS = 50, 20_000
# Adam and Lion move a weight by at most the rate in each update, and weights are of size 0.1 or so.
LEAST_TRAVEL = 0.02


def updates(case: Case) -> Iterator[Evidence]:
    rate = case.first("train/lr")
    kl, clipped = case.late("loss/kl", 1.0), case.late("loss/clip_fraction", 1.0)
    if kl > KL_HIGH or (clipped > CLIPPED_HIGH and case.struggling):
        share = f", and {clipped:.0%} of the ratios are clipped" if clipped > 0 else ""
        message = f"updates are too large: KL is typically {kl:.2g}, where 0.02 is usual{share}."
        if not kl > KL_HIGH:
            message = f"updates are too large: {clipped:.0%} of the ratios are clipped."
        hint = f"Lower optim.lr={case.setting('optim.lr', rate):g} or algo.epochs, or set algo.target_kl=0.03."
        yield Evidence("updates_too_large", 0.7, message, hint, "optim.lr", figure=kl, metric="loss/kl")
    counts, rates = case.series("train/updates")[1], case.series("train/lr")[1]
    if not len(counts) or not len(rates):
        return
    travel = float(counts[-1] * np.mean(rates))
    if counts[-1] < FEW_UPDATES and case.struggling:
        message = f"{case.steps:,} steps made only {counts[-1]:,.0f} update{'s' * int(counts[-1] != 1)}."
        hint = "Raise total_steps, or lower env.num_envs or algo.rollout_steps."
        if case.setting("algo.updates_per_step"):  # which alone sets their number, whatever a rollout's size
            hint = "Raise total_steps or algo.updates_per_step, or lower algo.learning_starts."
        yield Evidence("few_updates", 0.72, message, hint, "total_steps", figure=float(counts[-1]))
    elif travel < LEAST_TRAVEL and counts[-1] >= FEW_UPDATES and rates.max() < 5e-5 and not case.setting("init_from"):
        message = f"{counts[-1]:,.0f} updates at a rate of {rates.max():.2g} can move a weight by only {travel:.2g}."
        weight = 0.8 if case.struggling else 0.5
        yield Evidence("updates_too_small", weight, message, "Raise optim.lr.", "optim.lr", figure=travel)
    elif case.steps < FEW_STEPS and case.struggling:
        message = f"{case.steps:,} steps are few: most envs need ten times as many, or more."
        yield Evidence("short_run", 0.4, message, "Raise total_steps.", "total_steps", figure=case.steps)
