"""Does the final evaluation fall far below the last episodes of training?"""

import math
from collections.abc import Mapping

from rlrun.diagnosis.evidence.case import Case
from rlrun.guards.records import Record

# A gap counts from this share of what training gained over random play, and from this many standard errors.
FAR, ERRORS = 0.3, 3.0
LEAST_EPISODES = 10
# With this chance of a random action, training's returns say little about the greedy policy.
EXPLORING = 0.2


def may_have_gap(case: Case, random: Mapping[str, float]) -> bool:
    trained, episodes = case.late_return()
    gap = trained - case.evaluation["mean_return"]
    return episodes >= LEAST_EPISODES and gap > FAR * abs(trained - random["mean_return"])


def eval_gap(case: Case) -> Record | None:
    random, sampled, greedy = (case.diagnosis.get(side) for side in ("random", "sampled", "evaluated"))
    if not random or not sampled or sampled["episodes"] < 5 or not may_have_gap(case, random):
        return None
    trained, episodes = case.late_return()
    gained = trained - random["mean_return"]
    figures = (
        f"evaluation returned {case.evaluation['mean_return']:.4g}, far below the {trained:.4g} of training's last "
        f"episodes. With sampled actions it returns {sampled['mean_return']:.4g}"
    )
    unfinished = _still_exploring(case)
    if greedy and _far_below(greedy, sampled, FAR * abs(gained)):
        # An untrained policy's likeliest action means nothing, so there the gap must be plain.
        if not case.diagnosis["better"] and not _far_below(greedy, sampled, 2 * sampled["std_return"]):
            return None
        message = f"{figures}: always taking the likeliest action fails where chance gets the policy through."
        hint = (
            "Set eval.deterministic=false to score it as it was trained. If it goes round in circles, it may lack "
            "information or training."
        )
        return Record("eval_gap", message, unfinished or hint, "model", "eval.deterministic")
    late = {"mean_return": trained, "std_return": sampled["std_return"], "episodes": episodes}
    # While few episodes have ended in each copy, those that have are the short ones.
    seasoned = case.steps / case.setting("env.num_envs", 1) >= 3 * sampled["mean_episode_length"]
    expected = case.setting("eval.max_episode_steps") or case.evaluation.get("cut_episodes")
    if case.setting("eval.env") and not case.diagnosis["at_chance"]:
        expected = True  # another env has other returns
    if expected or not seasoned or not _far_below(random, late, 0) or not _far_below(sampled, late, gained / 2):
        return None
    message = f"{figures}, so eval.deterministic=false would not help."
    hint = (
        "Look for what training's envs have and new ones lack: eval.env, a normalising wrapper, a curriculum, or one "
        "fixed level. If the last updates ruined the policy, use --checkpoint best."
    )
    return Record("eval_gap", message, unfinished or hint, "env")


def _still_exploring(case: Case) -> str | None:
    epsilon = case.policies()[0].late("train/epsilon", 0.1)
    if not epsilon > EXPLORING:
        return None
    return (
        f"Training still took {epsilon:.0%} of its actions at random. Raise total_steps, or lower "
        "algo.epsilon_steps or algo.epsilon_end."
    )


def _far_below(low: Mapping[str, float], high: Mapping[str, float], margin: float) -> bool:
    if min(low["episodes"], high["episodes"]) < 2:
        return False
    error = math.sqrt(sum(side["std_return"] ** 2 / side["episodes"] for side in (low, high)))
    return high["mean_return"] - low["mean_return"] > max(margin, ERRORS * error, high["std_return"] / 2)
