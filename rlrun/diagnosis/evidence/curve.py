"""Was the return still rising at the end, or had it fallen from its peak?"""

from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.evidence.case import Case, Evidence, noise

PARTS, ERRORS = 5, 3.0
# Of all that the run gained: what its last fifth must add to be rising, and what it must lose to have fallen.
RISING, FALLEN = 0.08, 0.4
RETURN, SCORE = "train/return", "eval/score"


def curve(case: Case) -> Iterator[Evidence]:
    # In self-play the training return is against rivals that improve too, so it shows no progress.
    self_play = "random/wins" in case.evaluation or len(case.series(SCORE)[0]) > 0
    metric, name = (SCORE, "score") if self_play else (RETURN, "return")
    steps, returns = case.series(metric)
    parts = [returns[np.ceil(steps / steps[-1] * PARTS) == part + 1] for part in range(PARTS)] if len(steps) else []
    if len(returns) < 2 * PARTS or not all(len(part) for part in parts):
        return
    means = [float(part.mean()) for part in parts]
    error = ERRORS * noise(returns[-2 * max(len(parts[-1]), 3) :]) * (2 / len(parts[-1])) ** 0.5
    start, peak, before, last = min(float(returns[0]), means[0]), max(means), means[-2], means[-1]
    if last == peak and last - before > max(error, RISING * (last - start)):
        message = f"the {name} was still rising: from {before:.4g} to {last:.4g} over the last two fifths of the run."
        hint = f"Raise total_steps, to {2 * case.setting('total_steps', case.steps):,} or so."
        yield Evidence("still_rising", 0.55, message, hint, "total_steps", figure=last - before, metric=RETURN)
    elif peak - start > 2 * error and peak - last > max(2 * error, FALLEN * (peak - start)):
        message = f"the {name} rose to {peak:.4g}, and then fell to {last:.4g}."
        hint = "Lower optim.lr. The best weights are kept: use --checkpoint best."
        yield Evidence("return_fell", 0.76, message, hint, "optim.lr", figure=peak - last, metric=RETURN)
