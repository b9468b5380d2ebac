"""Are Box actions stuck at their bounds, where the gradient no longer tells them apart?"""

from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence

# An untrained policy has a third of its actions there.
STUCK = 0.85
METRIC = "train/actions_at_bounds"


def bounds(case: Case) -> Iterator[Evidence]:
    share = case.late(METRIC, 0.2)
    if not share > STUCK:
        return
    message = f"one element of the action is clipped to its bounds in {share:.0%} of the late steps."
    if case.first("guards/std_max") > 2:
        hint = f"Lower model.init_log_std={case.setting('model.init_log_std', 0):g}; 0 spans the bounds."
        yield Evidence("actions_at_bounds", 0.88, message, hint, "model.init_log_std", "model", share, METRIC)
    else:
        hint = "Unless the extremes are best, widen action_space, lower optim.lr or set model.normalize_obs=true."
        weight = 0.7 if case.struggling else 0.3
        yield Evidence("actions_at_bounds", weight, message, hint, "optim.lr", "model", share, METRIC)
