"""Does the critic explain the returns, and does its loss leave the policy room?"""

from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence

POOR, LARGE_LOSS, DROWNING = 0.1, 100.0, 30.0
NORMALIZE = "Set algo.normalize_returns=true."
REMEMBER = "give the policy its past, by model.memory=lstm or FrameStackObservation in env.wrappers"
LONGER = "raise model.sequence_length and algo.rollout_steps, so that gradients reach further back"


def critic(case: Case) -> Iterator[Evidence]:
    metric = "train/explained_variance"
    explained, loss = case.late(metric), case.late("loss/value")
    can_scale = case.setting("algo.normalize_returns") is False
    if not case.struggling:
        return
    ratio = case.late("guards/value_gradient_ratio", 1.0)
    if ratio > DROWNING and loss > 1 and can_scale:
        message = f"in shared layers the value loss's gradient is {ratio:,.0f} times the policy's."
        yield Evidence("value_drowns_policy", 0.65, message, NORMALIZE, "algo.normalize_returns", "model", ratio)
    if explained < POOR and loss >= 0:
        message = f"the critic's explained variance is {explained:.2f}, where 1 is perfect and 0 a constant's"
        if loss > LARGE_LOSS and can_scale:
            message = f"{message}, and its loss of {loss:,.0f} shows returns too large for it."
            yield Evidence("critic_poor", 0.6, message, NORMALIZE, "algo.normalize_returns", "model", explained, metric)
        else:
            remedy = LONGER if case.setting("model.memory") in ("lstm", "gru") else REMEMBER
            hint = f"If the observation hides part of the state, add it, or {remedy}."
            yield Evidence("critic_poor", 0.3, f"{message}.", hint, "env.wrappers", "env", explained, metric)
