"""Did the policy ever commit to anything?"""

import math
from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence

UNMOVED, LARGE_BONUS = 0.9, 0.05


def entropy(case: Case) -> Iterator[Evidence]:
    bonus = case.setting("algo.entropy_coef", 0.0)
    first, last = case.first("loss/entropy"), case.late("loss/entropy", 0.1)
    # A Gaussian's entropy has no natural zero, so its std is compared.
    std = case.late("guards/std_min", 0.1)
    kept = std / case.first("guards/std_min") if std > 0 else last / first if first > 0 else math.nan
    if not kept > UNMOVED or len(case.series("loss/entropy")[0]) < 3:
        return
    message = f"entropy never fell: it went from {first:.3g} to {last:.3g}"
    if bonus >= LARGE_BONUS:
        message = f"{message}, under a bonus of algo.entropy_coef={bonus:g}."
        hint = "Lower algo.entropy_coef to 0.01 or less."
        yield Evidence("entropy_flat", 0.75, message, hint, "algo.entropy_coef", "model", last, "loss/entropy")
    elif case.struggling:
        message = f"{message}, so no action has looked better than another."
        hint = "Check that the observation tells which action pays. If it does, raise total_steps or optim.lr."
        yield Evidence("entropy_flat", 0.35, message, hint, "total_steps", "model", last, "loss/entropy")
