"""Do episodes end before an action can matter?"""

from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence

METRIC = "train/episode_length"


def episodes(case: Case) -> Iterator[Evidence]:
    """A bandit's do too, and it learns."""
    lengths = case.series(METRIC)[1]
    if case.struggling and len(lengths) and lengths.max() <= 1:
        hint = "Unless the task is one decision, check when step() sets `terminated` and `truncated`."
        yield Evidence("episodes_one_step", 0.6, "every episode ends at its first step.", hint, None, "env", 1, METRIC)
