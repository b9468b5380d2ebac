"""Warnings of the ways in which a language model wins without getting better."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.domains.preference.rows import digest
from rlrun.domains.preference.text.sampling import Completions
from rlrun.guards.records import Record, Warn

# docs/language-models.md states each of these.
COMPLETIONS, LEAST_COMPLETIONS = 64, 32
COMPARISONS, LEAST_COMPARISONS = 256, 48
KL_TOTAL, KL_PER_TOKEN = 5.0, 1.5
SAME_TEXT, MOVED = 0.8, 1.0
BY_LENGTH, DECISIVE = 0.9, 0.02


class TextWatcher:
    """Judges the latest completions and comparisons, since one iteration may have very few."""

    def __init__(self, kl_coef: float, warn: Warn) -> None:
        self.kl_coef, self.warn = kl_coef, warn
        self.completions: deque[tuple[str, float, int]] = deque(maxlen=COMPLETIONS)  # digest, KL and tokens
        self.longer_won: deque[bool] = deque(maxlen=COMPARISONS)

    def see_completions(self, texts: Sequence[str], completions: Completions) -> None:
        by_digest = {digest(text.strip()): text.strip() for text in texts}
        digests = [digest(text.strip()) for text in texts]
        self.completions.extend(zip(digests, completions.kl.sum(1).tolist(), completions.lengths.tolist(), strict=True))
        if len(self.completions) < LEAST_COMPLETIONS:
            return
        recent, kls, lengths = zip(*self.completions, strict=True)
        kl, length = float(np.mean(kls)), float(np.mean(lengths))
        hint = f"Raise algo.kl_coef={self.kl_coef:g}, or lower optim.lr."
        # Past 1 / kl_coef, the penalty is more than any preference can pay.
        if kl * self.kl_coef > 1 or kl > max(KL_TOTAL, KL_PER_TOKEN * length):
            message = (
                f"the KL from the reference has run to {kl:.3g} nats a completion, {kl / length:.2g} a token, "
                "so the texts may no longer be language."
            )
            self.warn(Record("reference_kl_runaway", message, hint, "model", "algo.kl_coef"))
        commonest = max(by_digest, key=Counter(recent).__getitem__)
        count = recent.count(commonest)
        if count >= SAME_TEXT * len(recent) and kl > MOVED:
            public = f"the policy has collapsed: {count} of its last {len(recent)} completions are one text."
            message = public.replace("one text", repr(by_digest[commonest][:60]))
            self.warn(Record("text_collapsed", message, hint, "model", "algo.kl_coef", public=public))

    def see_comparisons(self, firsts: Sequence[str], seconds: Sequence[str], preferences: np.ndarray) -> None:
        self.longer_won.extend(longer_won(firsts, seconds, preferences))
        share = float(np.mean(self.longer_won)) if len(self.longer_won) >= LEAST_COMPARISONS else 0.5
        if max(share, 1 - share) >= BY_LENGTH:
            message = (
                f"the judge is won by length alone: the {'longer' if share > 0.5 else 'shorter'} text won "
                f"{max(share, 1 - share):.0%} of its last {len(self.longer_won)} decisions."
            )
            hint = "Unless that is meant, take length out of the judge, or fit it to answers of like length."
            self.warn(Record("judge_by_length", message, hint, "env", "env.judge"))

    def state_dict(self) -> dict[str, Any]:
        return {"completions": list(self.completions), "longer_won": list(self.longer_won)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.completions.extend(state["completions"])
        self.longer_won.extend(state["longer_won"])


def longer_won(firsts: Sequence[str], seconds: Sequence[str], preferences: np.ndarray) -> list[bool]:
    """For each comparison that has a winner and a longer text, in characters, whether they are the same."""
    gaps = np.array([len(first) - len(second) for first, second in zip(firsts, seconds, strict=True)])
    counted = (gaps != 0) & (np.abs(preferences - 0.5) >= DECISIVE)
    return list(map(bool, ((gaps > 0) == (preferences > 0.5))[counted]))
