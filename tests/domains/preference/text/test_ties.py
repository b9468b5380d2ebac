import numpy as np

from rlrun.domains.preference.text.monitor import RewardHackingMonitor
from tests import toys
from tests.domains.preference.text import tiny


def all_ties(prompts, firsts, seconds):
    return [0.5] * len(firsts)


def test_a_judge_that_ties_every_pair_is_named_in_place_of_the_weights(train):
    run = train(*tiny.settings(), f"env.judge={__file__}:all_ties", "total_steps=64", "trainer.log_every=1")
    assert "judge_ties" in toys.codes(run) and "weights_not_moving" not in toys.codes(run)


def test_ties_of_equal_texts_or_after_a_decision_are_no_fault():
    warnings = []
    monitor = RewardHackingMonitor(0.05, warnings.append)
    monitor.see_comparisons(["a"] * 100, ["a"] * 100, np.full(100, 0.5))
    monitor.see_comparisons(["a"], ["b"], np.ones(1))
    monitor.see_comparisons(["a"] * 100, ["b"] * 100, np.full(100, 0.5))
    assert warnings == []
