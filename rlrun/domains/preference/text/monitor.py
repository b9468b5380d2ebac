"""Warnings of reward hacking and mode collapse, by which a language model wins without getting better."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.domains.preference.data import digest
from rlrun.domains.preference.text.sampling import Completions
from rlrun.guards.diagnostics import Diagnostic, Warn

# docs/domains/preferences.md states the limits on the KL and on one text.
COMPLETIONS = 64  # the window
LEAST_COMPLETIONS = 32
COMPARISONS = 256
LEAST_COMPARISONS = 48
KL_TOTAL = 5.0  # nats
KL_PER_TOKEN = 1.5
SAME_TEXT = 0.8  # the share of one text that is a collapse
MOVED = 1.0  # the KL below which the reference itself may write that text
BY_LENGTH = 0.9
DECISIVE = 0.02  # how far from 1/2 a preference has a winner
TIED = 1e-6  # and how far it still gives no gradient to speak of
TIED_ITERATIONS = 3


class RewardHackingMonitor:
    """Judges the latest completions and comparisons, since one iteration may have very few."""

    def __init__(self, kl_coef: float, warn: Warn) -> None:
        self.kl_coef = kl_coef
        self.warn = warn
        self.completions: deque[tuple[str, float, int]] = deque(maxlen=COMPLETIONS)  # digest, KL and tokens
        self.longer_won: deque[bool] = deque(maxlen=COMPARISONS)
        self.ties: list[int] | None = []  # each iteration's pairs of different texts, until the judge decides one

    def see_completions(self, texts: Sequence[str], completions: Completions) -> None:
        """Warn of a runaway KL, or of one text that the policy keeps writing."""
        digests = [digest(text.strip()) for text in texts]
        self.completions.extend(zip(digests, completions.kl.sum(1).tolist(), completions.lengths.tolist(), strict=True))
        if len(self.completions) < LEAST_COMPLETIONS:
            return
        recent, kls, lengths = zip(*self.completions, strict=True)
        kl = float(np.mean(kls))
        length = float(np.mean(lengths))
        hint = f"Raise algo.kl_coef={self.kl_coef:g}, or lower optim.lr."
        # Past 1 / kl_coef, the penalty is more than any preference can pay.
        if kl * self.kl_coef > 1 or kl > max(KL_TOTAL, KL_PER_TOKEN * length):
            message = (
                f"the KL from the reference has run to {kl:.3g} nats a completion, {kl / length:.2g} a token, "
                "so the texts may no longer be language."
            )
            self.warn(Diagnostic("reference_kl_runaway", message, hint, "model", "algo.kl_coef"))
        count, commonest = max(zip(map(recent.count, digests), texts, strict=True))
        if count >= SAME_TEXT * len(recent) and kl > MOVED:
            public = f"the policy has collapsed: {count} of its last {len(recent)} completions are one text."
            message = public.replace("one text", repr(commonest.strip()[:60]))
            self.warn(Diagnostic("text_collapsed", message, hint, "model", "algo.kl_coef", public=public))

    def see_comparisons(self, firsts: Sequence[str], seconds: Sequence[str], preferences: np.ndarray) -> None:
        """Warn of a judge that decides nothing, or that length alone wins."""
        self._see_ties(sum(first != second for first, second in zip(firsts, seconds, strict=True)), preferences)
        self.longer_won.extend(longer_won(firsts, seconds, preferences))
        share = float(np.mean(self.longer_won)) if len(self.longer_won) >= LEAST_COMPARISONS else 0.5
        if max(share, 1 - share) >= BY_LENGTH:
            message = (
                f"the judge is won by length alone: the {'longer' if share > 0.5 else 'shorter'} text won "
                f"{max(share, 1 - share):.0%} of its last {len(self.longer_won)} decisions."
            )
            hint = "Unless that is meant, take length out of the judge, or fit it to answers of like length."
            self.warn(Diagnostic("judge_by_length", message, hint, "env", "env.judge"))

    def _see_ties(self, pairs: int, preferences: np.ndarray) -> None:
        if self.ties is None or not pairs:
            return
        self.ties.append(pairs)
        if np.abs(preferences - 0.5).max() > TIED:
            self.ties = None
        elif sum(self.ties) >= LEAST_COMPARISONS or len(self.ties) >= TIED_ITERATIONS:
            message = f"the judge has called all {sum(self.ties):,} pairs of different texts a tie."
            hint = "Try env.judge on one good and one bad text. If it rewards something rare, give partial credit."
            self.warn(Diagnostic("judge_ties", message, hint, "env", "env.judge"))
            self.ties = None

    def state_dict(self) -> dict[str, Any]:
        """The latest completions and decisions, without their text."""
        return {"completions": list(self.completions), "longer_won": list(self.longer_won), "ties": self.ties}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`."""
        self.completions.extend(state["completions"])
        self.longer_won.extend(state["longer_won"])
        self.ties = state.get("ties")


def longer_won(firsts: Sequence[str], seconds: Sequence[str], preferences: np.ndarray) -> list[bool]:
    """For each comparison that has a winner and a longer text, in characters, whether they are the same."""
    gaps = np.array([len(first) - len(second) for first, second in zip(firsts, seconds, strict=True)])
    counted = (gaps != 0) & (np.abs(preferences - 0.5) >= DECISIVE)
    return list(map(bool, ((gaps > 0) == (preferences > 0.5))[counted]))
