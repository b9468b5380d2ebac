"""An env's own return beside the one that its wrappers give out, and which of them is reported."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

OWN_SCORE = "rlrun_own_score"  # the key under which a watched env's info holds its OwnScore
# The keys of an episode's metrics for the return that is not reported.
OWN_RETURN = "own_return"
WRAPPED_RETURN = "wrapped_return"


class OwnScore(NamedTuple):
    """The episode so far, as the innermost env has it."""

    total: Any  # a number, or with several agents one for each by name
    changed_by: tuple[str, ...]  # the wrappers that have given out another return than they got
    ended_by: str | None = None  # the wrapper that has ended the episode while the env went on


def changed_by(names: Sequence[str], totals: Sequence[Any]) -> tuple[str, ...]:
    """The wrappers that have changed the return, from each layer's name and return from the inside out."""
    if _agree(totals[0], totals[-1]):
        return ()
    return tuple(name for name, pair in zip(names[1:], itertools.pairwise(totals), strict=True) if not _agree(*pair))


def _agree(inner: Any, outer: Any) -> bool:
    """Summing over skipped frames, or a cast to float32, only rounds."""
    if isinstance(outer, Mapping):
        return all(_agree(inner.get(agent, 0.0), total) for agent, total in outer.items())
    return math.isclose(inner, outer, rel_tol=1e-4, abs_tol=1e-6)


class Scoring:
    """Reports each episode's own return, or with `wrapped` the outermost wrapper's.

    Once a wrapper has changed a return, the other one goes into the episodes' metrics.
    """

    def __init__(self, wrapped: bool = False) -> None:
        self.wrapped = wrapped
        self.other_key = OWN_RETURN if wrapped else WRAPPED_RETURN
        self._changed_by: dict[str, None] = {}  # names of wrappers, as ordered sets
        self._ended_by: dict[str, None] = {}

    def note_wrappers(self, score: OwnScore) -> None:
        """Take in what the wrappers have done to one episode."""
        self._changed_by |= dict.fromkeys(score.changed_by)
        self._ended_by |= dict.fromkeys([score.ended_by] if score.ended_by else [])

    @property
    def differs(self) -> bool:
        """Whether a wrapper has changed any return so far."""
        return bool(self._changed_by)

    @property
    def note(self) -> str | None:
        """What a reader of the returns must know of the wrappers, if anything."""
        causes = []
        if self._changed_by:
            verb = "change" if len(self._changed_by) > 1 else "changes"
            causes.append(f"{' and '.join(self._changed_by)} {verb} its rewards")
        if self._ended_by:
            causes.append(f"{' and '.join(self._ended_by)} cuts its episodes short")
        if not causes:
            return None
        if self.wrapped:
            return f"these returns are not the env's own: {', and '.join(causes)}. Leave env.score out to report those"
        ways = ["env.score=wrapped reports what the policy learns from"] if self._changed_by else []
        ways += ["env.score=own plays on to the env's end"] if self._ended_by else []
        return f"these returns add up the env's own rewards; {', and '.join(causes)}. {', and '.join(ways)}"
