"""The check of what a policy emits, made before any env is stepped with it."""

import numpy as np
from torch import nn

from rlrun.guards.records import Record
from rlrun.guards.updates import own_name


def output_record(policy: nn.Module, field: str, value: float, agent: str | None) -> Record:
    """`field`, the action or the value, came out as NaN or inf from inputs that had passed their checks."""
    message = f"the model produced {'NaN' if np.isnan(value) else value} for its {field}, from a finite observation."
    hint = "Look for a log, root, division or exp in the model; for large inputs, set model.normalize_obs=true."
    broken = [name for name, parameter in policy.named_parameters() if not parameter.isfinite().all()]
    if broken:
        field, hint = own_name(broken[0]), "Check how it is initialised, or loaded."
        message = f"the model's parameter {field} holds NaN or inf."
    return Record("model_not_finite", message, hint, "model", field, agent)
